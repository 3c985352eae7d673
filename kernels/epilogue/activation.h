// Functions applied to each element. Which one is a run-time choice.
#pragma once
#include "elementary.h"
#include "rough.h"

namespace wl {

enum class Curve : u32 { straight, logistic, tanh, soft_relu, power, elu, gated, gelu };

// The functions made of straight lines are all one: a negative x is multiplied by alpha, and the
// result is kept between beta and gamma. The gated ones are x logistic(alpha x + beta x³).
template <class S>
struct Activation {
  alignas(8) S alpha;
  alignas(8) S beta;
  alignas(8) S gamma;
  alignas(8) Curve curve;

  WL_DEVICE S operator()(S x) const { return curve == Curve::straight ? straight(x) : curved(x); }

  template <int N>
  WL_DEVICE Pack<S, N> operator()(Pack<S, N> pack) const {
    if (curve == Curve::straight) {
#pragma unroll
      for (S& x : pack.at) x = straight(x);
      return pack;
    }
    // The curves are long, so one copy serves the elements as they rotate past.
#pragma unroll 1
    for (int turn = 0; turn < N; ++turn) {
      const S value = curved(pack.at[0]);
#pragma unroll
      for (int i = 1; i < N; ++i) pack.at[i - 1] = pack.at[i];
      pack.at[N - 1] = value;
    }
    return pack;
  }

  WL_DEVICE S bent(S x) const { return x < 0 ? alpha * x : x; }
  WL_DEVICE S straight(S x) const { return smaller(larger(bent(x), beta), gamma); }

  WL_DEVICE S straight_slope(S x) const {
    const S slope = x > 0 ? 1 : alpha, y = slope * x;
    const bool is_flat = (y <= beta && is_finite(beta)) || (y >= gamma && is_finite(gamma));
    return x != x ? x : is_flat ? 0 : slope;
  }

  WL_DEVICE S gated(S x) const {
    const S near = bounded(x);
    return larger<S>(x, -far) * logistic(near * fma(beta * near, near, alpha));
  }

  // A third of the work, and close enough for a result of 16 bits. NaN passes through the gate.
  WL_DEVICE f32 roughly_gated(f32 x) const {
    constexpr f32 to_binary = -1.44269504f;
    const f32 slope = fma(to_binary * beta, rough::least(x * x, far * far), to_binary * alpha);
    return rough::greatest(x, -far) * rough::reciprocal(1 + rough::binary_exponential(x * slope));
  }

  WL_DEVICE i32 curved(i32 x) const { return x; }

  template <class Real>
  WL_DEVICE Real curved(Real x) const {
    if (curve == Curve::gated) return gated(x);
    if (curve == Curve::gelu) return larger<Real>(x, -far) * normal_integral(x);
    switch (curve) {
      case Curve::logistic:
        return logistic(x);
      case Curve::tanh: {
        const Real fall = exponential_minus_one(-2 * magnitude(alpha * x));
        return (alpha * x < 0 ? beta : -beta) * fall / (fall + 2);
      }
      case Curve::soft_relu:
        return larger<Real>(x, 0) + logarithm_of_one_plus(exponential(-magnitude(x)));
      case Curve::power:
        return power(fma(beta, x, alpha), gamma);
      default:
        return x < 0 ? alpha * exponential_minus_one(x) : x;
    }
  }

  WL_DEVICE S curved_slope(S x) const {
    if (x != x) return x;
    const S near = bounded(x);
    switch (curve) {
      case Curve::gated: {
        const S cubic = beta * near * near, inner = near * (alpha + cubic);
        return logistic(inner) * (1 + near * (alpha + 3 * cubic) * logistic(-inner));
      }
      case Curve::gelu:
        return normal_integral(x) + S(0.3989422804014327) * near * bell(x);
      case Curve::logistic:
        return logistic(x) * logistic(-x);
      case Curve::tanh:
        return 4 * alpha * beta * logistic(2 * alpha * x) * logistic(-2 * alpha * x);
      case Curve::soft_relu:
        return logistic(x);
      case Curve::power:
        return gamma == 0 ? 0 : beta * gamma * power(fma(beta, x, alpha), gamma - 1);
      default:
        return x > 0 ? 1 : alpha * exponential(x);
    }
  }

 private:
  // Every gate is wholly open or shut this far out, and an infinity would make NaN of its zero.
  static constexpr int far = 1000;
  static WL_DEVICE S bounded(S x) { return smaller<S>(larger<S>(x, -far), far); }
};

}  // namespace wl
