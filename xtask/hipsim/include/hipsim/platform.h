// The prelude's primitives in the simulator.
#pragma once

#define WL_GLOBAL __global__
#define WL_DEVICE inline
#define WL_BOUNDS(threads, blocks_per_unit)
#define WL_PARAMS const

namespace wl {

using hipsim::machine;

constexpr int wave_size = warpSize;

inline u32 thread_id() { return threadIdx.x; }
inline u32 block_id() { return blockIdx.x; }
inline u32 block_count() { return gridDim.x; }

// For each thread, what the model of the matrix instructions has left to do.
static void (*before_barrier[1024])();

inline void catch_up() {
  if (before_barrier[thread_id()]) before_barrier[thread_id()]();
}

inline void sync_block() {
  catch_up();
  __syncthreads();
}

inline void sync_wave() {
  catch_up();
  machine->exchange(0);
}

inline u32 shuffle_bits(u32 bits, int lane) { return machine->exchange(bits)[lane % wave_size]; }

inline u64 ballot(bool vote) {
  const u32* votes = machine->exchange(vote);
  u64 lanes = 0;
  for (int lane = 0; lane < wave_size; ++lane) lanes |= u64(votes[lane]) << lane;
  return lanes;
}

template <class T>
T load_once(const T* address) {
  return *address;
}

inline void prefetch(const void*) {}
inline void await_earlier_kernels() {}
inline void fence_device() {}
inline u32 take_ticket(u32* counter) { return (*counter)++; }

inline u32 replaced(u32* address, u32 value) {
  const u32 found = *address;
  *address = value;
  return found;
}
inline u32 atomic_add(u32* at, u32 value) { return replaced(at, *at + value); }
inline u32 atomic_max(u32* at, u32 value) { return replaced(at, *at < value ? value : *at); }
inline u32 atomic_or(u32* at, u32 value) { return replaced(at, *at | value); }
inline u32 atomic_cas(u32* at, u32 old, u32 value) {
  return replaced(at, *at == old ? value : *at);
}

template <class T>
T load_coherent(const T* address) {
  return *static_cast<const volatile T*>(address);
}

template <class T>
void store_coherent(T* address, T value) {
  *address = value;
}

template <class T>
T& shared() {
  static char key;
  return *static_cast<T*>(machine->static_shared(&key, sizeof(T)));
}

inline u8* dynamic_shared() { return machine->dynamic_shared; }

template <class To, class From>
To bit_cast(From value) {
  return __builtin_bit_cast(To, value);
}

inline f32 f16_to_f32(u16 bits) {
  // A normal number only needs its exponent rebased, which is quicker than a call.
  const u32 size = bits & 0x7fff;
  if (size < 0x0400 || size >= 0x7c00) return machine->f16_to_f32(bits);
  return bit_cast<f32>(u32(bits & 0x8000) << 16 | (size << 13) + (112u << 23));
}
inline u16 f32_to_f16(f32 value) { return machine->f32_to_f16(value); }
inline u16 f32_to_bf16(f32 value) { return round_to_bf16(__builtin_bit_cast(u32, value)); }

// Rounds twice, because a fused one is a library call on hosts without the instruction.
inline f32 fma(f32 a, f32 b, f32 c) { return a * b + c; }
inline f64 fma(f64 a, f64 b, f64 c) { return a * b + c; }
inline f64 square_root(f64 value) { return __builtin_sqrt(value); }
inline f32 exponential(f32 value) { return __builtin_expf(value); }
inline int lowest_set_bit(u64 lanes) { return __builtin_ctzll(lanes); }

inline void expect(bool condition) {
  if (!condition) machine->fault("an expectation, such as a load's alignment, does not hold");
}

}  // namespace wl
