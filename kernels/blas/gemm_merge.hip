// Adds up, always in the same order, the sums of the blocks that shared a tile's depth.
#include "gemm_output.h"
#include "reduce.h"

namespace wl {

template <class Config>
struct GemmMerge {
  using T = typename Config::Element;
  using Sum = typename GemmOutput<T>::Sum;
  static constexpr int threads = 128, blocks_per_unit = 8;

  // Each four sums of a slot have `lanes` neighbouring threads, a power of two.
  struct Params {
    TileGrid grid;
    GemmOutput<T> output;
    Divisor packs_in_slot, packs_in_row, lanes;
    u32 tile_rows, packs;
  };

  static WL_DEVICE void run(const Params& p) {
    const StreamK& stream_k = p.grid.stream_k;
    const Division own = p.lanes.divide(block_id() * threads + thread_id());
    const Division in_slot = p.packs_in_slot.divide(smaller(own.quotient, p.packs - 1));
    const Division at = p.packs_in_row.divide(in_slot.remainder);
    const u32 shared_tile = in_slot.quotient,
              first_step = shared_tile * stream_k.steps_in_tile.value;
    const u32 first_block = stream_k.steps_in_run.divide(first_step).quotient;
    const u32 last_block =
        stream_k.steps_in_run.divide(first_step + stream_k.steps_in_tile.value - 1).quotient;

    // Rows and columns past the output hold anything, and are dropped below.
    Pack<Sum, 4> sums = {};
#pragma unroll 4
    for (u32 block = first_block + own.remainder; block <= last_block; block += p.lanes.value) {
      const auto part = load<4>(stream_k.slot<Sum>(block + shared_tile) + in_slot.remainder * 4);
#pragma unroll
      for (int i = 0; i < 4; ++i) sums.at[i] += part.at[i];
    }
#pragma unroll
    for (Sum& sum : sums.at) sum = group_sum(sum, p.lanes.value);

    const Tile tile =
        p.grid.tile(stream_k.whole_tiles + shared_tile, p.tile_rows, p.packs_in_row.value * 4);
    const int row = at.quotient;
    if (own.remainder != 0 || own.quotient >= p.packs || row >= tile.rows) return;
    write_pack(p.output, p.output.scaling(), p.output.is_plain(tile), tile, row, at.remainder * 4,
               sums);
  }
};

}  // namespace wl
