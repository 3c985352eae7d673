// The layers in which an output depends only on the inputs at its own index.
#include "activation.h"
#include "layer.h"

namespace wl {

template <class Config>
struct Elementwise {
  using T = typename Config::Element;
  using S = Wide<T>;
  static constexpr int threads = layer_threads, blocks_per_unit = 4, pack = 8 / sizeof(T);

  enum class Formula : u32 { blend, activation_gradient, normalize, normalize_gradient };

  struct Params {
    // With `is_packed`, its finest axis counts in packs.
    Walk walk;
    Grid<const T> x, other;
    Grid<T> output;
    Activation<S> activation;
    Statistics<S> statistics;
    // Null if the statistics do not depend on x.
    const S *scale_gradient, *shift_gradient;
    alignas(8) S alpha;
    alignas(8) S beta;
    alignas(8) Formula formula;
    u32 is_packed;
  };

  // For a normalisation's gradient, alpha is one over the elements of a channel.
  static WL_DEVICE S value(const Params& p, i64 channel, S x, S other) {
    if (p.formula == Formula::blend) {
      if (p.beta == 0) return p.alpha * x;
      return fma(p.alpha, x, p.beta * other);
    }
    if (p.formula == Formula::activation_gradient) return other * p.activation.derivative(x);

    const S inverse = p.statistics.inverse_deviation(channel), scale = p.statistics.scale[channel];
    const S standard = (x - p.statistics.mean[channel]) * inverse;
    if (p.formula == Formula::normalize) return fma(standard, scale, p.statistics.shift[channel]);
    if (p.scale_gradient) {
      other -= p.alpha * fma(standard, p.scale_gradient[channel], p.shift_gradient[channel]);
    }
    return scale * inverse * other;
  }

  template <int N>
  static WL_DEVICE void apply(const Params& p, Index index) {
    index.at[1] *= p.walk.is_channels_last ? N : 1;
    index.at[4] *= p.walk.is_channels_last ? 1 : N;
    const Pack<T, N> x = p.x.data ? load<N>(&p.x[index]) : Pack<T, N>{};
    const Pack<T, N> other = p.other.data ? load<N>(&p.other[index]) : Pack<T, N>{};
    Pack<S, N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const i64 channel = index.at[1] + (p.walk.is_channels_last ? i : 0);
      values.at[i] = value(p, channel, widen(x.at[i]), widen(other.at[i]));
    }
    if (p.formula == Formula::blend) values = p.activation(values);
    Pack<T, N> results;
#pragma unroll
    for (int i = 0; i < N; ++i) results.at[i] = narrow<T>(values.at[i]);
    store(&p.output[index], results);
  }

  static WL_DEVICE void run(const Params& p) {
    for (i64 rank = grid_thread(threads); rank < p.walk.count(); rank += grid_threads(threads)) {
      if (p.is_packed) {
        apply<pack>(p, p.walk[rank]);
      } else {
        apply<1>(p, p.walk[rank]);
      }
    }
  }
};

}  // namespace wl
