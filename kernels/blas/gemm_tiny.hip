// Products so small that a tile would be mostly empty: a thread for each output, with the caches
// sharing the inputs.
#include "gemm_output.h"

namespace wl {

template <class Config>
struct GemmTiny {
  using T = typename Config::Element;
  using Sum = typename GemmOutput<T>::Sum;
  static constexpr int threads = 256, blocks_per_unit = 4;

  struct Params {
    GemmOutput<T> output;
    // The rows of A, and the columns of B as rows.
    Array<T> lines[2];
    Divisor rows, columns;
    u32 outputs;
  };

  static WL_DEVICE void run(const Params& p) {
    const u32 index = block_id() * threads + thread_id();
    if (index >= p.outputs) return;
    const auto [line, column] = p.columns.divide(index);
    const auto [member, row] = p.rows.divide(line);
    const Array<T>&a = p.lines[0], &b = p.lines[1];
    const T* left = a.origin[member] + row * a.row_stride;
    const T* right = b.origin[member] + column * b.row_stride;
    Sum sum = {};
#pragma unroll 8
    for (int k = int(a.columns); k > 0; --k, left += a.column_stride, right += b.column_stride) {
      sum = fma(conjugate_if(a.is_conjugated, widen(*left)),
                conjugate_if(b.is_conjugated, widen(*right)), sum);
    }
    p.output.finish(p.output.scaling(), member, row, column, sum);
  }
};

}  // namespace wl
