// Local response normalisation: y = x (bias + scale Σ x²)^-beta over a neighbourhood.
#include "elementary.h"
#include "image.h"
#include "reduce.h"

namespace wl {

template <class Config>
struct Response {
  using T = typename Config::Element;
  using S = Wide<T>;
  using Index = IndexOf<i64>;
  static constexpr int threads = 256, blocks_per_unit = 2;

  struct Params {
    Walk walk;
    // With dy, the output is the gradient of x.
    Grid<const T> x, dy;
    Grid<T> output;
    // How far a neighbourhood reaches along each axis.
    i64 before[5], after[5];
    alignas(8) S bias;
    alignas(8) S scale;
    alignas(8) S beta;
  };

  template <int Axis = 1, class Term>
  static WL_DEVICE S sum_around(const Params& p, Index index, bool is_mirrored, Term term) {
    if constexpr (Axis == 5) {
      return term(index);
    } else {
      const i64 centre = index.at[Axis], before = p.before[Axis], after = p.after[Axis];
      const i64 last =
          smaller(centre + (is_mirrored ? before : after), p.walk.shape[Axis].value - 1);
      LongSum<S> sum;
#pragma unroll 1
      for (i64 i = larger<i64>(centre - (is_mirrored ? after : before), 0); i <= last; ++i) {
        index.at[Axis] = i;
        sum += sum_around<Axis + 1>(p, index, is_mirrored, term);
      }
      return sum.value();
    }
  }

  static WL_DEVICE S energy(const Params& p, const Index& index) {
    const auto square = [&](const Index& near) { return widen(p.x[near]) * widen(p.x[near]); };
    return fma(p.scale, sum_around(p, index, false, square), p.bias);
  }

  static WL_DEVICE void run(const Params& p) {
    for (i64 rank = grid_thread(threads); rank < p.walk.count; rank += grid_threads(threads)) {
      const Index index = p.walk[rank];
      const S x = widen(p.x[index]), damping = power(energy(p, index), -p.beta);
      S result = x * damping;
      if (p.dy.data) {
        const S through_others = sum_around(p, index, true, [&](const Index& near) {
          return widen(p.dy[near]) * widen(p.x[near]) * power(energy(p, near), -p.beta - 1);
        });
        result = widen(p.dy[index]) * damping - 2 * p.scale * p.beta * x * through_others;
      }
      p.output[index] = narrow<T>(result);
    }
  }
};

}  // namespace wl
