// The sine and the cosine of any f32 or f64, to within a few roundings.
#pragma once
#include "elementary.h"

namespace wl {

// An angle as whole quarter turns, and a rest of at most half of one.
struct Angle {
  u32 quarters;
  f64 rest;

  // Payne and Hanek's reduction: only 192 bits of 2 / π reach the last two whole bits of x 2 / π,
  // and the leading ones of its fraction. `size` is finite and not negative.
  static WL_DEVICE Angle of(f64 size) {
    if (size < 0.78) return {0, size};
    // From 64 bits before the point.
    static constexpr u32 two_over_pi[] = {
        0x00000000, 0x00000000, 0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599,
        0x3c439041, 0xfe5163ab, 0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c,
        0xfe1deb1c, 0xb129a73e, 0xe88235f5, 0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639,
        0x835339f4, 0x9c845f8b, 0xbdf9283b, 0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f,
        0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d, 0x7527bac7, 0xebe5f17b, 0x3d0739f7,
        0x8a5292ea, 0x6bfb5fb1, 0x1f8d5d08, 0x56033046, 0xfc7b6bab, 0xf0cfbc20};
    const u64 bits = bit_cast<u64>(size), whole = (bits & ((1ull << 52) - 1)) | 1ull << 52;
    const int first = int(bits >> 52) - 1075 - 2 + 64;
    u32 product[8] = {};
#pragma unroll
    for (int i = 0; i < 6; ++i) {
      const u32* pair = two_over_pi + first / 32 + 5 - i;
      const u64 word = (u64(pair[0]) << 32 | pair[1]) << first % 32 >> 32;
      const u64 low = word * u32(whole) + product[i];
      const u64 high = word * (whole >> 32) + product[i + 1] + (low >> 32);
      product[i] = u32(low), product[i + 1] = u32(high), product[i + 2] = u32(high >> 32);
    }
    const u64 upper = u64(product[5]) << 32 | product[4],
              lower = u64(product[3]) << 32 | product[2];
    const f64 fraction = f64(i64(upper << 2 | lower >> 62)) + f64(lower << 2) * 0x1p-64;
    return {u32((upper + (1ull << 61)) >> 62), fraction * (0x1p-64 * 1.5707963267948966)};
  }

  template <class S>
  WL_DEVICE S sine() const {
    const S x = S(rest);
    const bool is_cosine = quarters % 2 != 0;
    S series = 1;
#pragma unroll
    for (int n = sizeof(S) == 4 ? 10 : 18; n > 0; n -= 2) {
      const S step = is_cosine ? S(1.0 / (n * (n - 1))) : S(1.0 / (n * (n + 1)));
      series = fma(series, -x * x * step, S(1));
    }
    return (quarters & 2 ? -series : series) * (is_cosine ? 1 : x);
  }
};

template <class S>
WL_DEVICE S sine(S x) {
  if (!is_finite(x)) return x - x;
  const S size = Angle::of(magnitude(x)).template sine<S>();
  return x < 0 ? -size : size;
}

template <class S>
WL_DEVICE S cosine(S x) {
  if (!is_finite(x)) return x - x;
  const Angle angle = Angle::of(magnitude(x));
  return Angle{angle.quarters + 1, angle.rest}.template sine<S>();
}

}  // namespace wl
