// Long sums. Equal terms round the same way each time, so an accumulator that took them all would
// drift past the tolerance. It takes one chain of steps at a time, and a second set of sums adds up
// the chains.
#pragma once
#include "chunks.h"

namespace wl {

// `Sums` is made of nothing but `Sum`. `add(steps)` adds that many more steps to them.
template <class Sum, bool Carries, class Sums, class Add>
WL_DEVICE void add_in_chains(Sums& sums, int steps, int chain_steps, Add add) {
  if constexpr (Carries) {
    using Real = RealOf<Sum>;
    constexpr int count = sizeof(Sums) / sizeof(Real);
    Real* const own = reinterpret_cast<Real*>(&sums);
    // An index that the compiler cannot see keeps them in the thread's own memory, and leaves the
    // registers to the main loop.
    constexpr bool in_registers = has_spare_registers && sizeof(Sums) <= 64 * sizeof(u32);
    Real memory[count];
    const auto carried = [&]() -> Real* { return memory + (in_registers ? 0 : pinned(0)); };
#pragma unroll 1
    for (int left = steps;; left -= chain_steps) {
      add(smaller(left, chain_steps));
      if (left < steps) {
        const Real* const earlier = carried();
#pragma unroll
        for (int i = 0; i < count; ++i) own[i] += earlier[i];
      }
      if (left <= chain_steps) break;
      Real* const later = carried();
#pragma unroll
      for (int i = 0; i < count; ++i) later[i] = own[i], own[i] = 0;
    }
  } else {
    add(steps);
  }
}

}  // namespace wl
