// What every kernel starts from. It needs no SDK or standard header, and redefines no HIP name.
//
// A platform header supplies, in namespace wl:
//   wave_size
//   thread_id(), block_id(), block_count()     along x
//   sync_block(), sync_wave()                  barriers that also order shared memory
//   shuffle_bits(bits, lane), ballot(vote)     for all lanes of a wave together
//   load_once(address)                         for data that should not stay in the caches
//   prefetch(address)                          a hint to bring its line to the L2 cache
//   fence_device(), take_ticket(counter)       for passing results between blocks
//   atomic_add, atomic_max, atomic_or, atomic_cas   on a u32, relaxed; each returns what it found
//   load_coherent, store_coherent              relaxed, and seen by the whole device
//   shared<T>(), dynamic_shared()              the block's one T; the launch's shared bytes
//   f16_to_f32, f32_to_f16, f32_to_bf16        on bit patterns
//   bit_cast<To>(value), fma(a, b, c), square_root(f64), exponential(f32), lowest_set_bit(lanes)
//   await_earlier_kernels()                    for a launch that starts early
//   expect(condition)                          checked in the simulator only
// and the macros WL_GLOBAL, WL_DEVICE, WL_BOUNDS and WL_PARAMS.
#pragma once

namespace wl {
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i8 = signed char;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;

// Rounds the bits of an f32 to nearest even, and keeps NaN, where there is no instruction for it.
constexpr u16 round_to_bf16(u32 bits) {
  const bool is_nan = (bits & 0x7fffffffu) > 0x7f800000u;
  return is_nan ? bits >> 16 | 0x40u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}
}  // namespace wl

#if defined(__HIPSIM__)
#include <hipsim/platform.h>
#elif defined(__CUDACC__)
#include "platform_nvidia.h"
#else
#include "platform_amd.h"
#endif

// Hints that only AMD's compiler needs. It works out nothing ahead of afresh(integer) or of
// reread(a part of the kernel's parameters), which saves the registers to hold it. It has
// quicker loads for an address that is in_global_memory.
#ifndef WL_IN_PLACE
#define WL_IN_PLACE(params) params
namespace wl {
template <class T>
WL_DEVICE T afresh(T value) {
  return value;
}

template <class T>
WL_DEVICE const T& reread(const T& parameter) {
  return parameter;
}

template <class T>
WL_DEVICE T* in_global_memory(T* address) {
  return address;
}
}  // namespace wl
#endif

#include "complex.h"
#include "numbers.h"

// Defines the entry point of a kernel that is written as a struct.
#define WL_KERNEL(name, Kernel)                                                 \
  extern "C" WL_GLOBAL void WL_BOUNDS(Kernel::threads, Kernel::blocks_per_unit) \
      name(WL_PARAMS Kernel::Params params) {                                   \
    if (!wl::awaits_by_itself<Kernel>(0)) wl::await_earlier_kernels();          \
    Kernel::run(WL_IN_PLACE(params));                                           \
  }

// Asserts where Rust puts a member of a kernel's parameters, and the bytes that it may have.
#if defined(__CUDACC__)
#pragma nv_diag_suppress 1427
#define WL_OFFSET(Type, member) __INTADDR__(&((Type*)0)->member)
#else
#pragma GCC diagnostic ignored "-Winvalid-offsetof"
#define WL_OFFSET(Type, member) __builtin_offsetof(Type, member)
#endif
#define WL_MIRRORS(Type, member, offset, least, most)                                       \
  static_assert(WL_OFFSET(Type, member) == offset && sizeof(((Type*)0)->member) >= least && \
                    sizeof(((Type*)0)->member) <= most,                                     \
                "Rust has " #member " at byte " #offset ", in " #most " bytes");

namespace wl {

// A kernel with this constant has work to do before it needs global memory.
template <class Kernel, bool Awaits = Kernel::awaits_by_itself>
constexpr bool awaits_by_itself(int) {
  return Awaits;
}
template <class Kernel>
constexpr bool awaits_by_itself(long) {
  return false;
}

WL_DEVICE int lane_id() { return thread_id() % wave_size; }
WL_DEVICE int wave_id() { return thread_id() / wave_size; }

// For loops that stride over the whole grid.
WL_DEVICE i64 grid_thread(int threads) { return i64(block_id()) * threads + thread_id(); }
WL_DEVICE i64 grid_threads(int threads) { return i64(block_count()) * threads; }

// Neighbouring elements that move in one access, or in as few as their size allows.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

template <int N, class T>
WL_DEVICE bool is_aligned(const T* address) {
  return reinterpret_cast<u64>(address) % alignof(Pack<T, N>) == 0;
}

template <int N, class T>
WL_DEVICE Pack<T, N> load(const T* address) {
  expect(is_aligned<N>(address));
  return *reinterpret_cast<const Pack<T, N>*>(address);
}

// Four elements as whole registers. Held as narrow ones, they would be unpacked, and so waited for,
// as soon as their load was issued.
template <class T>
using Four = Pack<u32, sizeof(T)>;

template <class T>
WL_DEVICE Four<T> load_four(const T* address) {
  return load<sizeof(T)>(reinterpret_cast<const u32*>(address));
}

template <int N, class T>
WL_DEVICE void store(T* address, const Pack<T, N>& pack) {
  expect(is_aligned<N>(address));
  *reinterpret_cast<Pack<T, N>*>(address) = pack;
}

}  // namespace wl
