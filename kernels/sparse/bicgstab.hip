// BiCGStab, as in solver/bicgstab.rs.
#include "bicgstab.h"

namespace wl::sparse {

using namespace bicgstab;

template <class Config, class T = typename Config::Element>
struct BiCgStab : Stepper<T, BiCgStab<Config>> {
  enum Code : u32 { begin, find_alpha, half_step, find_omega, advance, direction };

  static WL_DEVICE int pass(const Step<T>& v) {
    const Scalars& s = v.template scalars<Scalars>();
    const T alpha = rounded<T>(s.alpha), omega = rounded<T>(s.omega), beta = rounded<T>(s.beta);
    switch (v.code) {
      case begin:
        return v.template sum<1>([&, noise = v.state->noise](i64 i, c64* sums) {
          const f64 draw = f64(u32(i + 1) * 0x9e3779b1u) / 0x1p32 - 0.5;
          const T r = v[R][i], shadow = r + rounded<T>({noise * draw, 0});
          add_dot(*sums, shadow, r);
          v[Shadow][i] = shadow;
          v[P][i] = r;
        });
      case find_alpha:
        return project(v, v[Shadow], v[V]);
      case half_step:
        return v.each([&](i64 i) { v[R][i] = fma(-alpha, v[V][i], v[R][i]); });
      case find_omega:
        return project(v, v[R], v[Q]);
      case advance: {
        const T* y = v[v.is_preconditioned() ? int(Y) : int(P)];
        const T* z = v[v.is_preconditioned() ? int(Z) : int(R)];
        return v.template sum<2>([&](i64 i, c64* sums) {
          const T d = fma(omega, z[i], fma(alpha, y[i], v[D][i]));
          const T r = fma(-omega, v[Q][i], v[R][i]);
          add_dot(sums[0], v[Shadow][i], r);
          add_dot(sums[1], r, r);
          v[D][i] = d;
          v[R][i] = r;
        });
      }
      default:
        return v.each([&](i64 i) { v[P][i] = fma(beta, fma(-omega, v[V][i], v[P][i]), v[R][i]); });
    }
  }

  static WL_DEVICE void rule(const Step<T>& v, State& state) {
    Scalars& s = v.template scalars<Scalars>();
    const c64 dot = v.sums[0];
    const f64 squares = v.sums[1].re;
    if (v.code == begin) {
      s.rho = dot;
    } else if (v.code == find_alpha) {
      s.find_alpha(state, dot, squares);
    } else if (v.code == find_omega) {
      s.omega = squares == 0 ? c64{} : c64{dot.re / squares, -dot.im / squares};
    } else {
      state.end_iteration(square_root(squares));
      s.take_rho(state, dot, squares);
    }
  }
};

}  // namespace wl::sparse
