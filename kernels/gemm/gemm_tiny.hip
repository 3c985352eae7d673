// Products so small that a tile would be mostly empty: a thread for each output, with the caches
// sharing the inputs.
#include "gemm.h"

namespace wl {

template <class Config>
struct GemmTiny {
  using T = typename Config::Element;
  using Sum = Wide<T>;
  static constexpr int threads = 256, blocks_per_unit = 4;

  struct Params {
    Output<typename Config::Result> output;
    Lines<T> a, b;
    Divisor rows, columns;
    u32 outputs;
  };

  static WL_DEVICE void run(const Params& p) {
    const u32 index = block_id() * threads + thread_id();
    if (index >= p.outputs) return;
    const auto [line, column] = p.columns.divide(index);
    const auto [member, row] = p.rows.divide(line);
    const Lines<T>&a = p.a, &b = p.b;
    const T *left = a.at(member, row), *right = b.at(member, column);
    Sum sum = {};
#pragma unroll 8
    for (int k = int(a.depth); k > 0; --k, left += a.depth_stride, right += b.depth_stride) {
      sum = fma(conjugate_if(a.is_conjugated, widen(*left)),
                conjugate_if(b.is_conjugated, widen(*right)), sum);
    }
    p.output.write(member, row, column, sum);
  }
};

}  // namespace wl
