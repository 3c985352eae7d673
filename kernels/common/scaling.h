// The two factors of a product.
#pragma once
#include "prelude.h"

namespace wl {

// output = alpha * sum + beta * output. A zero factor ignores what it multiplies, even NaN.
template <class T>
struct Scaling {
  // Eight bytes each for a real type, so that the host has one layout to fill.
  alignas(8) Wide<T> alpha;
  alignas(8) Wide<T> beta;

  WL_DEVICE bool reads_output() const { return !is_zero(beta); }
  WL_DEVICE Wide<T> scaled(Wide<T> sum) const { return is_zero(alpha) ? alpha : alpha * sum; }

  WL_DEVICE void write(T* output, Wide<T> sum) const {
    *output = narrow<T>(reads_output() ? fma(beta, widen(*output), scaled(sum)) : scaled(sum));
  }

  // Writes N neighbours at an aligned address.
  template <int N>
  WL_DEVICE void write(T* output, const Pack<Wide<T>, N>& sums) const {
    Pack<T, N> pack = {};
    if (reads_output()) pack = load<N>(output);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      pack.at[i] = narrow<T>(fma(beta, widen(pack.at[i]), scaled(sums.at[i])));
    }
    store(output, pack);
  }
};

}  // namespace wl
