// QMRCGStab, as in solver/qmrcgstab.rs.
#include "bicgstab.h"

namespace wl::sparse {

using namespace bicgstab;

template <class Config, class T = typename Config::Element>
struct QmrCgStab : Stepper<T, QmrCgStab<Config>> {
  enum Code : u32 { begin, half_step, full_step, smooth, advance };
  enum { X = Z + 1, S };

  struct Own : Scalars {
    f64 tau_squared, weight;
  };

  static WL_DEVICE int pass(const Step<T>& v) {
    const Own& s = v.template scalars<Own>();
    const T weight = rounded<T>({s.weight, 0});
    const auto smoothed = [&](i64 i) {
      const T d = v[D][i], residual = fma(weight, v[R][i] - v[S][i], v[S][i]);
      v[D][i] = fma(weight, v[X][i] - d, d);
      return v[S][i] = residual;
    };
    const auto move = [&](T length, const T* direction, const T* image) {
      return v.template sum<1>([&](i64 i, c64* sums) {
        const T x = fma(length, direction[i], v[X][i]), r = fma(-length, image[i], v[R][i]);
        add_dot(*sums, r, r);
        v[X][i] = x;
        v[R][i] = r;
      });
    };
    switch (v.code) {
      case begin:
        return v.template sum<1>([&](i64 i, c64* sums) {
          const T r = v[S][i] = v[R][i];
          add_dot(*sums, r, r);
          v[X][i] = T{};
        });
      case half_step:
        return move(rounded<T>(s.alpha), v[v.is_preconditioned() ? Y : P], v[V]);
      case full_step:
        return move(rounded<T>(s.omega), v[v.is_preconditioned() ? int(Z) : int(R)], v[Q]);
      case smooth:
        return v.each(smoothed);
      default:
        return v.template sum<3>([&](i64 i, c64* sums) {
          add_dot(sums[0], v[Shadow][i], v[R][i]);
          add_dot(sums[1], v[R][i], v[R][i]);
          const T residual = smoothed(i);
          add_dot(sums[2], residual, residual);
        });
    }
  }

  static WL_DEVICE void rule(const Step<T>& v, State& state) {
    Own& s = v.template scalars<Own>();
    const f64 squares = v.sums[0].re;
    if (v.code == begin) {
      s.tau_squared = squares;
    } else if (v.code == advance) {
      state.end_iteration(square_root(v.sums[2].re));
      s.take_rho(state, v.sums[0], v.sums[1].re);
    } else {
      s.weight = squares == 0 ? 1 : s.tau_squared / (s.tau_squared + squares);
      s.tau_squared = s.weight * squares;
    }
  }
};

}  // namespace wl::sparse
