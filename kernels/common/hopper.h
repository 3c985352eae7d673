// Hopper's asynchronous units: barriers in shared memory, the tile copy engine and warpgroup
// matrix products.
//
// The platform header supplies, in namespace wl::hopper:
//   shared_address(pointer)
//   init(barrier, arrivals), fence_barrier_init()
//   arrive(barrier), arrive_expecting(barrier, bytes), wait(barrier, parity)
//   load_tile(into, map, barrier, coordinates...)        three or four coordinates
//   load_windows(into, map, barrier, corner, tap_x, tap_y)
//   fence_before_store(), store_tile(map, from, x, y, z), commit_stores(), wait_store_reads<N>()
//   claim_registers<N>(), release_registers<N>()         N is what each thread of a warpgroup keeps
//   begin_products(), product<T, ATransposed, BTransposed>(sums, a, b, accumulate),
//   commit_products(), wait_products<N>(), pin(sums)
#pragma once
#include "prelude.h"

namespace wl::hopper {

struct alignas(64) TensorMap {
  u64 opaque[16];
};

struct Barrier {
  u64 opaque;
};

// The corner of the first window in a tile, and the first channel.
struct WindowCorner {
  int channel, x, y, image;
};

// Tiles are made of 128-byte lines. Eight lines form an atom, within which the 16-byte pieces of
// line i are exchanged by xor with i.
constexpr int line_bytes = 128, atom_bytes = 8 * line_bytes;

constexpr int swizzled(int line, int byte) { return line * line_bytes + (byte ^ line % 8 * 16); }

// Describes an operand in shared memory to `product`. `slab_bytes` lies between successive 64 rows
// or columns of a transposed operand.
constexpr u64 describe(u32 address, u32 slab_bytes) {
  constexpr u64 swizzle_128 = 1ull << 62;
  return (address & 0x3ffff) >> 4 | u64(slab_bytes >> 4) << 16 | u64(atom_bytes >> 4) << 32 |
         swizzle_128;
}

}  // namespace wl::hopper

#if defined(__HIPSIM__)
#include <hipsim/hopper.h>
#else
#include "hopper_nvidia.h"
#endif
