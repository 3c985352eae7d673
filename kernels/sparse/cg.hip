// The vector steps of conjugate gradients. Their scalars stay on the device, and once `halt` is
// set they do nothing, so that the host can enqueue many iterations without waiting.
//
// cg/state.rs and cg/cpu.rs are the same steps for the CPU.
#include "reduce.h"

namespace wl::cg {

enum class Halt : u32 { no, small_residual, iteration_limit, breakdown, non_finite };
enum class Preconditioning : u32 { none, diagonal, general };

struct State {
  u32 arrivals;
  Halt halt;
  u64 iterations, iteration_limit;
  f64 rho, alpha, beta;
  f64 residual_squares, target_squares, rhs_squares, rhs_sum;

  // rho is zero before the first direction, which then ignores the old p.
  WL_DEVICE void set_rho(f64 next) {
    beta = rho == 0 ? 0 : next / rho;
    rho = next;
  }

  WL_DEVICE void set_curvature(f64 curvature) {
    alpha = rho / curvature;
    if (!is_finite(curvature) || !is_finite(rho)) {
      halt = Halt::non_finite;
    } else if (alpha == 0 || !is_finite(alpha)) {
      halt = Halt::breakdown;
    }
  }

  WL_DEVICE void end_iteration(f64 squares) {
    residual_squares = squares;
    ++iterations;
    if (!is_finite(squares)) {
      halt = Halt::non_finite;
    } else if (squares <= target_squares) {
      halt = Halt::small_residual;
    } else if (iterations >= iteration_limit) {
      halt = Halt::iteration_limit;
    }
  }
};

template <class Config>
struct Step {
  using T = typename Config::Element;
  static constexpr int threads = 256, blocks_per_unit = 4;

  // q holds A x, A p or the preconditioned residual in turn.
  struct Params {
    State* state;
    f64* partials;
    T *x, *r, *p;
    const T *q, *b, *diagonal;
    i64 length;
    Preconditioning preconditioning;

    WL_DEVICE T scaled(i64 i, T residual) const {
      return preconditioning == Preconditioning::diagonal ? diagonal[i] * residual : residual;
    }
  };

  // Returns true in the one thread that is to finish the step.
  template <int N, class Body>
  static WL_DEVICE bool reduce(const Params& v, f64 (&sums)[N], Body body) {
    if (v.state->halt != Halt::no) return false;
#pragma unroll 4
    for (i64 i = grid_thread(threads); i < v.length; i += grid_threads(threads)) body(i);
    return GridSum<f64>{&v.state->arrivals, v.partials}.add<threads>(sums);
  }
};

template <class Config, class Base = Step<Config>>
struct Restart : Base {
  static WL_DEVICE void run(const typename Base::Params& v) {
    f64 sums[4] = {};
    const bool finishes = Base::reduce(v, sums, [&](i64 i) {
      const auto b = v.b[i], r = b - v.q[i];
      sums[0] += f64(r) * r;
      sums[1] += f64(r) * v.scaled(i, r);
      sums[2] += f64(b) * b;
      sums[3] += magnitude(b);
      v.r[i] = r;
    });
    if (!finishes) return;
    v.state->residual_squares = sums[0];
    if (v.preconditioning != Preconditioning::general) v.state->set_rho(sums[1]);
    v.state->rhs_squares = sums[2];
    v.state->rhs_sum = sums[3];
  }
};

template <class Config, class Base = Step<Config>>
struct Rho : Base {
  static WL_DEVICE void run(const typename Base::Params& v) {
    f64 sum[1] = {};
    if (Base::reduce(v, sum, [&](i64 i) { sum[0] += f64(v.r[i]) * v.q[i]; })) {
      v.state->set_rho(sum[0]);
    }
  }
};

template <class Config, class Base = Step<Config>>
struct Direction : Base {
  static WL_DEVICE void run(const typename Base::Params& v) {
    using T = typename Base::T;
    if (v.state->halt != Halt::no) return;
    const T beta = T(v.state->beta);
#pragma unroll 4
    for (i64 i = grid_thread(Base::threads); i < v.length; i += grid_threads(Base::threads)) {
      const T z = v.preconditioning == Preconditioning::general ? v.q[i] : v.scaled(i, v.r[i]);
      v.p[i] = beta == 0 ? z : z + beta * v.p[i];
    }
  }
};

template <class Config, class Base = Step<Config>>
struct Curvature : Base {
  static WL_DEVICE void run(const typename Base::Params& v) {
    f64 sum[1] = {};
    if (Base::reduce(v, sum, [&](i64 i) { sum[0] += f64(v.p[i]) * v.q[i]; })) {
      v.state->set_curvature(sum[0]);
    }
  }
};

template <class Config, class Base = Step<Config>>
struct Advance : Base {
  static WL_DEVICE void run(const typename Base::Params& v) {
    const auto alpha = typename Base::T(v.state->alpha);
    f64 sums[2] = {};
    const bool finishes = Base::reduce(v, sums, [&](i64 i) {
      const auto x = v.x[i] + alpha * v.p[i], r = v.r[i] - alpha * v.q[i];
      sums[0] += f64(r) * r;
      sums[1] += f64(r) * v.scaled(i, r);
      v.x[i] = x;
      v.r[i] = r;
    });
    if (!finishes) return;
    v.state->end_iteration(sums[0]);
    if (v.preconditioning != Preconditioning::general) v.state->set_rho(sums[1]);
  }
};

}  // namespace wl::cg
