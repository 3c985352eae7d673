// MFMA on CDNA, and WMMA on RDNA 3 and 4 at wave size 32.
#pragma once
#include "fp8.h"

namespace wl::matrix {

template <class T, int N>
using Vector = T __attribute__((ext_vector_type(N)));

// The operands are cast to the types that the builtin takes.
#define WL_MFMA(name, Operand) \
  c = __builtin_amdgcn_mfma_##name(bit_cast<Operand>(a), bit_cast<Operand>(b), c, 0, 0, 0)
#define WL_WMMA(name, Operand) \
  c = __builtin_amdgcn_wmma_##name(bit_cast<Operand>(a), bit_cast<Operand>(b), c)
#define WL_SIGNED_WMMA(name, Operand) \
  c = __builtin_amdgcn_wmma_##name(true, bit_cast<Operand>(a), true, bit_cast<Operand>(b), c, false)

template <Unit U, class T, class Sum, int Items, int Sums>
WL_DEVICE void instruction(Pack<Sum, Sums>& sums, const Pack<T, Items>& a,
                           const Pack<T, Items>& b) {
  using Halves [[maybe_unused]] = Vector<_Float16, Items>;
  using Shorts [[maybe_unused]] = Vector<short, Items>;
  using Words [[maybe_unused]] = Vector<i32, (Items + 3) / 4>;
  auto c = bit_cast<Vector<Sum, Sums>>(sums);
  if constexpr (is_same<T, f32>) {
    WL_MFMA(f32_16x16x4f32, T);
  } else if constexpr (is_same<T, f64>) {
    WL_MFMA(f64_16x16x4f64, T);
  } else if constexpr (is_same<T, f8e4m3> || is_same<T, f8e4m3fnuz>) {
    // The same instructions take the one kind of fp8 on CDNA 3, and the other kind later.
    if constexpr (is_mfma(U)) WL_MFMA(f32_16x16x32_fp8_fp8, i64);
    if constexpr (is_wmma(U)) WL_WMMA(f32_16x16x16_fp8_fp8_w32_gfx12, Words);
  } else if constexpr (is_fp8<T>) {
    if constexpr (is_mfma(U)) WL_MFMA(f32_16x16x32_bf8_bf8, i64);
    if constexpr (is_wmma(U)) WL_WMMA(f32_16x16x16_bf8_bf8_w32_gfx12, Words);
#if defined(__gfx950__)
  } else if constexpr (U == Unit::cdna_4) {
    using Brains [[maybe_unused]] = Vector<__bf16, Items>;
    if constexpr (is_same<T, f16>) WL_MFMA(f32_16x16x32_f16, Halves);
    if constexpr (is_same<T, bf16>) WL_MFMA(f32_16x16x32_bf16, Brains);
    if constexpr (is_same<T, i8>) WL_MFMA(i32_16x16x64_i8, Words);
#endif
  } else if constexpr (is_same<T, f16>) {
    if constexpr (is_mfma(U)) WL_MFMA(f32_16x16x16f16, Halves);
    if constexpr (U == Unit::rdna_3) WL_WMMA(f32_16x16x16_f16_w32, Halves);
    if constexpr (U == Unit::rdna_4) WL_WMMA(f32_16x16x16_f16_w32_gfx12, Halves);
  } else if constexpr (is_same<T, bf16>) {
    if constexpr (U == Unit::cdna_1) WL_MFMA(f32_16x16x8bf16, Shorts);
    if constexpr (U == Unit::cdna_2 || U == Unit::cdna_3) WL_MFMA(f32_16x16x16bf16_1k, Shorts);
    if constexpr (U == Unit::rdna_3) WL_WMMA(f32_16x16x16_bf16_w32, Shorts);
    if constexpr (U == Unit::rdna_4) WL_WMMA(f32_16x16x16_bf16_w32_gfx12, Shorts);
  } else {
    if constexpr (U == Unit::cdna_1 || U == Unit::cdna_2) WL_MFMA(i32_16x16x16i8, i32);
    if constexpr (U == Unit::cdna_3) WL_MFMA(i32_16x16x32_i8, i64);
    if constexpr (U == Unit::rdna_3) WL_SIGNED_WMMA(i32_16x16x16_iu8_w32, Words);
    if constexpr (U == Unit::rdna_4) WL_SIGNED_WMMA(i32_16x16x16_iu8_w32_gfx12, Words);
  }
  sums = bit_cast<Pack<Sum, Sums>>(c);
}

#undef WL_MFMA
#undef WL_WMMA
#undef WL_SIGNED_WMMA

template <bool Transposes>
WL_DEVICE Pack<u32, 4> read_squares(const u8* row);

#if defined(__gfx950__)
WL_DEVICE Pack<u32, 2> read_transposed(const u8* quad) {
  using Quad = __attribute__((address_space(3))) Vector<short, 4>;
  return bit_cast<Pack<u32, 2>>(__builtin_amdgcn_ds_read_tr16_b64_v4i16((Quad*)quad));
}
#else
__attribute__((device)) Pack<u32, 2> read_transposed(const u8* quad);
#endif

// The compiler would take a shift and a sum for the one multiply-add, and put off the minimum.
WL_DEVICE u32 least_magnitudes(u32 least, u32 pair) {
  u32 doubled;
  asm("v_pk_mad_u16 %0, %1, 2, -1 op_sel_hi:[1,0,0]" : "=v"(doubled) : "v"(pair));
  asm volatile("v_pk_min_u16 %0, %0, %1" : "+v"(least) : "v"(doubled));
  return least;
}

template <class Sum, int Sums>
WL_DEVICE void keep_together(Pack<Sum, Sums>& sums) {
  auto registers = bit_cast<Vector<Sum, Sums>>(sums);
  asm volatile("" : "+v"(registers));
  sums = bit_cast<Pack<Sum, Sums>>(registers);
}

WL_DEVICE void settle() {}

}  // namespace wl::matrix
