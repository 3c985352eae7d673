// A product with a single row or column, in one launch and on any GPU. A block takes a few of the
// matrix's lines. Its threads lie along the finer stride, and split each line's sum.
#include "gemm.h"
#include "reduce.h"

namespace wl {

template <class Config>
struct GemmVector {
  using T = typename Config::Element;
  using Sum = Wide<T>;
  static constexpr int threads = Config::threads, blocks_per_unit = 2;

  // A pack of more than one element is whole and aligned.
  struct Params {
    Output<typename Config::Result> output;
    Lines<T> matrix, vector;
    Divisor blocks_in_member;
    // The threads that take different lines, and those that share each. Both are powers of two.
    Divisor line_lanes, splits;
    u32 is_row;
  };

  static WL_DEVICE void run(const Params& p) {
    const auto [member, block] = p.blocks_in_member.divide(block_id());
    const auto [coarse, fine] = (along_depth ? p.splits : p.line_lanes).divide(thread_id());
    const int splits = p.splits.value, lines = p.line_lanes.value * own_lines;
    const int own = (along_depth ? coarse : fine) * own_lines, split = along_depth ? fine : coarse;
    const i64 first = i64(block) * lines;
    Sum* const parts = shared<Parts>().of;
    Pack<Sum, own_lines> share = {};
    if (first + own < p.matrix.count) share = sum_share(p, member, first + own, split);
#pragma unroll
    for (int i = 0; i < own_lines; ++i) parts[(own + i) * (splits + 1) + split] = share.at[i];
    sync_block();

    // Whole waves take part in the shuffles.
    const int adders = smaller(larger(splits / own_lines, 1), 16);
#pragma unroll 1
    for (int task = thread_id(); task - lane_id() < lines * adders; task += threads) {
      const int line = smaller(task / adders, lines - 1), adder = task & (adders - 1);
      Sum sum = {};
#pragma unroll 4
      for (int i = adder; i < splits; i += adders) sum += parts[line * (splits + 1) + i];
      sum = group_sum(sum, adders);
      if (task != line * adders || first + line >= p.matrix.count) continue;
      p.output.write(member, p.is_row ? 0 : first + line, p.is_row ? first + line : 0, sum);
    }
  }

 private:
  static constexpr bool along_depth = Config::along_depth;
  static constexpr int pack = Config::pack, in_flight = Config::in_flight;
  static constexpr int own_lines = along_depth ? 1 : pack, own_depth = along_depth ? pack : 1;

  // A line has at least four splits, and a gap.
  struct Parts {
    Sum of[own_lines * threads * 5 / 4];
  };

  // Narrow elements stay whole registers until they are used, so that nothing waits for a load.
  template <int N>
  struct Loaded {
    Pack<u32, (N * sizeof(T) + 3) / 4> words;

    WL_DEVICE void read(const T* from) {
      if constexpr (N * sizeof(T) < 4) {
        words.at[0] = from->bits;
      } else {
        words = load<sizeof(words) / 4>(reinterpret_cast<const u32*>(from));
      }
    }
    WL_DEVICE Sum operator[](int i) const {
      return widen(bit_cast<Pack<T, sizeof(words) / sizeof(T)>>(words).at[i]);
    }
  };

  static WL_DEVICE Pack<Sum, own_lines> sum_share(const Params& p, u32 member, i64 line,
                                                  int split) {
    const T *left = p.matrix.at(member, line), *right = p.vector.at(member, 0);
    const int step = p.splits.value * own_depth;
    Pack<Sum, own_lines> sums = {};
#pragma unroll 1
    for (i64 start = split * own_depth; start < p.matrix.depth; start += in_flight * step) {
      Loaded<pack> values[in_flight] = {};
      Loaded<own_depth> factors[in_flight] = {};
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const i64 k = start + i * step;
        if (k >= p.matrix.depth) continue;
        values[i].read(left + k * p.matrix.depth_stride);
        factors[i].read(right + k * p.vector.depth_stride);
      }
#pragma unroll
      for (int i = 0; i < in_flight * pack; ++i) {
        const int turn = i / pack, j = i % pack;
        Sum& sum = sums.at[j % own_lines];
        sum = fma(conjugate_if(p.matrix.is_conjugated, values[turn][j]),
                  conjugate_if(p.vector.is_conjugated, factors[turn][j % own_depth]), sum);
      }
    }
    return sums;
  }
};

}  // namespace wl
