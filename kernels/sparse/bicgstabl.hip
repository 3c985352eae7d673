// BiCGStab(l), as in solver/bicgstabl.rs.
#include "bicgstab.h"

namespace wl::sparse {

using namespace bicgstab;

template <class Config, class T = typename Config::Element>
struct BiCgStabL : Stepper<T, BiCgStabL<Config>> {
  enum Code : u32 { begin, rho, directions, find_alpha, move, minimise, advance, direction };
  static constexpr int X = Z, highest_order = 8;

  struct Own : Scalars {
    u64 stage;
  };

  static WL_DEVICE int r(int j) { return j == 0 ? int(R) : j == 1 ? int(Q) : X + 2 * j - 3; }
  static WL_DEVICE int u(int j) { return j == 0 ? int(P) : j == 1 ? int(V) : X + 2 * j - 2; }
  static WL_DEVICE int gram(int a, int b) { return a * (a + 1) / 2 - 1 + b; }

  static WL_DEVICE int pass(const Step<T>& v) {
    const Own& own = v.template scalars<Own>();
    const T alpha = rounded<T>(own.alpha), beta = rounded<T>(own.beta);
    const int stage = int(own.stage), order = int(v.depth);
    T* x = v[v.is_preconditioned() ? X : int(D)];
    switch (v.code) {
      case begin:
        return v.each([&](i64 i) { x[i] = T{}; });
      case rho:
      case find_alpha:
        return project(v, v[Shadow], v[v.code == rho ? r(stage) : u(stage + 1)]);
      case directions:
        return v.each([&](i64 i) {
          for (int j = 0; j <= stage; ++j) v[u(j)][i] = fma(-beta, v[u(j)][i], v[r(j)][i]);
        });
      case move:
        return v.template sum<1>([&](i64 i, c64* sums) {
          const T moved = fma(alpha, v[P][i], x[i]), residual = fma(-alpha, v[V][i], v[R][i]);
          for (int j = 1; j <= stage; ++j) v[r(j)][i] = fma(-alpha, v[u(j + 1)][i], v[r(j)][i]);
          add_dot(*sums, residual, residual);
          x[i] = moved;
          v[R][i] = residual;
        });
      case minimise:
        for (int a = 1; a <= order; ++a) {
          v.template sum_some<highest_order + 1>(gram(a, 0), a + 1, [&](i64 i, c64* sums) {
#pragma unroll
            for (int b = 0; b <= highest_order; ++b) {
              if (b <= a) add_dot(sums[b], v[r(a)][i], v[r(b)][i]);
            }
          });
        }
        return gram(order + 1, 0);
      case advance:
        return v.template sum<2>([&](i64 i, c64* sums) {
          T moved = x[i], residual = v[R][i], p = v[P][i];
          for (int j = 1; j <= order; ++j) {
            const T gamma = rounded<T>(v.table[j]);
            moved = fma(gamma, v[r(j - 1)][i], moved);
            residual = fma(-gamma, v[r(j)][i], residual);
            p = fma(-gamma, v[u(j)][i], p);
          }
          add_dot(sums[0], v[Shadow][i], residual);
          add_dot(sums[1], residual, residual);
          x[i] = moved, v[R][i] = residual, v[P][i] = p;
        });
      default:
        return v.each([&](i64 i) { v[P][i] = fma(beta, v[P][i], v[R][i]); });
    }
  }

  static WL_DEVICE void rule(const Step<T>& v, State& state) {
    Own& own = v.template scalars<Own>();
    const c64* sums = v.sums;
    const c64 dot = sums[0];
    if (v.code == move) {
      if (square_root(dot.re) <= state.target) return state.end_iteration(square_root(dot.re));
      ++own.stage;
    } else if (v.code == rho) {
      own.omega = {1, 0};
      own.take_rho(state, dot, sums[1].re);
    } else if (v.code == find_alpha) {
      own.find_alpha(state, dot, sums[1].re);
    } else if (v.code == advance) {
      state.end_iteration(square_root(sums[1].re));
      own.take_rho(state, dot, sums[1].re);
    } else if (state.accepts(sums[gram(1, 1)].re, 0)) {
      eliminate(v.sums, int(v.depth), state.epsilon, v.table);
      own.omega = v.table[v.depth], own.stage = 0;
    }
  }

 private:
  // Solves the normal equations in place. Each pivot gives way to its inverse, or to zero.
  static WL_DEVICE void eliminate(c64* sums, int order, f64 epsilon, c64* gamma) {
    const auto at = [&](int a, int b) -> c64& { return sums[gram(a, b)]; };
    for (int a = 1; a <= order; ++a) {
      const f64 squares = at(a, a).re;
      for (int c = 1; c < a; ++c) {
        const c64 factor = times(at(c, c).re, at(a, c));
        at(a, 0) = at(a, 0) - factor * at(c, 0);
        for (int b = c + 1; b <= a; ++b)
          at(a, b) = at(a, b) - factor * conjugate_if(true, at(b, c));
      }
      at(a, a).re = at(a, a).re > epsilon * squares ? 1 / at(a, a).re : 0;
    }
    for (int a = order; a > 0; --a) {
      c64 rest = at(a, 0);
      for (int c = a + 1; c <= order; ++c) rest = rest - conjugate_if(true, at(c, a)) * gamma[c];
      gamma[a] = times(at(a, a).re, rest);
    }
  }
};

}  // namespace wl::sparse
