// What the variants of BiCGStab share with it.
#pragma once
#include "step.h"

namespace wl::sparse::bicgstab {

enum { P = Q + 1, V, Shadow, Y, Z };

struct Scalars {
  c64 rho, alpha, omega, beta;

  // `squares` are those of the vector whose product with the shadow is `dot`.
  WL_DEVICE void find_alpha(State& state, c64 dot, f64 squares) {
    const f64 least = state.iterations == 0 ? state.epsilon : state.epsilon * state.epsilon;
    if (state.accepts(modulus(dot), least * square_root(squares))) alpha = divide(rho, dot);
  }

  WL_DEVICE void take_rho(State& state, c64 dot, f64 squares) {
    if (state.halt != Halt::no || !state.accepts(modulus(omega), 0)) return;
    if (!state.accepts(modulus(dot), state.epsilon * state.epsilon * square_root(squares))) return;
    beta = divide(dot, rho) * divide(alpha, omega);
    rho = dot;
  }
};

// Sums onto · vector, and the vector's squares.
template <class T>
WL_DEVICE int project(const Step<T>& v, const T* onto, const T* vector) {
  return v.template sum<2>([&](i64 i, c64* sums) {
    add_dot(sums[0], onto[i], vector[i]);
    add_dot(sums[1], vector[i], vector[i]);
  });
}

}  // namespace wl::sparse::bicgstab
