// Softmax along the channels, its logarithm, and their gradients. A team takes one pixel.
#include "layer.h"

namespace wl {

template <class Config>
struct Softmax {
  using T = typename Config::Element;
  using S = Wide<T>;
  static constexpr int threads = layer_threads, blocks_per_unit = 4;

  struct Params {
    Walk walk;
    // With dy, the source is the forward result, and the target is the gradient of x.
    Grid<const T> source, dy;
    Grid<T> target;
    Teams teams;
    u32 is_logarithm;
  };

  static WL_DEVICE void run(const Params& p) {
    p.teams.share(p.walk.pixels(), [&](i64 rank, bool exists) {
      const auto each = [&, first = p.walk.pixel(rank, p.teams.member())](auto visit) {
        for (Index i = first; exists && i.at[1] < p.walk.shape[1]; i.at[1] += p.teams.size) {
          visit(i, widen(p.source[i]));
        }
      };
      LongSum<S> own;
      if (p.dy.data) {
        each([&](const Index& i, S y) { own += widen(p.dy[i]) * (p.is_logarithm ? 1 : y); });
        const S sum = p.teams.sum(own.value());
        each([&](const Index& i, S y) {
          const S dy = widen(p.dy[i]);
          p.target[i] = narrow<T>(p.is_logarithm ? dy - exponential(y) * sum : y * (dy - sum));
        });
        return;
      }

      S largest = negative_infinity<S>();
      each([&](const Index&, S x) { largest = larger(largest, x); });
      largest = p.teams.reduce(largest, [](S a, S b) { return larger(a, b); });
      each([&](const Index&, S x) { own += exponential(x - largest); });
      const S sum = p.teams.sum(own.value());
      const S factor = p.is_logarithm ? logarithm(sum) : 1 / sum;
      each([&](const Index& i, S x) {
        p.target[i] =
            narrow<T>(p.is_logarithm ? x - largest - factor : exponential(x - largest) * factor);
      });
    });
  }
};

}  // namespace wl
