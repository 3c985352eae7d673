// Turning sums into outputs.
#pragma once
#include "prelude.h"

namespace wl {

// output = alpha * sum + beta * output. With beta = 0 the output is never read.
template <class T>
struct Scaling {
  // Eight bytes each whatever the type, so that the host has one layout to fill.
  alignas(8) Wide<T> alpha;
  alignas(8) Wide<T> beta;

  WL_DEVICE bool reads_output() const { return beta != 0; }

  WL_DEVICE void write(T* output, Wide<T> sum) const {
    *output = narrow<T>(reads_output() ? fma(alpha, sum, beta * widen(*output)) : alpha * sum);
  }

  // Writes the first `count` of N sums, `stride` apart, in one access where that is possible.
  template <int N>
  WL_DEVICE void write(T* output, i64 stride, int count, const Pack<Wide<T>, N>& sums) const {
    if (count >= N && stride == 1 && is_aligned<N>(output)) {
      Pack<T, N> pack = {};
      if (reads_output()) pack = load<N>(output);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        pack.at[i] = narrow<T>(fma(alpha, sums.at[i], beta * widen(pack.at[i])));
      }
      store(output, pack);
      return;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i < count) write(output + i * stride, sums.at[i]);
    }
  }
};

}  // namespace wl
