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

}  // namespace wl
