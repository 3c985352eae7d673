// HYB's offsets: for each row, the entries that earlier rows have beyond their first `width`.
#include "placement.h"

namespace wl::sparse {

template <class Config>
struct Overflow {
  static constexpr int threads = block_threads, blocks_per_unit = 4;

  struct Params {
    const RowTile* tiles;
    // The answer for each tile's first row.
    const u32 *tile_starts, *pattern_offsets;
    u32* offsets;
    u32 row_count, width;
  };

  static WL_DEVICE void run(const Params& p) {
    struct Shares {
      u32 of[threads];
    };
    const RowTile tile = p.tiles[block_id()];
    u32 before = p.tile_starts[block_id()];
    if (tile.rows == 0) {
      const u32 row = last_at_most(p.pattern_offsets, 0, p.row_count, tile.first_entry);
      if (thread_id() == 0 && p.pattern_offsets[row] == tile.first_entry) p.offsets[row] = before;
      return;
    }
    const u32 each = (tile.rows + threads - 1) / threads;
    const u32 first = tile.first_row + thread_id() * each;
    const u32 end = smaller(first + each, tile.first_row + tile.rows);
    const auto beyond = [&](u32 row) {
      return larger(p.pattern_offsets[row + 1] - p.pattern_offsets[row], p.width) - p.width;
    };
    auto& shares = shared<Shares>().of;
    shares[thread_id()] = 0;
    for (u32 row = first; row < end; ++row) shares[thread_id()] += beyond(row);
    sync_block();
    for (u32 other = 0; first < end && other < thread_id(); ++other) before += shares[other];
    for (u32 row = first; row < end; before += beyond(row++)) p.offsets[row] = before;
  }
};

}  // namespace wl::sparse
