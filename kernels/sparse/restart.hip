// The steps before and between the runs of a method, as in solver/restart.rs.
#include "step.h"

namespace wl::sparse {

template <class Config, class T = typename Config::Element>
struct Restart : Stepper<T, Restart<Config>> {
  enum Code : u32 { measure, begin, combine, probe, census, weigh, settle };

  static WL_DEVICE f64 noise(i64 index, u32 seed) {
    u32 bits = u32(index) + (seed + 1) * 0x9e3779b1u;
    for (int turn = 0; turn < 2; ++turn) bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    const f64 draw = f64(bits) / 0x1p32;
    return draw < 0.5 ? draw - 1 : draw;
  }

  static WL_DEVICE int pass(const Step<T>& v) {
    const auto weight = [&](i64 i) { return v.diagonal ? f64(real_part(v.diagonal[i])) : 1.0; };
    switch (v.code) {
      case measure:
        return v.template sum<3>([&](i64 i, c64* sums) {
          const T b = v.b[i], r = b - v[Q][i], x = v.x ? v.x[i] : v[D][i];
          const c64 scaled_r = times(v.factors[0], times(weight(i), widened(r)));
          const c64 scaled_b = times(v.factors[1], times(weight(i), widened(b)));
          add_dot(sums[0], scaled_r, scaled_r);
          add_dot(sums[1], scaled_b, scaled_b);
          sums[2].re += !has_finite_parts(x);
          v[R][i] = r;
        });
      case begin:
        return v.each([&](i64 i) {
          v[R][i] = times(v.factors[0], v[R][i]);
          v[D][i] = T{};
        });
      case combine:
        return v.each([&](i64 i) { v[D][i] = v.x[i] + times(v.factors[0], v[D][i]); });
      case probe:
        return v.each([&](i64 i) {
          v[D][i] = rounded<T>({noise(i, u32(v.factors[0])), 0});
          if (v.factors[0] == 0) v[R][i] = T{};
        });
      case census:
        return v.template sum<2>([&](i64 i, c64* sums) {
          const c64 q = widened(v[Q][i]);
          const f64 last = real_part(v[R][i]), next = magnitude(q.re) + magnitude(q.im);
          const f64 size = real_part(v[R][i] = rounded<T>({next > last ? next : last, 0}));
          const f64 share = size / v.factors[1];
          if (0 < size && size < v.factors[0]) sums[0].re += 1, sums[1].re += share * share;
        });
      case weigh:
        return v.each([&](i64 i) {
          if (real_part(v[R][i]) >= v.factors[0]) v[D][i] = rounded<T>({v.factors[1], 0});
        });
      default:
        return v.each([&](i64 i) {
          const bool is_small = weight(i) * modulus(widened(v[R][i])) <= v.factors[0];
          if (weight(i) < 1 && is_small) v[Q][i] = v.b[i];
        });
    }
  }

  static WL_DEVICE void rule(const Step<T>&, State&) {}
};

}  // namespace wl::sparse
