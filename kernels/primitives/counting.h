// Turning flat indices into places, without dividing.
#pragma once
#include "prelude.h"

namespace wl {

// A pixel of a batch of images, or a tap of a stack of filters. Also their strides.
template <class Int>
struct Point {
  Int x, y, z, rest;

  template <class Stride>
  WL_DEVICE Stride offset(const Point<Stride>& strides) const {
    return x * strides.x + y * strides.y + z * strides.z + rest * strides.rest;
  }
};

struct Counter {
  Divisor x, y, z;

  WL_DEVICE Point<u32> operator[](u32 index) const {
    const Division in_row = x.divide(index), in_plane = y.divide(in_row.quotient);
    const Division in_block = z.divide(in_plane.quotient);
    return {in_row.remainder, in_plane.remainder, in_block.remainder, in_block.quotient};
  }

  // The point of the sum of two indices.
  WL_DEVICE Point<u32> sum(const Point<u32>& a, const Point<u32>& b) const {
    bool carries = false;
    const auto digit = [&](u32 sum, const Divisor& extent) {
      sum += carries;
      carries = sum >= extent.value;
      return carries ? sum - extent.value : sum;
    };
    return {digit(a.x + b.x, x), digit(a.y + b.y, y), digit(a.z + b.z, z),
            a.rest + b.rest + carries};
  }
};

// Counts through axes in an order that the host chooses. A Place is a struct of 32-bit numbers,
// such as offsets and coordinates, each of which moves evenly along each axis.
template <class Place>
struct Walk {
  struct Numbers {
    u32 at[sizeof(Place) / 4];
  };
  struct Axis {
    Divisor extent;
    Numbers steps;
  };

  Numbers start;
  Axis axes[7];
  u32 rank, count;

  WL_DEVICE Place operator[](u32 index) const {
    Numbers place = start;
#pragma unroll
    for (u32 axis = 0; axis < 7; ++axis) {
      if (axis >= rank) break;
      const Division digit = axes[axis].extent.divide(index);
#pragma unroll
      for (u32 i = 0; i < sizeof(Place) / 4; ++i) {
        place.at[i] += digit.remainder * axes[axis].steps.at[i];
      }
      index = digit.quotient;
    }
    return bit_cast<Place>(place);
  }
};

}  // namespace wl
