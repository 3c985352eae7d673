// y[i] = (x[i] + 2 x[i + 1] + x[i + 2]) / 4, with as many outputs for each thread as tuning finds
// best.
#include "prelude.h"

template <class Config>
struct Smooth {
  static constexpr int threads = 256, blocks_per_unit = 1, outputs = Config::outputs;

  struct Params {
    const float* x;
    float* y;
    wl::i64 length;
  };

  static WL_DEVICE void run(const Params& p) {
    const wl::i64 first = wl::i64(wl::block_id()) * threads * outputs + wl::thread_id();
#pragma unroll
    for (int output = 0; output < outputs; ++output) {
      const wl::i64 i = first + output * threads;
      if (i < p.length) p.y[i] = (p.x[i] + 2 * p.x[i + 1] + p.x[i + 2]) / 4;
    }
  }
};
