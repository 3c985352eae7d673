// The elementary functions. The result is the first operand.
#include "rows.h"
#include "trigonometry.h"

namespace wl {

template <class T, class S = Wide<T>>
struct Unary : PointwiseFunction<2> {
  // Mirrors `Unary` in unary.rs.
  enum class Kind : u32 {
    negate,
    abs,
    sign,
    reciprocal,
    sqrt,
    reciprocal_sqrt,
    exp,
    log,
    sin,
    cos,
    tanh,
    erf,
    floor,
    ceil,
    round
  } kind;

  WL_DEVICE void operator()(const Strip<2>& strip) const {
    const auto loaded = strip.read<T>(1);
    Pack<S, strip_width> values;
#pragma unroll
    for (int i = 0; i < strip_width; ++i) values.at[i] = widen(loaded[i]);
    const auto apply = [&](auto function) {
#pragma unroll
      for (S& x : values.at) x = function(x);
    };
    switch (kind) {
      case Kind::negate:
        apply([](S x) { return -x; });
        break;
      case Kind::abs:
        apply([](S x) { return x == 0 ? 0 : magnitude(x); });
        break;
      case Kind::sign:
        apply([](S x) { return x < 0 ? -1 : x > 0 ? 1 : x; });
        break;
      case Kind::reciprocal:
        apply([](S x) { return 1 / x; });
        break;
      case Kind::sqrt:
        apply([](S x) { return square_root(x); });
        break;
      case Kind::reciprocal_sqrt:
        apply([](S x) { return 1 / square_root(x); });
        break;
      case Kind::exp:
        apply([](S x) { return exponential(x); });
        break;
      case Kind::floor:
        apply([](S x) { return whole_below(x); });
        break;
      case Kind::ceil:
        apply([](S x) { return whole_above(x); });
        break;
      case Kind::round:
        apply([](S x) { return nearest_whole(x); });
        break;
      default:
        map_in_turn(values, values, [&](S x, S) { return long_function(x); });
    }
    strip.write<T>(0, [&](int i) { return narrow<T>(values.at[i]); });
  }

  WL_DEVICE S long_function(S x) const {
    if (kind == Kind::log) return logarithm(x);
    if (kind == Kind::tanh) return hyperbolic_tangent(x);
    if (kind == Kind::erf) return error_function(x);
    return kind == Kind::sin ? sine(x) : cosine(x);
  }
};

}  // namespace wl
