// The frame of a solver's step: a pass over the vectors, whose sums then feed a rule on the
// scalars. The scalars stay on the device, and once `halt` is set the steps do nothing, so the host
// can enqueue many iterations without waiting. Each method's Rust file has the same steps.
#pragma once
#include "values.h"

namespace wl::sparse {

enum class Halt : u32 {
  no,
  small_residual,
  end_of_run,
  breakdown,
  divergence,
  indefinite_preconditioner,
  non_finite
};
enum class Preconditioning : u32 { none, diagonal, general };
// A distributed operator adds up the sums of all processes between the pass and the rule.
enum class Phase : u32 { both, pass, rule };

// A pass that starts where the last one ended finds its first elements in the cache.
enum class Order { up, down };

// The vectors of every method: the correction to x, the residual and the operator's output.
enum Vector { D, R, Q };

struct State {
  static constexpr int history_length = 32;

  u32 arrivals;
  Halt halt;
  u64 iterations, iteration_limit;
  f64 first_residual, target, ceiling, epsilon, noise;
  f64 scalars[16];
  f64 history[history_length];

  WL_DEVICE void end_iteration(f64 residual) {
    history[iterations++ % history_length] = residual;
    if (!is_finite(residual)) {
      halt = Halt::non_finite;
    } else if (residual <= target) {
      halt = Halt::small_residual;
    } else if (residual > ceiling) {
      halt = Halt::divergence;
    } else if (iterations >= iteration_limit) {
      halt = Halt::end_of_run;
    }
  }

  // Halts unless a divisor's size is finite and above `least`.
  WL_DEVICE bool accepts(f64 size, f64 least) {
    if (!is_finite(size)) {
      halt = Halt::non_finite;
    } else if (!(size > least)) {
      halt = Halt::breakdown;
    }
    return halt == Halt::no;
  }
};

template <class T>
struct Step {
  State* state;
  c64 *sums, *partials, *table;
  T* vectors;
  const T *diagonal, *b, *x;
  i64 stride, length;
  f64 factors[2];
  Preconditioning preconditioning;
  Phase phase;
  u32 code, ignores_halt, depth;

  WL_DEVICE T* operator[](int vector) const { return vectors + vector * stride; }
  WL_DEVICE bool is_preconditioned() const { return preconditioning != Preconditioning::none; }

  template <class Scalars>
  WL_DEVICE Scalars& scalars() const {
    static_assert(sizeof(Scalars) <= sizeof(State::scalars));
    return *reinterpret_cast<Scalars*>(state->scalars);
  }

  // Leaves the block's share of one sum for the last block to collect.
  WL_DEVICE void deposit(int index, c64 sum) const {
    sum.re = block_sum<block_threads>(sum.re);
    if constexpr (is_complex<T>) sum.im = block_sum<block_threads>(sum.im);
    if (thread_id() == 0) partials[index * block_count() + block_id()] = sum;
  }

  // A pass whose body adds to N sums. Returns N.
  template <int N, class Body>
  WL_DEVICE int sum(Body body) const {
    return sum_some<N>(0, N, body);
  }

  // The same for `count` of at most N sums, which are the step's from `first` on.
  template <int N, class Body>
  WL_DEVICE int sum_some(int first, int count, Body body) const {
    c64 own[N] = {};
#pragma unroll 2
    for (i64 i = grid_thread(block_threads); i < length; i += grid_threads(block_threads)) {
      body(i, own);
    }
#pragma unroll
    for (int index = 0; index < N; ++index) {
      if (index < count) deposit(first + index, own[index]);
    }
    return count;
  }

  // A pass without sums, and so without a rule. Returns zero.
  template <class Body>
  WL_DEVICE int each(Body body) const {
    for_each_index(length, body);
    return 0;
  }

  // A pass for a step that reads few vectors. Several elements are fetched before any is used,
  // since the compiler may not move a load above a store and too few would be in flight.
  template <int N, Order Going = Order::up, class Fetch, class Body>
  WL_DEVICE int sum_fetched(Fetch fetch, Body body) const {
    constexpr int in_flight = is_complex<T> ? 2 : 4;
    const i64 step = grid_threads(block_threads);
    const i64 last = (length - 1) / block_threads * block_threads + block_threads - 1;
    c64 own[N + 1] = {};
#pragma unroll 1
    for (i64 first = grid_thread(block_threads); first <= last; first += in_flight * step) {
      const auto index = [&](int k) {
        return Going == Order::up ? first + k * step : last - first - k * step;
      };
      decltype(fetch(first)) fetched[in_flight] = {};
#pragma unroll
      for (int k = 0; k < in_flight; ++k) {
        if (u64(index(k)) < u64(length)) fetched[k] = fetch(index(k));
      }
#pragma unroll
      for (int k = 0; k < in_flight; ++k) {
        if (u64(index(k)) < u64(length)) body(index(k), fetched[k], own);
      }
    }
#pragma unroll
    for (int index = 0; index != N; ++index) deposit(index, own[index]);
    return N;
  }

  // Returns true in the last block to arrive, once `sums` holds the totals.
  WL_DEVICE bool collect(int count) const {
    struct Arrival {
      bool is_last;
    };
    auto& arrival = shared<Arrival>();
    if (thread_id() == 0) {
      fence_device();
      arrival.is_last = take_ticket(&state->arrivals) == block_count() - 1;
    }
    sync_block();
    if (!arrival.is_last) return false;

    fence_device();
    if (thread_id() == 0) state->arrivals = 0;
    for (int index = wave_id(); index < count; index += block_threads / wave_size) {
      const volatile c64* shares = partials + index * block_count();
      c64 total = {};
#pragma unroll 8
      for (u32 block = lane_id(); block < block_count(); block += wave_size) {
        total.re += shares[block].re;
        if constexpr (is_complex<T>) total.im += shares[block].im;
      }
      total.re = group_sum(total.re, wave_size);
      if constexpr (is_complex<T>) total.im = group_sum(total.im, wave_size);
      if (lane_id() == 0) sums[index] = total;
    }
    sync_block();
    return true;
  }
};

// A method has a `pass`, which returns the number of its sums, and a `rule` for one thread.
template <class T, class Method>
struct Stepper {
  using Params = Step<T>;
  static constexpr int threads = block_threads, blocks_per_unit = is_complex<T> ? 2 : 4;

  static WL_DEVICE void run(const Params& v) {
    if (v.state->halt != Halt::no && !v.ignores_halt) return;
    if (v.phase != Phase::rule) {
      const int count = Method::pass(v);
      if (count == 0 || !v.collect(count) || v.phase == Phase::pass) return;
    }
    if (thread_id() == 0) Method::rule(v, *v.state);
  }
};

}  // namespace wl::sparse
