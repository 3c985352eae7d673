// The prelude's primitives for hiprtc and for clang without ROCm.
#pragma once

#define WL_GLOBAL __attribute__((global))
#define WL_DEVICE __attribute__((device, always_inline)) inline
// From CDNA 2 on, a kernel that may take all the registers has its sums copied between two kinds.
#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__) || defined(__gfx9_4_generic__)
#define WL_FEWEST_WAVES 2
#else
#define WL_FEWEST_WAVES 1
#endif
// That only caps the registers. A kernel whose LDS leaves room for fewer waves is not at fault.
#pragma clang diagnostic ignored "-Wpass-failed"
#define WL_BOUNDS(threads, blocks_per_unit) \
  __attribute__((amdgpu_flat_work_group_size(1, threads), amdgpu_waves_per_eu(WL_FEWEST_WAVES)))
#define WL_PARAMS const
// Reads the parameters where they lie. A copy would keep them all in registers from the start.
#define WL_IN_PLACE(params) (*(decltype(&params))__builtin_amdgcn_kernarg_segment_ptr())

namespace wl {

#if defined(__GFX8__) || defined(__GFX9__)
constexpr int wave_size = 64;
#else
constexpr int wave_size = 32;
#endif

WL_DEVICE u32 thread_id() { return __builtin_amdgcn_workitem_id_x(); }
WL_DEVICE u32 block_id() { return __builtin_amdgcn_workgroup_id_x(); }
// The first implicit argument, from code object version 5 on. The builtins for the grid's size read
// the dispatch packet, which is in the host's memory.
WL_DEVICE u32 block_count() {
  return *(const __attribute__((address_space(4))) u32*)__builtin_amdgcn_implicitarg_ptr();
}

WL_DEVICE void sync_block() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

WL_DEVICE void sync_wave() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

WL_DEVICE u32 shuffle_bits(u32 bits, int lane) {
  return __builtin_amdgcn_ds_bpermute(lane * 4, bits);
}

WL_DEVICE u64 ballot(bool vote) {
#if defined(__GFX8__) || defined(__GFX9__)
  return __builtin_amdgcn_ballot_w64(vote);
#else
  return __builtin_amdgcn_ballot_w32(vote);
#endif
}

template <class T>
WL_DEVICE T load_once(const T* address) {
  return __builtin_nontemporal_load(address);
}

WL_DEVICE void prefetch(const void*) {}

WL_DEVICE void fence_device() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
WL_DEVICE u32 take_ticket(u32* counter) {
  return __hip_atomic_fetch_add(counter, 1u, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
WL_DEVICE u32 atomic_add(u32* address, u32 value) {
  return __hip_atomic_fetch_add(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
WL_DEVICE u32 atomic_max(u32* address, u32 value) {
  return __hip_atomic_fetch_max(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
WL_DEVICE u32 atomic_or(u32* address, u32 value) {
  return __hip_atomic_fetch_or(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
WL_DEVICE u32 atomic_cas(u32* address, u32 old, u32 value) {
  __hip_atomic_compare_exchange_strong(address, &old, value, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                       __HIP_MEMORY_SCOPE_AGENT);
  return old;
}

template <class T>
WL_DEVICE T load_coherent(const T* address) {
  return __hip_atomic_load(address, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

template <class T>
WL_DEVICE void store_coherent(T* address, T value) {
  __hip_atomic_store(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

template <class T>
WL_DEVICE T& shared() {
  __attribute__((shared)) T memory;
  return memory;
}

WL_DEVICE u8* dynamic_shared() {
  extern __attribute__((shared, aligned(16))) u8 launch_shared[];
  return launch_shared;
}

WL_DEVICE f32 f16_to_f32(u16 bits) { return __builtin_bit_cast(_Float16, bits); }
WL_DEVICE u16 f32_to_f16(f32 value) { return __builtin_bit_cast(u16, _Float16(value)); }
#if defined(__gfx950__)
WL_DEVICE u16 f32_to_bf16(f32 value) { return __builtin_bit_cast(u16, __bf16(value)); }
#else
WL_DEVICE u16 f32_to_bf16(f32 value) { return round_to_bf16(__builtin_bit_cast(u32, value)); }
#endif

template <class To, class From>
WL_DEVICE To bit_cast(From value) {
  return __builtin_bit_cast(To, value);
}

WL_DEVICE f32 fma(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
WL_DEVICE f64 fma(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }
WL_DEVICE f64 square_root(f64 value) { return __builtin_sqrt(value); }
WL_DEVICE f32 exponential(f32 value) { return __builtin_expf(value); }
WL_DEVICE int lowest_set_bit(u64 mask) { return __builtin_ctzll(mask); }

template <class T>
WL_DEVICE T afresh(T value) {
  asm volatile("" : "+v"(value));
  return value;
}

template <class T>
WL_DEVICE const T& reread(const T& parameter) {
  auto* address = (const __attribute__((address_space(4))) T*)&parameter;
  asm volatile("" : "+s"(address));
  return *(const T*)address;
}

// Loads through a pointer of unknown kind would be counted with those from shared memory.
template <class T>
WL_DEVICE T* in_global_memory(T* address) {
  return (T*)(__attribute__((address_space(1))) T*)u64(address);
}

WL_DEVICE void await_earlier_kernels() {}
WL_DEVICE void expect(bool) {}

}  // namespace wl
