// Fetching the panels of the portable main loop from tensors.
//
// Offsets wrap round as unsigned numbers, and are right whenever they are inside the tensor.
#pragma once
#include "portable_loop.h"

namespace wl {

// A thread's share of a block of Rows by Columns, as packs of four columns. Neighbouring threads
// take neighbouring packs if the columns are the finer in memory, and else neighbouring rows.
template <class T, int Rows, int Columns, int Threads, bool ColumnsAreFiner>
struct Share {
  static constexpr int pack_lanes = ColumnsAreFiner ? Columns / 4 : Threads / Rows;
  static constexpr int row_lanes = Threads / pack_lanes;
  static constexpr int rows = Rows / row_lanes, packs = Columns / 4 / pack_lanes;
  static_assert(rows * packs * 4 * Threads == Rows * Columns);

  Four<T> at[rows][packs];

  static WL_DEVICE int row(int i) {
    return (ColumnsAreFiner ? thread_id() / pack_lanes : thread_id() % row_lanes) + i * row_lanes;
  }
  static WL_DEVICE int column(int j) {
    const int lane = ColumnsAreFiner ? thread_id() % pack_lanes : thread_id() / row_lanes;
    return (lane * packs + j) * 4;
  }

  // Reads the thread's ith row, which starts at `offset`, and zeros it from column `count` on. A
  // wide row is made of whole, aligned packs.
  WL_DEVICE void read(int i, const T* data, u32 offset, u32 stride, int count, bool is_wide) {
#pragma unroll
    for (int j = 0; j < packs; ++j) {
      at[i][j] = {};
      if (ColumnsAreFiner && is_wide) {
        if (column(j) < count) at[i][j] = load_four(data + int(offset + column(j)));
        continue;
      }
      Pack<T, 4> pack = {};
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        if (column(j) + k < count) pack.at[k] = data[int(offset + (column(j) + k) * stride)];
      }
      at[i][j] = bit_cast<Four<T>>(pack);
    }
  }

  template <bool RowsAreDepth, class Panel>
  WL_DEVICE void stash(Panel& panel) const {
#pragma unroll
    for (int index = 0; index < rows * packs; ++index) {
      const int i = index / packs, j = index % packs;
      panel.template put<!RowsAreDepth>(row(i), column(j), bit_cast<Pack<T, 4>>(at[i][j]));
    }
  }
};

template <class T>
struct Gathered {
  const T* data;
  // A filter has the stride between its channels as `rest`, and its filters as `channels`.
  Point<u32> strides, shape;
  u32 group_stride, channel_stride;
  int channels;
  u32 is_wide;

  WL_DEVICE bool holds(const Point<u32>& at) const {
    return at.x < shape.x && at.y < shape.y && at.z < shape.z && at.rest < shape.rest;
  }

  // Reads the channels of one pixel, from `first` on, as the ith row of a share.
  template <class Share>
  WL_DEVICE void read(Share& share, int i, u32 offset, bool is_inside, int first) const {
    share.read(i, data, offset + first * channel_stride, channel_stride,
               is_inside ? channels - first : 0, is_wide);
  }
};

struct Slides {
  Point<u32> origin, step, dilation;

  // The pixel under a window's first tap.
  WL_DEVICE Point<u32> corner(const Point<u32>& window) const {
    return {origin.x + window.x * step.x, origin.y + window.y * step.y,
            origin.z + window.z * step.z, window.rest};
  }

  WL_DEVICE Point<u32> moved(const Point<u32>& from, const Point<u32>& tap) const {
    return {from.x + tap.x * dilation.x, from.y + tap.y * dilation.y, from.z + tap.z * dilation.z,
            from.rest};
  }
};

}  // namespace wl
