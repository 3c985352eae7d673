// MINRES, as in solver/minres.rs.
#include "step.h"

namespace wl::sparse {

template <class Config, class T = typename Config::Element>
struct Minres : Stepper<T, Minres<Config>> {
  enum Code : u32 { begin, update, find_alpha, lanczos, find_beta };
  enum { OldR = Q + 1, V, W, OldW, Z };

  struct Scalars {
    f64 alpha, beta, beta_ratio, cosine, sine, delta, delta_bar, epsilon, old_epsilon;
    f64 inverse_gamma, phi, phi_bar, residual_ratio;
  };

  static WL_DEVICE int pass(const Step<T>& v) {
    const Scalars& s = v.template scalars<Scalars>();
    const auto real = [](f64 value) { return rounded<T>({value, 0}); };
    const T* z = v[v.is_preconditioned() ? int(Z) : int(R)];
    switch (v.code) {
      case begin:
        return v.template sum<1>([&](i64 i, c64* sums) {
          add_dot(*sums, v[R][i], z[i]);
          v[OldR][i] = v[V][i] = v[W][i] = v[OldW][i] = T{};
        });
      case update: {
        const T epsilon = real(s.old_epsilon), delta = real(s.delta), phi = real(s.phi);
        const T inverse_gamma = real(s.inverse_gamma), inverse_beta = real(1 / s.beta);
        const bool moves = s.phi != 0;
        return v.each([&](i64 i) {
          const T last = v[W][i], d = v[D][i], next = inverse_beta * z[i];
          const T w = inverse_gamma * (v[V][i] - epsilon * v[OldW][i] - delta * last);
          if (moves) v[D][i] = fma(phi, w, d);
          v[OldW][i] = last;
          v[W][i] = w;
          v[V][i] = next;
        });
      }
      case find_alpha:
        return v.template sum<1>([&, ratio = real(s.beta_ratio)](i64 i, c64* sums) {
          const T q = fma(-ratio, v[OldR][i], v[Q][i]);
          add_dot(*sums, v[V][i], q);
          v[Q][i] = q;
        });
      case lanczos:
        return v.template sum<1>([&, ratio = real(s.alpha / s.beta)](i64 i, c64* sums) {
          const T last = v[R][i], r = fma(-ratio, last, v[Q][i]);
          add_dot(*sums, r, r);
          v[OldR][i] = last;
          v[R][i] = r;
        });
      default:
        return v.template sum<1>([&](i64 i, c64* sums) { add_dot(*sums, v[R][i], z[i]); });
    }
  }

  static WL_DEVICE void rule(const Step<T>& v, State& state) {
    Scalars& s = v.template scalars<Scalars>();
    const f64 sum = v.sums[0].re;
    if ((v.code == begin || v.code == find_beta) && sum < 0) {
      state.halt = Halt::indefinite_preconditioner;
    } else if (v.code == begin) {
      if (!state.accepts(sum, 0)) return;
      s.beta = s.phi_bar = square_root(sum);
      s.residual_ratio = state.first_residual / s.beta;
      s.cosine = -1;
    } else if (v.code == find_alpha) {
      s.alpha = sum;
      s.phi = 0;
    } else if (v.code == find_beta || !v.is_preconditioned()) {
      if (sum == 0 || state.accepts(sum, 0)) rotate(s, state, square_root(sum));
    }
  }

 private:
  static WL_DEVICE void rotate(Scalars& s, State& state, f64 beta) {
    const f64 gamma_bar = s.sine * s.delta_bar - s.cosine * s.alpha;
    const f64 gamma = hypotenuse(gamma_bar, beta);
    s.delta = s.cosine * s.delta_bar + s.sine * s.alpha;
    if (!state.accepts(gamma, state.epsilon * magnitude(s.delta))) return;
    s.old_epsilon = s.epsilon;
    s.epsilon = s.sine * beta;
    s.delta_bar = -s.cosine * beta;
    s.beta_ratio = beta / s.beta;
    s.beta = beta;
    s.inverse_gamma = 1 / gamma;
    s.cosine = gamma_bar / gamma;
    s.sine = beta / gamma;
    s.phi = s.cosine * s.phi_bar;
    s.phi_bar *= s.sine;
    state.end_iteration(s.phi_bar * s.residual_ratio);
  }
};

}  // namespace wl::sparse
