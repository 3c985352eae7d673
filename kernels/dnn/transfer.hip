// Adds up any number of equally shaped tensors, and writes the sums through an epilogue. With one
// it changes a layout or a type, with many it ends a split reduction, and with none it fills.
#include "counting.h"
#include "epilogue.h"
#include "reduce.h"

namespace wl {

template <class Config>
struct Transfer {
  using From = typename Config::From;
  using Into = typename Config::Into;
  using Sum = Wide<Into>;
  static constexpr int threads = 256, blocks_per_unit = 4;
  static constexpr int pack = sizeof(Into) == 2 ? 8 : 4;

  // Each step of the walk is one pack along the finest axis of the result.
  struct Place {
    int from, into, channel, left_in_line;
  };
  struct Params {
    Epilogue<Into> epilogue;
    From* from;
    Into* into;
    i64 part_stride;
    Walk<Place> packs;
    int from_stride, into_stride, channel_step;
    // Neighbouring lanes share out the parts of one pack.
    int parts, lanes_log_2;
  };

  static WL_DEVICE void run(const Params& p) {
    const u32 thread = block_id() * threads + thread_id(), index = thread >> p.lanes_log_2;
    const int lanes = 1 << p.lanes_log_2, lane = thread & (lanes - 1);
    const Place at = p.packs[smaller(index, p.packs.count - 1)];
    Pack<Sum, pack> sums[1] = {};
#pragma unroll 4
    for (int part = lane; part < p.parts; part += lanes) {
      const Run<From> run = {p.from + part * p.part_stride + at.from, p.from_stride,
                             at.left_in_line};
      const Pack<Sum, pack> terms = run.template read<pack>();
#pragma unroll
      for (int i = 0; i < pack; ++i) sums[0].at[i] += terms.at[i];
    }
    if (lanes > 1) {
#pragma unroll
      for (Sum& sum : sums[0].at) sum = group_sum(sum, lanes);
    }
    p.epilogue.write(sums, lane == 0 && index < p.packs.count, [&](int) {
      return Outputs<Into>{
          {p.into + at.into, p.into_stride, at.left_in_line}, at.channel, p.channel_step};
    });
  }
};

}  // namespace wl
