// Tensors as the layers with windows see them. layers/image.rs is the host's side.
#pragma once
#include "axes.h"

namespace wl {

// An image, a channel, and a depth, row and column.
template <class Place>
struct IndexOf {
  Place at[5];
};

template <class T>
struct Grid {
  T* data;
  i64 strides[5];

  template <class Place>
  WL_DEVICE T& operator[](const IndexOf<Place>& index) const {
    Place offset = 0;
#pragma unroll
    for (int axis = 0; axis < 5; ++axis) offset += index.at[axis] * Place(strides[axis]);
    return in_global_memory(data)[offset];
  }
};

// Numbers the indices of a shape so that neighbours are close in memory.
struct Walk {
  Radix shape[5];
  i64 count;
  u32 is_channels_last;

  template <class Place>
  WL_DEVICE IndexOf<Place> operator[](Place rank) const {
    IndexOf<Place> index = {};
    if (is_channels_last) index.at[1] = shape[1].take(rank);
    index.at[4] = shape[4].take(rank), index.at[3] = shape[3].take(rank);
    if (shape[2].value > 1) index.at[2] = shape[2].take(rank);
    if (!is_channels_last) index.at[1] = shape[1].take(rank);
    index.at[0] = rank;
    return index;
  }
};

}  // namespace wl
