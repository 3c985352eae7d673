// The prelude's primitives for NVRTC.
#pragma once

#define WL_GLOBAL __global__
#define WL_DEVICE __device__ __forceinline__
#define WL_BOUNDS(threads, blocks_per_unit) __launch_bounds__(threads, blocks_per_unit)
// Keeps the parameters in constant memory even when their address is taken.
#define WL_PARAMS const __grid_constant__

namespace wl {

constexpr int wave_size = 32;

WL_DEVICE u32 thread_id() { return threadIdx.x; }
WL_DEVICE u32 block_id() { return blockIdx.x; }
WL_DEVICE u32 block_count() { return gridDim.x; }

WL_DEVICE void sync_block() { __syncthreads(); }
WL_DEVICE void sync_wave() { __syncwarp(); }

WL_DEVICE u32 shuffle_bits(u32 bits, int lane) { return __shfl_sync(~0u, bits, lane); }
WL_DEVICE u64 ballot(bool vote) { return __ballot_sync(~0u, vote); }

template <class T>
WL_DEVICE T load_once(const T* address) {
  return __ldcs(address);
}

WL_DEVICE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

WL_DEVICE void fence_device() { __threadfence(); }
WL_DEVICE u32 take_ticket(u32* counter) { return atomicAdd(counter, 1u); }
WL_DEVICE u32 atomic_add(u32* address, u32 value) { return atomicAdd(address, value); }
WL_DEVICE u32 atomic_max(u32* address, u32 value) { return atomicMax(address, value); }
WL_DEVICE u32 atomic_or(u32* address, u32 value) { return atomicOr(address, value); }
WL_DEVICE u32 atomic_cas(u32* address, u32 old, u32 value) {
  return atomicCAS(address, old, value);
}

template <class T>
WL_DEVICE T load_coherent(const T* address) {
  return *static_cast<const volatile T*>(address);
}

template <class T>
WL_DEVICE void store_coherent(T* address, T value) {
  *static_cast<volatile T*>(address) = value;
}

template <class T>
WL_DEVICE T& shared() {
  __shared__ T memory;
  return memory;
}

WL_DEVICE u8* dynamic_shared() {
  extern __shared__ __align__(16) u8 launch_shared[];
  return launch_shared;
}

WL_DEVICE f32 f16_to_f32(u16 bits) {
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

WL_DEVICE u16 f32_to_f16(f32 value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

WL_DEVICE u16 f32_to_bf16(f32 value) {
#if __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  return round_to_bf16(__float_as_uint(value));
#endif
}

template <class To, class From>
WL_DEVICE To bit_cast(From value) {
  To bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

WL_DEVICE f32 fma(f32 a, f32 b, f32 c) { return __fmaf_rn(a, b, c); }
WL_DEVICE f64 fma(f64 a, f64 b, f64 c) { return __fma_rn(a, b, c); }
WL_DEVICE f64 square_root(f64 value) { return __dsqrt_rn(value); }
WL_DEVICE f32 exponential(f32 value) { return ::expf(value); }
WL_DEVICE int lowest_set_bit(u64 mask) { return __ffs(u32(mask)) - 1; }
WL_DEVICE void expect(bool) {}

// Also lets the next kernel start, if it was launched to start early.
WL_DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace wl
