// Conjugate gradients, as in solver/cg.rs.
#include "step.h"

namespace wl::sparse {

template <class Config, class T = typename Config::Element>
struct Cg : Stepper<T, Cg<Config>> {
  enum Code : u32 { rho, flexible_rho, direction, curvature, advance };
  enum { P = Q + 1, Z };

  struct Scalars {
    f64 rho, alpha, beta;
  };

  struct Three {
    T first, second, third;
  };

  static WL_DEVICE int pass(const Step<T>& v) {
    const Scalars s = v.template scalars<Scalars>();
    const T alpha = rounded<T>({s.alpha, 0}), beta = rounded<T>({s.beta, 0});
    const auto fused = [&](i64 i, T r) { return v.diagonal ? v.diagonal[i] * r : r; };
    const T* z = v[v.preconditioning == Preconditioning::general ? int(Z) : int(R)];
    switch (v.code) {
      case rho:
        return v.template sum<1>(
            [&](i64 i, c64* sums) { add_dot(*sums, v[R][i], fused(i, z[i])); });
      case flexible_rho:
        return v.template sum<2>([&](i64 i, c64* sums) {
          add_dot(sums[0], v[R][i], z[i]);
          add_dot(sums[1], v[Q][i], z[i]);
        });
      case direction:
        if (s.alpha == 0) return v.each([&](i64 i) { v[P][i] = fused(i, z[i]); });
        return v.template sum_fetched<0, Order::down>(
            [&](i64 i) { return Three{v[D][i], v[P][i], fused(i, z[i])}; },
            [&](i64 i, Three fetched, c64*) {
              const auto [d, p, preconditioned] = fetched;
              v[D][i] = fma(alpha, p, d);
              v[P][i] = fma(beta, p, preconditioned);
            });
      case curvature:
        return v.template sum_fetched<1, Order::down>(
            [&](i64 i) { return Three{v[P][i], v[Q][i], {}}; },
            [&](i64, Three fetched, c64* sums) { add_dot(*sums, fetched.first, fetched.second); });
      default:
        return v.template sum_fetched<2>(
            [&](i64 i) { return Three{v[R][i], v[Q][i], v.diagonal ? v.diagonal[i] : T{}}; },
            [&](i64 i, Three fetched, c64* sums) {
              const auto [last, q, diagonal] = fetched;
              const T r = fma(-alpha, q, last);
              add_dot(sums[0], r, r);
              add_dot(sums[1], r, v.diagonal ? diagonal * r : r);
              v[R][i] = r;
            });
    }
  }

  static WL_DEVICE void rule(const Step<T>& v, State& state) {
    Scalars& s = v.template scalars<Scalars>();
    const auto set_rho = [&](f64 next, f64 change) {
      s.beta = s.alpha == 0 ? 0 : change / s.rho;
      s.rho = next;
    };
    const f64 sum = v.sums[0].re;
    if (v.code == rho) {
      set_rho(sum, sum);
    } else if (v.code == flexible_rho) {
      set_rho(sum, -s.alpha * v.sums[1].re);
    } else if (v.code == curvature) {
      const bool is_sound = state.accepts(magnitude(sum), 0) && state.accepts(magnitude(s.rho), 0);
      s.alpha = is_sound ? s.rho / sum : 0;
    } else {
      state.end_iteration(square_root(sum));
      if (v.preconditioning != Preconditioning::general) set_rho(v.sums[1].re, v.sums[1].re);
    }
  }
};

}  // namespace wl::sparse
