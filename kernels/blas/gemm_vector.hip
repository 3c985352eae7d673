// A product with a single row or column, in one launch. A block takes a few of the matrix's lines.
// Its threads lie along the finer stride, and split each line's sum.
#include "gemm_output.h"

namespace wl {

template <class Config>
struct GemmVector {
  using T = typename Config::Element;
  using Sum = typename GemmOutput<T>::Sum;
  static constexpr int threads = Config::threads, blocks_per_unit = 2, in_flight = 8;
  static constexpr int lines = Config::lines, splits = threads / lines;

  struct Params {
    GemmOutput<T> output;
    // Both have the depth as their columns.
    Array<T> matrix, vector;
    Divisor blocks_in_member;
    u32 is_along_depth, is_row;
  };

  static WL_DEVICE void run(const Params& p) {
    const auto [member, block] = p.blocks_in_member.divide(block_id());
    const int own = p.is_along_depth ? thread_id() / splits : thread_id() % lines;
    const int split = p.is_along_depth ? thread_id() % splits : thread_id() / lines;
    const i64 first = i64(block) * lines;
    auto& parts = shared<Parts>().of;
    parts[split][own] = first + own < p.matrix.rows ? share(p, member, first + own, split) : 0;
    sync_block();

    const i64 line = first + thread_id();
    if (thread_id() >= lines || line >= p.matrix.rows) return;
    Sum sums[4] = {};
#pragma unroll
    for (int i = 0; i < splits; ++i) sums[i % 4] += parts[i][thread_id()];
    p.output.finish(p.output.scaling(), member, p.is_row ? 0 : line, p.is_row ? line : 0,
                    (sums[0] + sums[1]) + (sums[2] + sums[3]));
  }

 private:
  struct Parts {
    Sum of[splits][lines];
  };

  static WL_DEVICE Sum share(const Params& p, u32 member, i64 line, int split) {
    const T* left = p.matrix.origin[member] + line * p.matrix.row_stride;
    const T* right = p.vector.origin[member];
    Sum sum = 0;
#pragma unroll 1
    for (i64 start = split; start < p.matrix.columns; start += in_flight * splits) {
      T values[in_flight] = {}, factors[in_flight] = {};
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const i64 k = start + i * splits;
        if (k >= p.matrix.columns) continue;
        values[i] = left[k * p.matrix.column_stride];
        factors[i] = right[k * p.vector.column_stride];
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) sum = fma(widen(values[i]), widen(factors[i]), sum);
    }
    return sum;
  }
};

}  // namespace wl
