// Moves entries between row order and a format's slots, one tile of the pattern to a block.
#include "placement.h"

namespace wl::sparse {

template <class Config>
struct Arrange {
  using T = typename Config::Element;
  static constexpr int threads = block_threads, blocks_per_unit = 4;

  enum class Task : u32 { pack, unpack, diagonal, index };

  struct Params {
    Placement placement;
    const RowTile* tiles;
    const T* from;
    T* into;
    u32 *rows, *columns;
    u16* near_columns;
    Task task;
  };

  static WL_DEVICE void run(const Params& p) {
    const Placement& a = p.placement;
    const RowTile tile = p.tiles[block_id()];
    for_each_entry(tile, a.pattern_offsets, a.row_count, [&](u32 row, u32 entry) {
      const u32 column = a.pattern_columns[entry], slot = a.slot(row, entry);
      if (p.task == Task::pack) {
        p.into[slot] = p.from[entry];
      } else if (p.task == Task::unpack) {
        p.into[entry] = p.from[slot];
      } else if (p.task == Task::diagonal) {
        if (column == row) p.into[row] = p.from[slot];
      } else {
        const u32 padded_slots = a.width * a.row_count;
        if (p.columns) p.columns[slot] = column + (slot < padded_slots);
        if (p.rows && slot >= padded_slots) p.rows[slot - padded_slots] = row;
        if (p.near_columns) p.near_columns[slot] = u16(column - tile.first_column);
      }
    });
  }
};

}  // namespace wl::sparse
