// chunks.h's functions for AMD. A buffer load past its bound gives zeros, and needs no branch.
#pragma once

namespace wl {

constexpr bool has_spare_registers = true;

namespace amd {
using Words = u32 __attribute__((ext_vector_type(4)));
using Shared = __attribute__((address_space(3))) u32;

// The builtin for this is younger than ROCm 6.
__attribute__((device)) Words buffer_load(Words resource, u32 offset, u32 scalar_offset,
                                          u32 policy) __asm("llvm.amdgcn.raw.buffer.load.v4i32");

// The last word asks for plain bytes, whose offsets are checked against the third.
WL_DEVICE Words resource_of(Buffer buffer) {
  const u64 start = reinterpret_cast<u64>(buffer.start);
  return {__builtin_amdgcn_readfirstlane(u32(start)) + 0u,
          __builtin_amdgcn_readfirstlane(u32(start >> 32)) + 0u, buffer.bound,
          wave_size == 64 ? 0x00020000 : 0x31004000};
}
}  // namespace amd

WL_DEVICE u32 uniform(u32 value) { return __builtin_amdgcn_readfirstlane(value); }

WL_DEVICE int pinned(int value) {
  asm volatile("" : "+v"(value));
  return value;
}

WL_DEVICE u8* pinned_shared() { return dynamic_shared(); }

WL_DEVICE Chunk load_chunk(Buffer buffer, u32 offset) {
  return bit_cast<Chunk>(amd::buffer_load(amd::resource_of(buffer), offset, 0, 0));
}

WL_DEVICE Chunk load_streamed(const void* address) {
  return bit_cast<Chunk>(*static_cast<const amd::Words*>(address));
}

// The instruction takes the first lane's place, and adds each lane's own 16 bytes. A compiler that
// saw it would wait for it before every read of shared memory. The pause is for fresh scalar
// operands.
WL_DEVICE void start_copy(u8* into, Buffer buffer, u32 offset) {
  const u32 place =
      uniform(u32(reinterpret_cast<u64>((amd::Shared*)(into - lane_id() * chunk_bytes))));
  asm volatile("s_nop 4\n buffer_load_dwordx4 %0, %1, 0 offen lds" ::"v"(offset),
               "s"(amd::resource_of(buffer)), "{m0}"(place));
}

WL_DEVICE void start_copy(u8* into, const void* from, bool exists) {
  *reinterpret_cast<Chunk*>(into) = exists ? load_streamed(from) : Chunk{};
}

WL_DEVICE void commit_copies() {}

template <int Groups, int Copies = 0>
WL_DEVICE void wait_copies() {
  if constexpr (Copies > 0) asm volatile("s_waitcnt vmcnt(%0)" ::"n"(Groups * Copies) : "memory");
}

// `sync_block` would also wait for the loads that are meant to be in flight.
WL_DEVICE void sync_shared() {
#if defined(__GFX12__)
  asm volatile("s_wait_dscnt 0\n s_barrier_signal -1\n s_barrier_wait -1" ::: "memory");
#else
  asm volatile("s_waitcnt lgkmcnt(0)\n s_barrier" ::: "memory");
#endif
}

WL_DEVICE void keep_order() { __builtin_amdgcn_sched_barrier(0); }

WL_DEVICE void raise_priority(bool is_raised) {
  is_raised ? __builtin_amdgcn_s_setprio(1) : __builtin_amdgcn_s_setprio(0);
}

WL_DEVICE u32 halves(u32 first, u32 second, bool are_upper) {
  return __builtin_amdgcn_perm(second, first, are_upper ? 0x07060302 : 0x05040100);
}

}  // namespace wl
