// BiCGStab(2), as in solver/bicgstab2.rs.
#include "bicgstab.h"

namespace wl::sparse {

using namespace bicgstab;

template <class Config, class T = typename Config::Element>
struct BiCgStab2 : Stepper<T, BiCgStab2<Config>> {
  enum Code : u32 {
    begin,
    first,
    rho,
    directions,
    find_alpha,
    second,
    minimise,
    advance,
    direction
  };
  enum { X = Z, S, W };

  struct Own : Scalars {
    c64 gamma;
  };

  static WL_DEVICE int pass(const Step<T>& v) {
    const Own& own = v.template scalars<Own>();
    const T alpha = rounded<T>(own.alpha), beta = rounded<T>(own.beta);
    const T omega = rounded<T>(own.omega), gamma = rounded<T>(own.gamma);
    T* x = v[v.is_preconditioned() ? int(X) : int(D)];
    switch (v.code) {
      case begin:
        return v.each([&](i64 i) { x[i] = T{}; });
      case first:
      case second:
        return v.template sum<1>([&](i64 i, c64* sums) {
          const T moved = fma(alpha, v[P][i], x[i]), r = fma(-alpha, v[V][i], v[R][i]);
          if (v.code == second) v[S][i] = fma(-alpha, v[W][i], v[S][i]);
          add_dot(*sums, r, r);
          x[i] = moved;
          v[R][i] = r;
        });
      case rho:
      case find_alpha:
        return project(v, v[Shadow], v[v.code == rho ? S : W]);
      case directions:
        return v.each([&](i64 i) {
          const T p = fma(-beta, v[P][i], v[R][i]);
          v[V][i] = fma(-beta, v[V][i], v[S][i]);
          v[P][i] = p;
        });
      case minimise:
        return v.template sum<5>([&](i64 i, c64* sums) {
          const T r = v[R][i], s = v[S][i], q = v[Q][i];
          add_dot(sums[0], s, s);
          add_dot(sums[1], s, q);
          add_dot(sums[2], q, q);
          add_dot(sums[3], s, r);
          add_dot(sums[4], q, r);
        });
      case advance:
        return v.template sum<2>([&](i64 i, c64* sums) {
          const T moved = fma(omega, v[S][i], fma(gamma, v[R][i], x[i]));
          const T r = fma(-omega, v[Q][i], fma(-gamma, v[S][i], v[R][i]));
          add_dot(sums[0], v[Shadow][i], r);
          add_dot(sums[1], r, r);
          v[P][i] = fma(-omega, v[W][i], fma(-gamma, v[V][i], v[P][i]));
          x[i] = moved;
          v[R][i] = r;
        });
      default:
        return v.each([&](i64 i) { v[P][i] = fma(beta, v[P][i], v[R][i]); });
    }
  }

  static WL_DEVICE void rule(const Step<T>& v, State& state) {
    Own& own = v.template scalars<Own>();
    const c64* sums = v.sums;
    const c64 dot = sums[0];
    if (v.code == first || v.code == second) {
      if (square_root(dot.re) <= state.target) state.end_iteration(square_root(dot.re));
    } else if (v.code == rho) {
      own.omega = {1, 0};
      own.take_rho(state, dot, sums[1].re);
    } else if (v.code == find_alpha) {
      own.find_alpha(state, dot, sums[1].re);
    } else if (v.code == advance) {
      state.end_iteration(square_root(sums[1].re));
      own.take_rho(state, dot, sums[1].re);
    } else if (state.accepts(dot.re, 0)) {
      const auto over = [](c64 value, f64 by) { return c64{value.re / by, value.im / by}; };
      const c64 along = over(sums[1], dot.re), back = conjugate_if(true, along);
      const f64 rest = sums[2].re - (back * sums[1]).re;
      own.omega = rest > state.epsilon * sums[2].re ? over(sums[4] - back * sums[3], rest) : c64{};
      own.gamma = over(sums[3], dot.re) - along * own.omega;
    }
  }
};

}  // namespace wl::sparse
