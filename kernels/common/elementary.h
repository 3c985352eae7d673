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
WL_DEVICE f32 binary_exponential(f32 x) { return ::exp2f(x); }
WL_DEVICE f32 reciprocal(f32 x) { return __fdividef(1, x); }
WL_DEVICE f32 reciprocal_root(f32 x) { return ::rsqrtf(x); }
#else
WL_DEVICE f32 square_root(f32 x) { return __builtin_sqrtf(x); }
WL_DEVICE f32 logarithm(f32 x) { return __builtin_logf(x); }
WL_DEVICE f32 binary_exponential(f32 x) { return __builtin_exp2f(x); }
WL_DEVICE f32 reciprocal(f32 x) { return 1 / x; }
WL_DEVICE f32 reciprocal_root(f32 x) { return 1 / square_root(x); }
#endif

// NaN stays.
template <class T>
WL_DEVICE T clamped(T x, T least, T most) {
  return smaller(larger(x, least), most);
}
#if __CUDA_ARCH__ >= 800
template <>
WL_DEVICE f32 clamped(f32 x, f32 least, f32 most) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(least));
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(most));
  return x;
}
#endif

// For numbers of moderate size, to within a rounding or two.
WL_DEVICE f64 reciprocal(f64 x) { return 1 / x; }
WL_DEVICE f64 reciprocal_root(f64 x) { return 1 / square_root(x); }

template <class S>
WL_DEVICE S negative_infinity() {
  return bit_cast<f32>(0xff800000u);
}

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

// For a result that is rounded to T. In 16 bits the rounding of x log e does not show.
template <class T>
WL_DEVICE Wide<T> exponential_for(Wide<T> x) {
  if constexpr (sizeof(T) < sizeof(x)) {
    return binary_exponential(x * 1.44269504f);
  } else {
    return exponential(x);
  }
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
  return (x < 0 ? fall : 1) * reciprocal(1 + fall);
}

// e^(-x²/2), with the square's rounding undone.
template <class S>
WL_DEVICE S bell(S x) {
  const S size = smaller<S>(magnitude(x), 40), square = size * size;
  const S rough = exponential(S(-0.5) * square);
  return fma(S(-0.5) * rough, fma(size, size, -square), rough);
}

// The normal distribution's tail beyond |x|, over bell(x) t. These are Chebyshev fits in u = 2 t -
// 1, where t = 4 / (4 + |x|), as far as the tail is a number.
WL_DEVICE f32 tail_series(f32 u) {
  constexpr f32 terms[] = {3.2530577e-05f, 4.476235e-05f, -0.0003908425f, -0.00087897974f,
                           0.0018805966f,  0.0151013695f, 0.04663096f,    0.096784174f,
                           0.15197414f,    0.18882129f};
  f32 sum = terms[0];
#pragma unroll
  for (int i = 1; i < 10; ++i) sum = fma(sum, u, terms[i]);
  return sum;
}

WL_DEVICE f64 tail_series(f64 u) {
  constexpr f64 terms[] = {-5.343260003204202e-10, 2.9069864714888956e-09, -1.837974751003569e-09,
                           -1.875955384544849e-08, 3.585198883079548e-08,  6.622093583417735e-08,
                           -2.526648381161897e-07, -1.568428946878676e-07, 1.4785383019422715e-06,
                           1.7911734005859228e-07, -8.785655706940933e-06, -4.770958479727822e-07,
                           5.777362375506377e-05,  3.333608972239273e-05,  -0.00040770460030137236,
                           -0.0008699230935233563, 0.001885047240686353,   0.01509914372284165,
                           0.046630464489946725,   0.09678435018555112,    0.15197416049297272,
                           0.18882128260393788};
  f64 sum = terms[0];
#pragma unroll
  for (int i = 1; i < 22; ++i) sum = fma(sum, u, terms[i]);
  return sum;
}

// The normal distribution's integral up to x, accurate in its lower tail too.
template <class S>
WL_DEVICE S normal_integral(S x) {
  const S t = reciprocal(1 + smaller<S>(magnitude(x), 40) / 4);
  const S tail = bell(x) * t * tail_series(2 * t - 1);
  return x < 0 ? tail : 1 - tail;
}

template <class S>
WL_DEVICE S hyperbolic_tangent(S x) {
  const S fall = exponential_minus_one(-2 * magnitude(x));
  return x == 0 ? x : (x < 0 ? fall : -fall) / (fall + 2);
}

// Near zero it takes Taylor's series, since the normal integral would cancel.
template <class S>
WL_DEVICE S error_function(S x) {
  if (x != x) return x;
  if (magnitude(x) >= S(0.5)) return 2 * normal_integral(x * S(1.4142135623730951)) - 1;
  S series = 0;
#pragma unroll
  for (int n = sizeof(S) == 4 ? 6 : 12; n >= 0; --n)
    series = fma(series, -x * x * S(1.0 / (n + 1)), S(1.0 / (2 * n + 1)));
  return S(1.1283791670955126) * x * series;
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
