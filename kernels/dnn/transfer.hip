// Adds up any number of equally shaped tensors, and writes the sums through an epilogue. With one
// it changes a layout or a type, with many it ends a split reduction, and with none it fills.
#include "counting.h"
#include "epilogue.h"

namespace wl {

template <class Config>
struct Transfer {
  using From = typename Config::From;
  using Into = typename Config::Into;
  using Sum = Wide<Into>;
  static constexpr int threads = 256, blocks_per_unit = 4, pack = Config::pack;
  using Sums = Pack<Sum, pack>;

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
    int parts;
    // A block takes this many neighbouring packs. Threads with the same one share out its parts.
    Divisor packs_in_block;
    int sharers;
  };

  static WL_DEVICE void run(const Params& p) {
    const auto [sharer, in_block] = p.packs_in_block.divide(thread_id());
    const u32 index = block_id() * p.packs_in_block.value + in_block;
    const Place at = p.packs[smaller(index, p.packs.count - 1)];
    Sums sums[1] = {own_sums(p, at, sharer)};
    if constexpr (pack == 1) {
      struct Shares {
        Sum of[threads];
      };
      auto& shares = shared<Shares>().of;
      shares[thread_id()] = sums[0].at[0];
      sync_block();
      if (sharer > 0) return;
      for (int other = 1; other < p.sharers; ++other) {
        sums[0].at[0] += shares[other * p.packs_in_block.value + in_block];
      }
    }
    p.epilogue.write(sums, index < p.packs.count, [&](int) {
      return Outputs<Into>{
          {p.into + at.into, p.into_stride, at.left_in_line}, at.channel, p.channel_step};
    });
  }

 private:
  static WL_DEVICE Sums own_sums(const Params& p, const Place& at, int sharer) {
    constexpr int at_once = Config::parts_at_once;
    Sums sums = {};
#pragma unroll 1
    for (int first = sharer; first < p.parts; first += at_once * p.sharers) {
      Sums terms[at_once];
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        const int part = first + i * p.sharers;
        // With no stride a lone element's load has no branch, so that all are in flight at once.
        const Run<From> run = {p.from + part * p.part_stride + at.from,
                               pack == 1 ? 0 : p.from_stride, part < p.parts ? at.left_in_line : 0};
        terms[i] = run.template read<pack>();
      }
#pragma unroll
      for (int i = 0; i < at_once * pack; ++i) sums.at[i % pack] += terms[i / pack].at[i % pack];
    }
    return sums;
  }
};

}  // namespace wl
