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

  // Where a pack lies in an output whose columns count padded runs.
  struct InRun {
    int offset;
    u32 member, row, column;
    int left_in_run;
  };

  // Each pack of a slot has `lanes` neighbouring threads, a power of two.
  struct Params {
    TileGrid grid;
    Output<T> output;
    // The finer count is of rows if the output runs down, and else of a row's packs.
    Divisor packs_in_slot, finer, lanes, tile_rows, tile_columns;
    u32 packs;
    // Runs may lie among each other, so the threads follow the output, and every tile is shared.
    u32 has_runs;
    Walk<InRun> runs;
  };

  static WL_DEVICE void run(const Params& p) {
    const StreamK& stream_k = p.grid.stream_k;
    const auto [pack, lane] = p.lanes.divide(block_id() * threads + thread_id());
    const u32 existing = smaller(pack, p.packs - 1);
    const Place place = p.has_runs ? in_output_order(p, existing) : in_slot_order(p, existing);
    const u32 shared_tile = place.shared_tile;
    const u32 first_step = shared_tile * stream_k.steps_in_tile.value;
    const u32 first_run = stream_k.steps_in_run.divide(first_step).quotient;
    const u32 last_run =
        stream_k.steps_in_run.divide(first_step + stream_k.steps_in_tile.value - 1).quotient;

    // Rows and columns past the output hold anything, and are dropped below.
    Pack<Sum, width> sums[1] = {};
#pragma unroll 4
    for (u32 run = first_run + lane; run <= last_run; run += p.lanes.value) {
      const Sum* const slot = stream_k.slot<Sum>(stream_k.slot_of(run, shared_tile));
      const auto part = load<width>(slot + place.row * p.tile_columns.value + place.column);
#pragma unroll
      for (int i = 0; i < width; ++i) sums[0].at[i] = plus(sums[0].at[i], part.at[i]);
    }
#pragma unroll
    for (Sum& sum : sums[0].at) sum = group_sum(sum, p.lanes.value);

    if (lane == 0 && pack < p.packs)
      p.output.epilogue.write(sums, 1, [&](int) { return place.outputs; });
  }

 private:
  struct Place {
    u32 shared_tile, row, column;
    Outputs<T> outputs;
  };

  static WL_DEVICE Place in_slot_order(const Params& p, u32 pack) {
    const auto [shared_tile, in_slot] = p.packs_in_slot.divide(pack);
    const auto [coarse, fine] = p.finer.divide(in_slot);
    const u32 row = p.output.runs_down ? fine : coarse;
    const u32 column = (p.output.runs_down ? coarse : fine) * width;
    const Tile tile = p.grid.tile_of_any_grid(p.grid.stream_k.whole_tiles + shared_tile,
                                              p.tile_rows.value, p.tile_columns.value);
    return {shared_tile, row, column, p.output.across(tile, row, column)};
  }

  static WL_DEVICE Place in_output_order(const Params& p, u32 pack) {
    const InRun at = p.runs[pack];
    const auto [down, row] = p.tile_rows.divide(at.row);
    const auto [across, column] = p.tile_columns.divide(at.column);
    const Run<T> run = {p.output.origin[0] + at.offset, p.output.column_stride, at.left_in_run};
    return {p.grid.index(at.member, down, across), row, column, {run, 0, 0}};
  }
};

}  // namespace wl
