// The steps between two runs of a method, as in solver/restart.rs.
#include "step.h"

namespace wl::sparse {

template <class Config, class T = typename Config::Element>
struct Restart : Stepper<T, Restart<Config>> {
  enum Code : u32 { measure, begin, combine };

  static WL_DEVICE int pass(const Step<T>& v) {
    switch (v.code) {
      case measure:
        return v.template sum<3>([&](i64 i, c64* sums) {
          const T b = v.b[i], r = b - v[Q][i], x = v.x ? v.x[i] : v[D][i];
          const c64 scaled_r = times(v.factors[0], widened(r));
          const c64 scaled_b = times(v.factors[1], widened(b));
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
      default:
        return v.each([&](i64 i) { v[D][i] = v.x[i] + times(v.factors[0], v[D][i]); });
    }
  }

  static WL_DEVICE void rule(const Step<T>&, State&) {}
};

}  // namespace wl::sparse
