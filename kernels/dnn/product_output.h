// Where the sums go when a convolution is a batch of products.
//
// Going forward a row is a pixel, a column is a filter, and the batch counts groups. For a weight
// gradient a row is a filter, a column is a channel, and the batch may count taps too. If the depth
// is split, the batch counts its shares last.
#pragma once
#include "counting.h"
#include "finishing.h"
#include "tile_grid.h"

namespace wl {

template <class T>
struct ProductOutput {
  using Sum = Wide<T>;

  Finishing<T> finishing;
  T* data;
  // If not null, the sums go here as they are. Its rows are padded to whole packs.
  Sum* partials;
  i64 partial_row_stride, partial_batch_stride;
  Point<i64> batch_strides, row_strides;
  i64 column_stride, channels_per_batch;
  Counter batches, rows;
  // Whether each four rows are neighbours in memory.
  u32 packs_run_down;
  // Whether Hopper's TMA can store the results.
  u32 is_mapped;

  WL_DEVICE T* row(i64 batch, i64 row) const {
    return data + batches[u32(batch)].offset(batch_strides) + rows[u32(row)].offset(row_strides);
  }

  WL_DEVICE Sum* partial(i64 batch, i64 row, i64 column) const {
    return partials + batch * partial_batch_stride + row * partial_row_stride + column;
  }

  // The outputs of a tile's row, from one of its columns on.
  WL_DEVICE Outputs<T> across(const Tile& tile, int down, int first) const {
    const i64 column = tile.column + first;
    T* start = row(tile.batch, tile.row + down) + column * column_stride;
    return {
        {start, column_stride, tile.columns - first}, tile.batch * channels_per_batch + column, 1};
  }

  WL_DEVICE void write(const Tile& tile, int down, int first, Pack<Sum, 4> (&patch)[4]) const {
    const int height = tile.rows - down, width = tile.columns - first;
    if (height <= 0 || width <= 0) return;
    if (partials) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (i < height)
          store(partial(tile.batch, tile.row + down + i, tile.column + first), patch[i]);
      }
      return;
    }
    const Outputs<T> corner = across(tile, down, first);
    if (packs_run_down) transpose(patch);
    finishing.write(patch, packs_run_down ? width : height, [&](int i) -> Outputs<T> {
      if (!packs_run_down) return across(tile, down + i, first);
      return {{corner.run.first + i * column_stride, 1, 4}, corner.channel + i, 0};
    });
  }

  // What Hopper's main loop asks of an output.
  WL_DEVICE const Scaling<T>& scaling() const { return finishing.scaling; }
  WL_DEVICE bool is_plain(const Tile&) const { return is_mapped && !finishing.is_fused; }

 private:
  static WL_DEVICE void transpose(Pack<Sum, 4> (&patch)[4]) {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      if (i / 4 >= i % 4) continue;
      const Sum above = patch[i / 4].at[i % 4];
      patch[i / 4].at[i % 4] = patch[i % 4].at[i / 4];
      patch[i % 4].at[i / 4] = above;
    }
  }
};

}  // namespace wl
