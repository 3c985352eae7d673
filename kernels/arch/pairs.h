// For kernels that make a matrix core's operands in registers.
#pragma once
#include "chunks.h"

namespace wl {

// Some bits of a word among others. NVIDIA's compiler would take two instructions for two
// constants.
WL_DEVICE u32 masked_into(u32 word, u32 mask, u32 others) {
#if defined(__CUDACC__)
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(others));
  return word;
#else
  return (word & mask) | others;
#endif
}

// The wave's number, which the compiler then knows to be the same in all its lanes.
WL_DEVICE int uniform_wave_id() {
#if defined(__CUDACC__)
  return shuffle_bits(wave_id(), 0);
#else
  return uniform(wave_id());
#endif
}

// Two f32 as one word of 16-bit floats, rounded to nearest. In bf16 a tie may go either way, and a
// NaN must leave bit 15 clear, as those do that arithmetic makes.
template <class T>
WL_DEVICE u32 narrow_pair(f32 low, f32 high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (is_same<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
#if !defined(__gfx950__)
  if constexpr (is_same<T, bf16>) {
    return halves(bit_cast<u32>(low) + 0x8000, bit_cast<u32>(high) + 0x8000, true);
  }
#endif
  return narrow<T>(low).bits | u32(narrow<T>(high).bits) << 16;
#endif
}

// Whether `fma_pair` is one instruction. The simulator takes the same path.
#if defined(__HIPSIM__) || (defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800)
template <class T>
constexpr bool has_pair_arithmetic = true;
#elif defined(__CUDACC__)
template <class T>
constexpr bool has_pair_arithmetic = false;
#else
template <class T>
constexpr bool has_pair_arithmetic = is_same<T, f16>;
#endif

// a b + c in each half of the words.
template <class T>
WL_DEVICE u32 fma_pair(u32 a, u32 b, u32 c) {
  static_assert(has_pair_arithmetic<T>);
#if defined(__HIPSIM__)
  const auto half = [&](int shift) {
    const auto of = [&](u32 pair) { return widen(T{u16(pair >> shift)}); };
    return u32(narrow<T>(fma(of(a), of(b), of(c))).bits) << shift;
  };
  return half(0) | half(16);
#elif defined(__CUDACC__)
  if constexpr (is_same<T, f16>) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
#else
  using Pair = _Float16 __attribute__((ext_vector_type(2)));
  return bit_cast<u32>(
      __builtin_elementwise_fma(bit_cast<Pair>(a), bit_cast<Pair>(b), bit_cast<Pair>(c)));
#endif
}

// Exchanges the two middle bytes, so that neighbours lie alike in the two halves.
WL_DEVICE u32 interleave_bytes(u32 word) {
#if defined(__HIPSIM__)
  return (word & 0xff0000ff) | (word & 0xff00) << 8 | (word >> 8 & 0xff00);
#elif defined(__CUDACC__)
  return __byte_perm(word, 0, 0x3120);
#else
  return __builtin_amdgcn_perm(0, word, 0x03010200);
#endif
}

}  // namespace wl
