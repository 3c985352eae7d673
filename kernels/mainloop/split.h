// Split precision: an f32 as the exact sum of three bf16, which tensor cores can multiply.
#pragma once
#include "prelude.h"

namespace wl {

// The parts, in the order that the main loop takes them.
enum Plane { low_plane, high_plane, middle_plane, split_planes };

template <int N>
struct Split {
  Pack<bf16, N> planes[split_planes];

  WL_DEVICE explicit Split(const Pack<f32, N>& values) {
    constexpr f32 largest_bf16 = 0x1.fep127f;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      // The largest numbers would round to infinity. NaN and infinity pass on to the other parts.
      f32 rest = values.at[i];
      const bf16 high = narrow<bf16>(larger(smaller(rest, largest_bf16), -largest_bf16));
      rest -= widen(high);
      const bf16 middle = narrow<bf16>(rest);
      planes[high_plane].at[i] = high;
      planes[middle_plane].at[i] = middle;
      planes[low_plane].at[i] = narrow<bf16>(rest - widen(middle));
    }
  }
};

}  // namespace wl
