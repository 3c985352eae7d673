// Long sums. Equal terms round the same way each time, so an accumulator that took them all would
// drift past the tolerance. It takes one chain of steps at a time, and a second set of sums adds up
// the chains.
#pragma once
#include "chunks.h"

namespace wl {

template <class Sum, bool InRegisters>
struct Carried {
  Sum value;
};

// In the thread's own memory, so that the main loop keeps its registers.
template <class Sum>
struct Carried<Sum, false> {
  volatile Sum value;
};

// `Sums` is made of nothing but `Sum`. `add(steps)` adds that many more steps to them.
template <class Sum, bool Carries, class Sums, class Add>
WL_DEVICE void add_in_chains(Sums& sums, int steps, int chain_steps, Add add) {
  if constexpr (Carries) {
    using Real = RealOf<Sum>;
    constexpr int count = sizeof(Sums) / sizeof(Real);
    Real* const own = reinterpret_cast<Real*>(&sums);
    Carried<Real, has_spare_registers && sizeof(Sums) <= 64 * sizeof(u32)> carried[count];
#pragma unroll 1
    for (int left = steps;; left -= chain_steps) {
      add(smaller(left, chain_steps));
      if (left < steps) {
#pragma unroll
        for (int i = 0; i < count; ++i) own[i] += carried[i].value;
      }
      if (left <= chain_steps) break;
#pragma unroll
      for (int i = 0; i < count; ++i) carried[i].value = own[i], own[i] = 0;
    }
  } else {
    add(steps);
  }
}

}  // namespace wl
