// A product with a tiny output and long sums. Blocks share the depth, and a second launch adds
// their partial sums in order.
#include "gemm.h"
#include "reduce.h"

namespace wl {

template <class Config>
struct GemmDeep {
  using T = typename Config::Element;
  using Sum = Wide<T>;
  static constexpr int threads = 256, blocks_per_unit = 2;
  // A block sums a square of this side. Each thread has several steps of its loads in flight.
  static constexpr int side = Config::side, steps = sizeof(T) > 8 ? 1 : 4;

  struct Params {
    Output<typename Config::Result> output;
    Lines<T> lines[2];
    Sum* partials;
    i64 members, shares;
    u32 is_merging;
  };

  static WL_DEVICE Sum* partials(const Params& p, i64 member, i64 row, i64 column) {
    return p.partials + ((member * p.lines[0].count + row) * p.lines[1].count + column) * p.shares;
  }

  static WL_DEVICE void sum_share(const Params& p, i64 member, const i64 (&corner)[2], i64 share) {
    const i64 depth = p.lines[0].depth;
    const T* first[2];
    int count[2];
#pragma unroll
    for (int input = 0; input < 2; ++input) {
      first[input] = p.lines[input].at(member, corner[input]);
      count[input] = capped(p.lines[input].count - corner[input], side);
    }

    Sum sums[side][side] = {};
    for (i64 start = share * steps * threads + thread_id(); start < depth;
         start += p.shares * steps * threads) {
      T loaded[steps][2][side];
#pragma unroll
      for (int i = 0; i < steps * 2 * side; ++i) {
        const int step = i / (2 * side), input = i / side % 2, line = i % side;
        const i64 k = start + step * threads;
        const i64 offset = line * p.lines[input].line_stride + k * p.lines[input].depth_stride;
        loaded[step][input][line] = line < count[input] && k < depth ? first[input][offset] : T{};
      }
#pragma unroll
      for (int i = 0; i < steps * side * side; ++i) {
        const int step = i / (side * side), row = i / side % side, column = i % side;
        const Sum a = conjugate_if(p.lines[0].is_conjugated, widen(loaded[step][0][row]));
        const Sum b = conjugate_if(p.lines[1].is_conjugated, widen(loaded[step][1][column]));
        sums[row][column] = fma(a, b, sums[row][column]);
      }
    }

#pragma unroll
    for (int i = 0; i < side * side; ++i) {
      const int row = i / side, column = i % side;
      if (row >= count[0] || column >= count[1]) continue;
      const Sum total = block_reduce<threads>(sums[row][column], Add{});
      if (thread_id() == 0) partials(p, member, corner[0] + row, corner[1] + column)[share] = total;
    }
  }

  static WL_DEVICE void merge(const Params& p, i64 member, i64 row, i64 column) {
    Sum sum = {};
    for (i64 share = thread_id(); share < p.shares; share += threads) {
      sum = plus(sum, partials(p, member, row, column)[share]);
    }
    sum = block_reduce<threads>(sum, Add{});
    if (thread_id() == 0) p.output.write(member, row, column, sum);
  }

  static WL_DEVICE void run(const Params& p) {
    const int span = p.is_merging ? 1 : side;
    const i64 shares = p.is_merging ? 1 : p.shares;
    const i64 down = (p.lines[0].count + span - 1) / span;
    const i64 across = (p.lines[1].count + span - 1) / span;
    // Neighbouring blocks take one share of the depth, which the cache then holds for them all.
    for (i64 task = block_id(); task < p.members * shares * down * across; task += block_count()) {
      const i64 corner[2] = {task / across % down * span, task % across * span};
      const i64 share = task / (down * across) % shares, member = task / (down * across * shares);
      if (p.is_merging) {
        merge(p, member, corner[0], corner[1]);
      } else {
        sum_share(p, member, corner, share);
      }
    }
  }

 private:
  struct Add {
    WL_DEVICE Sum operator()(Sum a, Sum b) const { return plus(a, b); }
  };
};

}  // namespace wl
