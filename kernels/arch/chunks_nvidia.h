// chunks.h's functions as PTX.
#pragma once

namespace wl {

constexpr bool has_spare_registers = false;

WL_DEVICE Chunk load_chunk(Buffer buffer, u32 offset) {
  return offset < buffer.bound ? *reinterpret_cast<const Chunk*>(buffer.start + offset) : Chunk{};
}

#if __CUDA_ARCH__ >= 800
// Leaves the L1 cache to other data, and fetches ahead for the neighbouring wave.
WL_DEVICE Chunk load_streamed(const void* address) {
  Chunk chunk;
  asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(chunk.at[0]), "=r"(chunk.at[1]), "=r"(chunk.at[2]), "=r"(chunk.at[3])
               : "l"(address));
  return chunk;
}

WL_DEVICE void start_copy(u8* into, const void* from, bool exists) {
  asm volatile(
      "{ .reg .pred is_absent; setp.eq.u32 is_absent, %2, 0;\n"
      "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, is_absent; }" ::"r"(
          u32(__cvta_generic_to_shared(into))),
      "l"(from), "r"(u32(exists)));
}

WL_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int Groups, int = 0>
WL_DEVICE void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Groups) : "memory");
}
#else
WL_DEVICE Chunk load_streamed(const void* address) { return *static_cast<const Chunk*>(address); }

WL_DEVICE void start_copy(u8* into, const void* from, bool exists) {
  *reinterpret_cast<Chunk*>(into) = exists ? *static_cast<const Chunk*>(from) : Chunk{};
}

WL_DEVICE void commit_copies() {}
template <int, int = 0>
WL_DEVICE void wait_copies() {}
#endif

WL_DEVICE void start_copy(u8* into, Buffer buffer, u32 offset) {
  start_copy(into, buffer.start + offset, offset < buffer.bound);
}

WL_DEVICE void sync_shared() { sync_block(); }
WL_DEVICE u32 uniform(u32 value) { return value; }
WL_DEVICE int pinned(int value) {
  asm volatile("" : "+r"(value));
  return value;
}
WL_DEVICE u8* pinned_shared() {
  const u32 start = pinned(int(__cvta_generic_to_shared(dynamic_shared())));
  return static_cast<u8*>(__cvta_shared_to_generic(start));
}
WL_DEVICE void keep_order() {}
WL_DEVICE void raise_priority(bool) {}

WL_DEVICE u32 halves(u32 first, u32 second, bool are_upper) {
  return __byte_perm(first, second, are_upper ? 0x7632 : 0x5410);
}

}  // namespace wl
