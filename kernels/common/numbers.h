// Element types and small arithmetic.
#pragma once

namespace wl {

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <class A, class B>
constexpr bool is_same = false;
template <class T>
constexpr bool is_same<T, T> = true;

template <class T>
constexpr bool is_half = is_same<T, f16> || is_same<T, bf16>;
template <class T>
constexpr bool is_fp8 = sizeof(T) == 1 && !is_same<T, i8> && !is_same<T, u8>;

// Converts to the type that sums are kept in.
WL_DEVICE f32 widen(f16 value) { return f16_to_f32(value.bits); }
WL_DEVICE f32 widen(bf16 value) { return bit_cast<f32>(u32(value.bits) << 16); }
WL_DEVICE i32 widen(i8 value) { return value; }
template <class T>
WL_DEVICE T widen(T value) {
  return value;
}

// Integer sums wrap round.
WL_DEVICE i32 fma(i32 a, i32 b, i32 c) { return i32(u32(a) * u32(b) + u32(c)); }

template <class T>
WL_DEVICE T plus(T a, T b) {
  return a + b;
}
WL_DEVICE i32 plus(i32 a, i32 b) { return fma(a, 1, b); }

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

template <class T>
WL_DEVICE T larger(T a, T b) {
  return a < b ? b : a;
}

// At most `most`, as an int.
WL_DEVICE int capped(i64 count, int most) { return int(smaller<i64>(count, most)); }

// False for infinities and NaN.
template <class T>
WL_DEVICE bool is_finite(T value) {
  return value - value == 0;
}

// The length of (a, b), without overflow or underflow on the way.
WL_DEVICE f64 hypotenuse(f64 a, f64 b) {
  const f64 big = larger(magnitude(a), magnitude(b)), small = smaller(magnitude(b), magnitude(a));
  if (big == 0 || !is_finite(big)) return magnitude(a) + magnitude(b);
  return big * square_root(1 + small / big * (small / big));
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
