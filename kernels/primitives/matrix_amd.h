// MFMA on CDNA, and WMMA on RDNA 3 and 4 at wave size 32.
#pragma once

namespace wl::matrix {

template <class T, int N>
using Vector = T __attribute__((ext_vector_type(N)));

template <Unit U, class T, class Sum, int Items, int Sums>
WL_DEVICE void product(Pack<Sum, Sums>& sums, const Pack<T, Items>& a, const Pack<T, Items>& b) {
  using Halves = Vector<_Float16, Items>;
  using Shorts = Vector<short, Items>;
  auto c = bit_cast<Vector<Sum, Sums>>(sums);
  if constexpr (IsBf16<T>::value) {
    const Shorts x = bit_cast<Shorts>(a), y = bit_cast<Shorts>(b);
    if constexpr (is_mfma(U)) c = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(x, y, c, 0, 0, 0);
    if constexpr (U == Unit::rdna_3) c = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(x, y, c);
    if constexpr (U == Unit::rdna_4) c = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(x, y, c);
  } else if constexpr (sizeof(T) == 2) {
    const Halves x = bit_cast<Halves>(a), y = bit_cast<Halves>(b);
    if constexpr (is_mfma(U)) c = __builtin_amdgcn_mfma_f32_16x16x16f16(x, y, c, 0, 0, 0);
    if constexpr (U == Unit::rdna_3) c = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(x, y, c);
    if constexpr (U == Unit::rdna_4) c = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(x, y, c);
  } else if constexpr (sizeof(T) == 4) {
    c = __builtin_amdgcn_mfma_f32_16x16x4f32(a.at[0], b.at[0], c, 0, 0, 0);
  } else if constexpr (sizeof(T) == 8) {
    c = __builtin_amdgcn_mfma_f64_16x16x4f64(a.at[0], b.at[0], c, 0, 0, 0);
  } else if constexpr (U == Unit::cdna_2) {
    c = __builtin_amdgcn_mfma_i32_16x16x16i8(bit_cast<i32>(a), bit_cast<i32>(b), c, 0, 0, 0);
  } else {
    c = __builtin_amdgcn_mfma_i32_16x16x32_i8(bit_cast<i64>(a), bit_cast<i64>(b), c, 0, 0, 0);
  }
  sums = bit_cast<Pack<Sum, Sums>>(c);
}

}  // namespace wl::matrix
