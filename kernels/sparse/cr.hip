// Conjugate residuals, as in solver/cr.rs.
#include "step.h"

namespace wl::sparse {

template <class Config, class T = typename Config::Element>
struct Cr : Stepper<T, Cr<Config>> {
  enum Code : u32 { rho, direction, find_alpha, advance };
  enum { P = Q + 1, W, Z, M };

  struct Scalars {
    f64 rho, alpha, beta;
  };

  static WL_DEVICE int pass(const Step<T>& v) {
    const Scalars s = v.template scalars<Scalars>();
    const T alpha = rounded<T>({s.alpha, 0}), beta = rounded<T>({s.beta, 0});
    const T* z = v[v.is_preconditioned() ? int(Z) : int(R)];
    const T* m = v[v.is_preconditioned() ? int(M) : int(Q)];
    switch (v.code) {
      case rho:
        return v.template sum<1>([&](i64 i, c64* sums) { add_dot(*sums, z[i], v[W][i]); });
      case direction:
        return v.each([&](i64 i) {
          const T p = s.beta == 0 ? T{} : v[P][i], q = s.beta == 0 ? T{} : v[Q][i], w = v[W][i];
          v[P][i] = fma(beta, p, z[i]);
          v[Q][i] = fma(beta, q, w);
        });
      case find_alpha:
        return v.template sum<1>([&](i64 i, c64* sums) { add_dot(*sums, v[Q][i], m[i]); });
      default:
        return v.template sum<1>([&](i64 i, c64* sums) {
          const T d = fma(alpha, v[P][i], v[D][i]), r = fma(-alpha, v[Q][i], v[R][i]);
          if (v.is_preconditioned()) v[Z][i] = fma(-alpha, m[i], z[i]);
          add_dot(*sums, r, r);
          v[D][i] = d;
          v[R][i] = r;
        });
    }
  }

  static WL_DEVICE void rule(const Step<T>& v, State& state) {
    Scalars& s = v.template scalars<Scalars>();
    const f64 sum = v.sums[0].re;
    if (v.code == advance) return state.end_iteration(square_root(sum));
    if (!state.accepts(magnitude(sum), 0)) return;
    if (v.code == rho) {
      s.beta = state.iterations == 0 ? 0 : sum / s.rho;
      s.rho = sum;
    } else {
      s.alpha = s.rho / sum;
    }
  }
};

}  // namespace wl::sparse
