// How layers walk over tensors. layers/grid.rs is the host's side.
#pragma once
#include "elementary.h"
#include "reduce.h"

namespace wl {

constexpr int layer_threads = 256;

// An image, a channel, and a depth, row and column.
struct Index {
  i64 at[5];
};

template <class T>
struct Grid {
  T* data;
  i64 strides[5];

  WL_DEVICE T& operator[](const Index& index) const {
    i64 offset = 0;
#pragma unroll
    for (int axis = 0; axis < 5; ++axis) offset += index.at[axis] * strides[axis];
    return data[offset];
  }
};

// Numbers the indices of a shape so that neighbours are close in memory.
struct Walk {
  i64 shape[5];
  u32 is_channels_last;

  WL_DEVICE i64 pixels() const { return shape[0] * shape[2] * shape[3] * shape[4]; }
  WL_DEVICE i64 count() const { return pixels() * shape[1]; }

  WL_DEVICE Index operator[](i64 rank) const {
    const i64 channel = is_channels_last ? take(rank, 1) : 0;
    Index index = place(rank);
    index.at[1] = is_channels_last ? channel : take(rank, 1);
    index.at[0] = rank;
    return index;
  }

  // Counts through all the images, within one channel.
  WL_DEVICE Index pixel(i64 rank, i64 channel) const {
    Index index = place(rank);
    index.at[0] = rank, index.at[1] = channel;
    return index;
  }

 private:
  WL_DEVICE i64 take(i64& rank, int axis) const {
    if (shape[axis] == 1) return 0;
    const i64 rest = rank;
    rank = u64(rest) / u64(shape[axis]);
    return rest - rank * shape[axis];
  }

  WL_DEVICE Index place(i64& rank) const {
    Index index = {};
#pragma unroll
    for (int axis = 4; axis > 1; --axis) index.at[axis] = take(rank, axis);
    return index;
  }
};

// Splits a block into teams, which take one task each.
struct Teams {
  // A power of two.
  u32 size;
  // Whether neighbouring threads are in neighbouring teams, and not in one.
  u32 is_interleaved;

  WL_DEVICE int count() const { return layer_threads / size; }
  WL_DEVICE int member() const {
    return is_interleaved ? thread_id() / count() : thread_id() % size;
  }

  // A team that has no task still comes, with `exists` false, since `reduce` needs the whole block.
  template <class Work>
  WL_DEVICE void share(i64 tasks, Work work) const {
    const int team = is_interleaved ? thread_id() % count() : thread_id() / size;
    for (i64 first = i64(block_id()) * count(); first < tasks;
         first += i64(block_count()) * count()) {
      work(smaller(first + team, tasks - 1), first + team < tasks);
    }
  }

  // Gives every member the merger of its team's values, always in one order.
  template <class T, class Merge>
  WL_DEVICE T reduce(T value, Merge merge) const {
    struct Values {
      T of[layer_threads];
    };
    if (size == 1) return value;
    auto& values = shared<Values>().of;
    const int own = thread_id(), step = is_interleaved ? count() : 1;
    sync_block();
    values[own] = value;
    for (int half = size / 2; half > 0; half /= 2) {
      sync_block();
      if (member() < half) values[own] = merge(values[own], values[own + half * step]);
    }
    sync_block();
    return values[own - member() * step];
  }

  template <class T>
  WL_DEVICE T sum(T value) const {
    return reduce(value, [](T a, T b) { return a + b; });
  }
};

// One of each for each channel.
template <class S>
struct Statistics {
  const S *scale, *shift, *mean, *variance;
  alignas(8) S epsilon;

  WL_DEVICE S inverse_deviation(i64 channel) const {
    return 1 / square_root(variance[channel] + epsilon);
  }
};

template <class S>
WL_DEVICE S negative_infinity() {
  return bit_cast<f32>(0xff800000u);
}

}  // namespace wl
