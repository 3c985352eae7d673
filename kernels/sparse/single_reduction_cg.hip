// Conjugate gradients with one pass of sums, as in solver/single_reduction_cg.rs.
#include "step.h"

namespace wl::sparse {

template <class Config, class T = typename Config::Element>
struct SingleReductionCg : Stepper<T, SingleReductionCg<Config>> {
  enum Code : u32 { begin, advance, measure };
  enum { P = Q + 1, S, Z };

  struct Scalars {
    f64 rho, alpha, beta;
  };

  struct Three {
    T r, z, q;
  };

  static WL_DEVICE int pass(const Step<T>& v) {
    const Scalars own = v.template scalars<Scalars>();
    const T alpha = rounded<T>({own.alpha, 0}), beta = rounded<T>({own.beta, 0});
    const T* preconditioned = v[v.is_preconditioned() ? int(Z) : int(R)];
    switch (v.code) {
      case begin:
        return v.each([&](i64 i) {
          v[P][i] = v[S][i] = T{};
          if (v.diagonal) v[Z][i] = v.diagonal[i] * v[R][i];
        });
      case advance:
        return v.each([&](i64 i) {
          const T p = fma(beta, v[P][i], preconditioned[i]), s = fma(beta, v[S][i], v[Q][i]);
          const T d = fma(alpha, p, v[D][i]), r = fma(-alpha, s, v[R][i]);
          if (v.diagonal) v[Z][i] = v.diagonal[i] * r;
          v[P][i] = p;
          v[S][i] = s;
          v[D][i] = d;
          v[R][i] = r;
        });
      default:
        return v.template sum_fetched<3, Order::down>(
            [&](i64 i) { return Three{v[R][i], preconditioned[i], v[Q][i]}; },
            [&](i64, Three fetched, c64* sums) {
              add_dot(sums[0], fetched.r, fetched.r);
              add_dot(sums[1], fetched.r, fetched.z);
              add_dot(sums[2], fetched.z, fetched.q);
            });
    }
  }

  static WL_DEVICE void rule(const Step<T>& v, State& state) {
    Scalars& own = v.template scalars<Scalars>();
    const f64 rho = v.sums[1].re;
    f64 curvature = v.sums[2].re;
    if (own.alpha != 0) {
      state.end_iteration(square_root(v.sums[0].re));
      own.beta = rho / own.rho;
      curvature -= own.beta * rho / own.alpha;
    }
    if (state.halt != Halt::no) return;
    if (state.accepts(magnitude(curvature), 0) && state.accepts(magnitude(rho), 0)) {
      own.rho = rho;
      own.alpha = rho / curvature;
    }
  }
};

}  // namespace wl::sparse
