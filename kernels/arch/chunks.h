// Moving 16 bytes for each lane, and the barriers and hints of a loop that does.
//
// The platform header supplies, in namespace wl:
//   load_chunk(buffer, offset)            zeros if the offset is `absent`
//   load_streamed(address)                for data that is read once
//   start_copy(into, buffer, offset)      straight to shared memory, where the lanes' chunks
//                                         adjoin; from Ampere on, and on CDNA 4
//   start_copy(into, from, exists)        to any place there, on any GPU; zeros unless it exists
//   commit_copies()                       ends a group of them
//   wait_copies<Groups, Copies>()         but for the latest groups, each of this many copies
//   sync_shared()                         a barrier that does not wait for global memory
//   uniform(value)                        tells the compiler that all lanes have the same
//   pinned(value)                         keeps what follows from it from being hoisted
//   pinned_shared()                       dynamic_shared(), worked out once
//   keep_order(), raise_priority(on)      hints to the compiler's scheduler, and to the wave's
//   halves(first, second, are_upper)      the lower or the upper 16 bits of two words
//   has_spare_registers                   whether a second set of sums costs less than memory
#pragma once
#include "prelude.h"

namespace wl {

using Chunk = Pack<u32, 4>;
constexpr int chunk_bytes = sizeof(Chunk);

constexpr u32 absent = 1u << 31;

// Where a wave's offsets count from. They are below the bound, or they read nothing.
struct Buffer {
  const u8* start;
  u32 bound = absent;
};

}  // namespace wl

#if defined(__HIPSIM__)
#include <hipsim/chunks.h>
#elif defined(__CUDACC__)
#include "chunks_nvidia.h"
#else
#include "chunks_amd.h"
#endif

namespace wl {

WL_DEVICE u32 pinned_lane() { return u32(pinned(thread_id())) % wave_size; }

WL_DEVICE const u8* uniform(const u8* address) {
  const u64 bits = reinterpret_cast<u64>(address);
  return in_global_memory(
      reinterpret_cast<const u8*>(u64(uniform(u32(bits >> 32))) << 32 | uniform(u32(bits))));
}

}  // namespace wl
