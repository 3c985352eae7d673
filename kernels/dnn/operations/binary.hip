// Arithmetic, comparisons and choices. The result is the first operand.
#include "rows.h"

namespace wl {

template <class T, class S = Computed<T>>
struct Binary : PointwiseFunction<3> {
  enum class Operation : u32 { add, subtract, multiply, divide, power, max, min } operation;

  WL_DEVICE void operator()(const Strip<3>& strip) const {
    const auto first = strip.read<T>(1), second = strip.read<T>(2);
    Pack<S, strip_width> a, b;
#pragma unroll
    for (int i = 0; i < strip_width; ++i) a.at[i] = widen(first[i]), b.at[i] = widen(second[i]);
    const auto apply = [&](auto function) {
#pragma unroll
      for (int i = 0; i < strip_width; ++i) a.at[i] = function(a.at[i], b.at[i]);
    };
    // Integers wrap round.
    using Ring = decltype(ring(S()));
    if (operation == Operation::add) apply([](S x, S y) { return S(Ring(x) + Ring(y)); });
    if (operation == Operation::subtract) apply([](S x, S y) { return S(Ring(x) - Ring(y)); });
    if (operation == Operation::multiply) apply([](S x, S y) { return S(Ring(x) * Ring(y)); });
    if (operation == Operation::divide) apply([](S x, S y) { return quotient(x, y); });
    if (operation == Operation::max) apply([](S x, S y) { return x < y || y != y ? y : x; });
    if (operation == Operation::min) apply([](S x, S y) { return y < x || y != y ? y : x; });
    if (operation == Operation::power) map_in_turn(a, b, [](S x, S y) { return raised(x, y); });
    strip.write<T>(0, [&](int i) { return convert<T>(a.at[i]); });
  }

  static WL_DEVICE auto ring(S x) {
    if constexpr (is_integer<T>) {
      return u64(x);
    } else {
      return x;
    }
  }

  static WL_DEVICE S quotient(S x, S y) {
    if constexpr (is_integer<T>) {
      if (y == 0 || y == -1) return S(u64(x) * u64(y));
    }
    return x / y;
  }

  static WL_DEVICE S raised(S base, S exponent) {
    if constexpr (is_integer<T>) {
      if (exponent < 0 && base != 1 && base != -1) return 0;
      u64 result = 1, square = base;
      for (u64 bits = exponent; bits > 0; bits /= 2, square *= square)
        result *= bits % 2 ? square : 1;
      return result;
    } else {
      // The logarithm's rounding is magnified, so it is taken in f64.
      const bool is_even = magnitude(exponent) >= S(0x1p60);
      if (is_even) base = magnitude(base);
      return base == 1 ? 1 : S(power<f64>(base, exponent));
    }
  }
};

template <class T>
struct Compare : PointwiseFunction<3> {
  enum class Relation : u32 {
    equal,
    not_equal,
    less,
    less_or_equal,
    greater,
    greater_or_equal
  } relation;

  WL_DEVICE void operator()(const Strip<3>& strip) const {
    const auto a = strip.read<T>(1), b = strip.read<T>(2);
    strip.write<u8>(0, [&](int i) {
      const auto x = widen(a[i]), y = widen(b[i]);
      // A bit for each relation that holds.
      const u32 holding = x == y ? 0b101001 : x < y ? 0b001110 : x > y ? 0b110010 : 0b000010;
      return u8(holding >> u32(relation) & 1);
    });
  }
};

template <class T>
struct Select : PointwiseFunction<4> {
  u32 unused;

  WL_DEVICE void operator()(const Strip<4>& strip) const {
    const auto a = strip.read<T>(1), b = strip.read<T>(2);
    const auto conditions = strip.read<u8>(3);
    strip.write<T>(0, [&](int i) { return conditions[i] != 0 ? a[i] : b[i]; });
  }
};

}  // namespace wl
