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
};

}  // namespace wl
