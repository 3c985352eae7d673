// Elementary functions in f32 and f64. AMD's compilers have few of them without device libraries.
#pragma once
#include "prelude.h"

namespace wl {

template <class T, int N>
WL_DEVICE Pack<Wide<T>, N> widened(const Pack<T, N>& pack) {
  Pack<Wide<T>, N> wide;
#pragma unroll
  for (int i = 0; i < N; ++i) wide.at[i] = widen(pack.at[i]);
  return wide;
}

template <class T, int N>
WL_DEVICE Pack<T, N> narrowed(const Pack<Wide<T>, N>& wide) {
  Pack<T, N> pack;
#pragma unroll
  for (int i = 0; i < N; ++i) pack.at[i] = narrow<T>(wide.at[i]);
  return pack;
}

#if defined(__CUDACC__)
WL_DEVICE f32 square_root(f32 x) { return ::sqrtf(x); }
WL_DEVICE f32 logarithm(f32 x) { return ::logf(x); }
#else
WL_DEVICE f32 square_root(f32 x) { return __builtin_sqrtf(x); }
WL_DEVICE f32 logarithm(f32 x) { return __builtin_logf(x); }
#endif

// ln 2 in two parts. The first times any exponent is exact.
constexpr f64 ln_2_high = 0x1.62e42feep-1, ln_2_low = 0x1.a39ef35793c76p-33;

WL_DEVICE f64 power_of_two(int exponent) { return bit_cast<f64>(u64(1023 + exponent) << 52); }

WL_DEVICE f64 exponential(f64 x) {
  if (x != x) return x;
  x = smaller(larger(x, -750.0), 750.0);
  const int exponent = int(x * 1.4426950408889634 + (x < 0 ? -0.5 : 0.5));
  const f64 rest = x - exponent * ln_2_high - exponent * ln_2_low;
  f64 series = 1;
#pragma unroll
  for (int n = 13; n > 0; --n) series = fma(series, rest * (1.0 / n), 1.0);
  return series * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
}

WL_DEVICE f64 logarithm(f64 x) {
  if (!(x > 0) || !is_finite(x)) return x == 0 ? -1 / (x * x) : square_root(x);
  // Subnormal numbers are scaled up first. The fraction is then between √½ and √2.
  const int boost = x < 0x1p-1000 ? 64 : 0;
  const i64 bits = bit_cast<i64>(x * power_of_two(boost));
  const i64 exponent = (bits - 0x3fe6a09e667f3bcdll) >> 52;
  const f64 fraction = bit_cast<f64>(bits - exponent * (1ll << 52));
  const f64 ratio = (fraction - 1) / (fraction + 1), twos = f64(exponent - boost);
  f64 series = 0;
#pragma unroll
  for (int n = 21; n > 0; n -= 2) series = fma(series, ratio * ratio, 2.0 / n);
  return twos * ln_2_high + fma(series, ratio, twos * ln_2_low);
}

// Accurate near zero: the logarithm undoes the rounding of the exponential.
template <class S>
WL_DEVICE S exponential_minus_one(S x) {
  const S grown = exponential(x);
  if (grown == 1) return x;
  return magnitude(x) < 1 ? (grown - 1) * (x / logarithm(grown)) : grown - 1;
}

// Accurate near zero, for finite x.
template <class S>
WL_DEVICE S logarithm_of_one_plus(S x) {
  const S sum = 1 + x;
  return sum == 1 ? x : logarithm(sum) * (x / (sum - 1));
}

template <class S>
WL_DEVICE S logistic(S x) {
  const S fall = exponential(-magnitude(x));
  return (x < 0 ? fall : 1) / (1 + fall);
}

// A finite negative base needs a whole exponent.
template <class S>
WL_DEVICE S power(S base, S exponent) {
  if (exponent == 0) return 1;
  const i64 whole = magnitude(exponent) < S(0x1p60) ? i64(exponent) : 0;
  const bool is_whole = S(whole) == exponent;
  const bool has_size = is_whole || !is_finite(base);
  const S size = exponential(exponent * logarithm(has_size ? magnitude(base) : base));
  return base < 0 && is_whole && whole % 2 != 0 ? -size : size;
}

}  // namespace wl
