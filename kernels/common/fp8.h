// Floats of eight bits. fp8.rs of wavelane-hal is the host's twin.
#pragma once
#include "prelude.h"

namespace wl {

// `Largest` is the bits of the largest finite number. With an unsigned zero, the bits of a negative
// zero are the only NaN.
template <int FractionBits, int Bias, u32 Largest, bool HasUnsignedZero>
struct Fp8 {
  u8 bits;

  // What is too large, an infinity too, becomes the largest number.
  static WL_DEVICE Fp8 nearest(f32 value) {
    const u32 sign = bit_cast<u32>(value) >> 24 & 0x80, size = bit_cast<u32>(value) << 1 >> 1;
    const u32 rebased = size - rebase;
    // Adding 2^23 leaves a number's nearest integer in its last bits.
    const u32 rounded =
        size >= rebase + (1 << 23)
            ? (rebased + (1 << (dropped - 1)) - 1 + (rebased >> dropped & 1)) >> dropped
            : bit_cast<u32>(bit_cast<f32>(size) * (1 / least) + 0x1p23f) & 0xff;
    if (value != value) return {u8(HasUnsignedZero ? 0x80 : sign | 0x7f)};
    return {u8(HasUnsignedZero && rounded == 0 ? 0 : sign | smaller(rounded, Largest))};
  }

  WL_DEVICE f32 value() const {
    // As an f16, only the exponent's bias is wrong, even for subnormal numbers.
    const u32 size = bits & 0x7f, half = (bits & 0x80) << 8 | size << (10 - FractionBits);
    if constexpr (Largest == 0x7b) {
      return f16_to_f32(half);
    } else {
      if (HasUnsignedZero ? bits == 0x80 : size > Largest) return bit_cast<f32>(0x7fc00000u);
      if (FractionBits == 2 && size >= 0x7c) return f16_to_f32(half - 0x400);
      return f16_to_f32(half) * (f32(1 << 15) / (1 << Bias));
    }
  }

 private:
  static constexpr int dropped = 23 - FractionBits;
  static constexpr u32 rebase = (127 - Bias) << 23;
  static constexpr f32 least = 2.0f / (1 << (Bias + FractionBits));
};

using f8e4m3 = Fp8<3, 7, 0x7e, false>;
using f8e5m2 = Fp8<2, 15, 0x7b, false>;
using f8e4m3fnuz = Fp8<3, 8, 0x7f, true>;
using f8e5m2fnuz = Fp8<2, 16, 0x7f, true>;

template <int FractionBits, int Bias, u32 Largest, bool HasUnsignedZero>
WL_DEVICE f32 widen(Fp8<FractionBits, Bias, Largest, HasUnsignedZero> number) {
  return number.value();
}

#define WL_NARROW(T)                 \
  template <>                        \
  WL_DEVICE T narrow<T>(f32 value) { \
    return T::nearest(value);        \
  }
WL_NARROW(f8e4m3)
WL_NARROW(f8e5m2)
WL_NARROW(f8e4m3fnuz)
WL_NARROW(f8e5m2fnuz)
#undef WL_NARROW

}  // namespace wl
