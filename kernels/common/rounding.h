// Rounding to whole numbers, and from any real type to any other.
#pragma once
#include "fp8.h"

namespace wl {

// Ties go to the even number.
template <class S>
WL_DEVICE S nearest_whole(S x) {
  constexpr S all_whole = sizeof(S) == 4 ? 0x1p23 : 0x1p52;
  if (x == 0 || !(magnitude(x) < all_whole)) return x;
  const S size = (magnitude(x) + all_whole) - all_whole;
  return x < 0 ? -size : size;
}

template <class S>
WL_DEVICE S whole_below(S x) {
  const S near = nearest_whole(x);
  return near > x ? near - 1 : near;
}

template <class S>
WL_DEVICE S whole_above(S x) {
  return -whole_below(-x);
}

// An f32 that rounds to any narrower float as the value itself would.
WL_DEVICE f32 round_to_odd(f64 value) {
  const f32 near = f32(value);
  if (near == value || value != value) return near;
  return bit_cast<f32>((bit_cast<u32>(near) - (magnitude<f64>(near) > magnitude(value))) | 1);
}

template <class T>
constexpr bool is_integer =
    is_same<T, i8> || is_same<T, u8> || is_same<T, i32> || is_same<T, u32> || is_same<T, i64>;

// Floats round to nearest. Integers wrap round. A float becomes an integer by dropping its
// fraction, and stops at that type's limits; NaN gives zero.
template <class To, class From>
WL_DEVICE To convert(From from) {
  const auto value = widen(from);
  if constexpr (is_integer<To> && !is_integer<From>) {
    constexpr bool is_signed = To(-1) < To(1);
    constexpr u64 end = 1ull << (8 * sizeof(To) - is_signed);
    constexpr Wide<From> high = end, low = is_signed ? -high : 0;
    return value >= high ? To(end - 1) : value != value ? To(0) : To(larger(value, low));
  } else if constexpr (is_integer<To> || sizeof(To) >= 4) {
    return To(value);
  } else if constexpr (is_same<Wide<From>, f32>) {
    return narrow<To>(value);
  } else {
    return narrow<To>(round_to_odd(f64(value)));
  }
}

}  // namespace wl
