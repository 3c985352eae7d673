// Adds up, always in the same order, the sums of the blocks that shared a tile's depth.
#include "output.h"
#include "reduce.h"

namespace wl {

template <class Config>
struct Merge {
  using T = typename Config::Result;
  using Sum = Wide<T>;
  static constexpr int threads = 128, blocks_per_unit = 8;
  // At most a pack of the inputs, so that it never reaches from one padded run into the next.
  static constexpr int width = 16 / sizeof(Sum);

  // Each pack of a slot has `lanes` neighbouring threads, a power of two.
  struct Params {
    TileGrid grid;
    Output<T> output;
    // Columns may count padded runs, which lie along three more axes.
    Point<i64> run_strides;
    Counter runs;
    u32 run_length;
    // The finer count is of rows if the output runs down, and else of a row's packs.
    Divisor packs_in_slot, finer, lanes;
    u32 tile_rows, tile_columns, packs;
  };

  static WL_DEVICE void run(const Params& p) {
    const StreamK& stream_k = p.grid.stream_k;
    const auto [pack, lane] = p.lanes.divide(block_id() * threads + thread_id());
    const auto [shared_tile, in_slot] = p.packs_in_slot.divide(smaller(pack, p.packs - 1));
    const auto [coarse, fine] = p.finer.divide(in_slot);
    const int row = p.output.runs_down ? fine : coarse;
    const int column = (p.output.runs_down ? coarse : fine) * width;
    const u32 first_step = shared_tile * stream_k.steps_in_tile.value;
    const u32 first_run = stream_k.steps_in_run.divide(first_step).quotient;
    const u32 last_run =
        stream_k.steps_in_run.divide(first_step + stream_k.steps_in_tile.value - 1).quotient;

    // Rows and columns past the output hold anything, and are dropped below.
    Pack<Sum, width> sums[1] = {};
#pragma unroll 4
    for (u32 run = first_run + lane; run <= last_run; run += p.lanes.value) {
      const Sum* const slot = stream_k.slot<Sum>(stream_k.slot_of(run, shared_tile));
      const auto part = load<width>(slot + row * p.tile_columns + column);
#pragma unroll
      for (int i = 0; i < width; ++i) sums[0].at[i] = plus(sums[0].at[i], part.at[i]);
    }
#pragma unroll
    for (Sum& sum : sums[0].at) sum = group_sum(sum, p.lanes.value);

    if (lane != 0 || pack >= p.packs) return;
    const Tile tile = p.grid.tile(stream_k.whole_tiles + shared_tile, p.tile_rows, p.tile_columns);
    Outputs<T> outputs = p.output.across(tile, row, column);
    if (p.run_length > 0) {
      const u32 counted = u32(tile.column) + column;
      const Point<u32> at = p.runs[counted];
      outputs.run.first += at.offset(p.run_strides) - counted * p.output.column_stride;
      outputs.run.count = smaller<int>(outputs.run.count, p.run_length - at.x);
    }
    p.output.epilogue.write(sums, 1, [&](int) { return outputs; });
  }
};

}  // namespace wl
