// Element types and small arithmetic.
#pragma once

namespace wl {

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

// Converts to the type that sums are kept in.
WL_DEVICE f32 widen(f16 value) { return f16_to_f32(value.bits); }
WL_DEVICE f32 widen(bf16 value) { return bit_cast<f32>(u32(value.bits) << 16); }
WL_DEVICE f32 widen(f32 value) { return value; }
WL_DEVICE f64 widen(f64 value) { return value; }

template <class T>
using Wide = decltype(widen(T{}));

template <class T>
WL_DEVICE T narrow(Wide<T> value) {
  return value;
}
template <>
WL_DEVICE f16 narrow<f16>(f32 value) {
  return {f32_to_f16(value)};
}
template <>
WL_DEVICE bf16 narrow<bf16>(f32 value) {
  return {f32_to_bf16(value)};
}

template <class T>
WL_DEVICE T smaller(T a, T b) {
  return b < a ? b : a;
}

// At most `most`, as an int.
WL_DEVICE int capped(i64 count, int most) { return int(smaller<i64>(count, most)); }

template <class T>
WL_DEVICE T magnitude(T value) {
  return value < 0 ? -value : value;
}

// False for infinities and NaN.
template <class T>
WL_DEVICE bool is_finite(T value) {
  return value - value == 0;
}

struct Division {
  u32 quotient, remainder;
};

// Divides numbers below 2^31 with one multiplication. The host works out the constants.
struct Divisor {
  u32 value, multiplier, shift;

  WL_DEVICE Division divide(u32 dividend) const {
    const u32 quotient = (u32(u64(dividend) * multiplier >> 32) + dividend) >> shift;
    return {quotient, dividend - quotient * value};
  }
};

}  // namespace wl
