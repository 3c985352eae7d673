// A ring of stages in shared memory, which TMA fills and multiplying waves empty.
#pragma once
#include "hopper.h"

namespace wl::hopper {

template <int Stages>
struct RingBarriers {
  Barrier filled[Stages], emptied[Stages];

  // All the block calls this, and then meets at a barrier.
  WL_DEVICE void prepare(int fillers, int takers) {
    if (thread_id() >= Stages) return;
    init(filled[thread_id()], fillers);
    init(emptied[thread_id()], takers);
    fence_barrier_init();
  }
};

// One thread's place in the ring.
template <int Stages>
struct StageRing {
  RingBarriers<Stages>& barriers;
  u32 stage = 0, lap = 0;

  // Waits until the next stage is empty, and returns its number.
  WL_DEVICE u32 claim() {
    const u32 claimed = stage;
    wait(barriers.emptied[claimed], lap ^ 1);
    advance();
    return claimed;
  }

  // The barrier for the copies that bring a claimed stage this many bytes.
  WL_DEVICE Barrier& expect(u32 claimed, u32 bytes) const {
    arrive_expecting(barriers.filled[claimed], bytes);
    return barriers.filled[claimed];
  }

  // Waits until the next stage is full, and returns its number.
  WL_DEVICE u32 take() {
    // The shuffle lets the compiler keep the stage's addresses in the wave's uniform registers.
    const u32 taken = shuffle_bits(stage, 0);
    wait(barriers.filled[taken], lap);
    advance();
    return taken;
  }

  // No lane of the wave may still be reading it. Ordinary reads need `fence_for_copies` too.
  WL_DEVICE void give_back(u32 taken) {
    if constexpr (is_paired) {
      arrive_in_pair(barriers.emptied[taken]);
    } else if (lane_id() == 0) {
      arrive(barriers.emptied[taken]);
    }
  }

 private:
  WL_DEVICE void advance() {
    if (++stage == Stages) stage = 0, lap ^= 1;
  }
};

// The launch's shared memory, from its first atom on.
template <class Memory>
WL_DEVICE Memory& atoms_of_shared() {
  u8* const start = dynamic_shared();
  return *reinterpret_cast<Memory*>(start + (0u - shared_address(start)) % atom_bytes);
}

}  // namespace wl::hopper
