// Hopper's asynchronous units: barriers in shared memory, the tensor memory accelerator (TMA) and
// warpgroup matrix products.
//
// The platform header supplies, in namespace wl::hopper:
//   shared_address(pointer)
//   elect()                                              true in one lane of the wave
//   init(barrier, arrivals), fence_barrier_init()
//   arrive(barrier), arrive_expecting(barrier, bytes), wait(barrier, parity)
//   prefetch(map)
//   load_tile(into, map, barrier, coordinates...)        three to five coordinates
//   load_windows(into, map, barrier, corner, taps...)    of a flat image, or of a volume
//   start_element_copy(into, from, exists)               of 4 to 16 bytes; zeros unless it exists
//   arrive_after_copies(barrier), finish_element_copies()   those that the thread has started
//   sync_pair(), arrive_in_pair(barrier), sends_to_pair(half), load_tile_for_pair(...)
//   put_square<T>(lines, column, sums)                   a wave's 16 x 16 sums, rounded
//   fence_for_copies(), store_tile(map, from, x, y, z), commit_stores(), wait_store_reads<N>()
//   claim_registers<N>(), release_registers<N>()         N is what each thread of a warpgroup keeps
//   begin_products(), product<T, ATransposed, BTransposed>(sums, a, b, accumulate),
//   commit_products(), wait_products<N>(), pin(sums)     a product takes 32 bytes of each line
//   product_from_registers<T, BTransposed>(sums, a, b)    `a` is a wave's 16 x 16, in pairs
//   leave_unset(sums)                                    for a product that does not accumulate
//   begin_turns(group), await_turn(group), pass_turn(group)   hints for two warpgroups to alternate
//   product_in_f64(sums, a, b)                           one wave's 16 x 8 x 8, from registers
#pragma once
#include "fp8.h"

namespace wl::hopper {

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// Whether each two blocks form a cluster, and share their loads of B.
#if defined(WL_PAIRED)
constexpr bool is_paired = true;
#else
constexpr bool is_paired = false;
#endif

struct Barrier {
  u64 opaque;
};

// The corner of the first window in a tile, and the first channel.
struct WindowCorner {
  int channel, x, y, z, image;
};

// Tiles are made of 128-byte lines. Eight lines form an atom, within which the 16-byte pieces of
// line i are exchanged by xor with i.
constexpr int line_bytes = 128, atom_bytes = 8 * line_bytes;
// The 16-bit elements in a line.
constexpr int line_elements = line_bytes / 2;

constexpr int swizzled(int line, int byte) { return line * line_bytes + (byte ^ line % 8 * 16); }

// Describes an operand in shared memory to `product`. `slab_bytes` lies between successive 64 rows
// or columns of a transposed operand. The address is kept in 16 bytes, and may be added to.
constexpr u32 describe(u32 address, u32 slab_bytes) {
  return (address & 0x3ffff) >> 4 | slab_bytes >> 4 << 16;
}

// Adds what all our descriptors share: atoms that follow each other, and the swizzle.
constexpr u64 whole_descriptor(u32 description) {
  return description | u64(atom_bytes >> 4) << 32 | 1ull << 62;
}

// What the loading warpgroup keeps, if two others each claim this many registers.
constexpr int registers_left_by(int claimed) { return 504 - 2 * claimed; }

// Of each eight columns of a product's 16 rows, a lane holds two neighbours in two rows.
WL_DEVICE int own_row(int half) { return lane_id() / 4 + half * 8; }
WL_DEVICE int own_column() { return lane_id() % 4 * 2; }

}  // namespace wl::hopper

#if defined(__HIPSIM__)
#include <hipsim/hopper.h>
#else
#include "hopper_nvidia.h"
#endif
