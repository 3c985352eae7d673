// The order in which blocks visit the tiles of a batch of products.
#pragma once
#include "prelude.h"

namespace wl {

struct Tile {
  i64 batch, row, column;
  // How much of the tile lies inside the output.
  int rows, columns;
  // Where in the depth this block starts, if it shares the tile.
  int first_depth = 0;
};

// Stream-K. The tiles that would leave some blocks idle are laid end to end, and each block takes
// an equal run of their steps. Its sums for each tile go to a slot, and a later kernel adds those
// up.
struct StreamK {
  // The tiles before these, of which each is left to one block.
  i64 whole_tiles;
  // Row-major tiles of sums. A block's slot for the ith shared tile is `block + i`.
  void* slots;
  Divisor steps_in_tile, steps_in_run;
  u32 steps, slot_elements;

  template <class Sum>
  WL_DEVICE Sum* slot(u32 number) const {
    return static_cast<Sum*>(slots) + u64(number) * slot_elements;
  }
};

struct TileGrid {
  i64 rows, columns, depth;
  i64 tiles_down, tiles_across, tiles;
  // Where the batch shares out one long depth, the tiles of the last share have less of it.
  i64 first_short_tile, short_depth;
  // Only Hopper's pipeline heeds these two.
  StreamK stream_k;
  // The lines of a stage that lie past the matrix for every tile, and that the loader leaves out.
  u32 absent_lines;
  Divisor tiles_in_member, tiles_in_band, last_band_height;

  // Tiles go down bands of this many, so that those in flight share their inputs in the L2 cache.
  static constexpr int band = 16;

  WL_DEVICE i64 depth_of(i64 index) const { return index < first_short_tile ? depth : short_depth; }

  template <int TileRows, int TileColumns>
  WL_DEVICE Tile tile(i64 index) const {
    return tile(index, TileRows, TileColumns);
  }

  WL_DEVICE Tile tile(i64 index, int tile_rows, int tile_columns) const {
    if (tiles >> 27 != 0) return locate_among_many(index, tile_rows, tile_columns);
    const Division in_member = tiles_in_member.divide(u32(index));
    const Division in_band = tiles_in_band.divide(in_member.remainder);
    const u32 top = in_band.quotient * band;
    const Division at = top + band <= u32(tiles_down)
                            ? Division{in_band.remainder / band, in_band.remainder % band}
                            : last_band_height.divide(in_band.remainder);
    return at_corner(in_member.quotient, i64(top + at.remainder) * tile_rows,
                     i64(at.quotient) * tile_columns, tile_rows, tile_columns);
  }

 private:
  // Slow, and with no bands, but for any count.
  WL_DEVICE Tile locate_among_many(u64 index, int tile_rows, int tile_columns) const {
    const u64 line = index / u64(tiles_across), member = line / u64(tiles_down);
    return at_corner(member, (line - member * tiles_down) * tile_rows,
                     (index - line * tiles_across) * tile_columns, tile_rows, tile_columns);
  }

  WL_DEVICE Tile at_corner(i64 member, i64 row, i64 column, int tile_rows, int tile_columns) const {
    return {member, row, column, capped(rows - row, tile_rows),
            capped(columns - column, tile_columns)};
  }
};

// A block's turn at one tile.
struct WorkTile {
  i64 tile;
  int first_step, steps;
  // Negative if the tile is the block's alone.
  int slot;
};

template <int StepDepth>
class WorkTiles {
 public:
  // Returns false when the block has done its last.
  template <class Grid>
  WL_DEVICE bool next(const Grid& grid, WorkTile& work_tile) {
    const StreamK& stream_k = grid.stream_k;
    if (tile < stream_k.whole_tiles) {
      work_tile = {tile, 0, int(u64(grid.depth_of(tile) + StepDepth - 1) / StepDepth), -1};
      tile += block_count();
      return true;
    }
    const u32 start = block_id() * stream_k.steps_in_run.value + steps_done;
    const u32 end = smaller((block_id() + 1) * stream_k.steps_in_run.value, stream_k.steps);
    if (start >= end) return false;
    const Division at = stream_k.steps_in_tile.divide(start);
    const u32 steps = smaller(end - start, stream_k.steps_in_tile.value - at.remainder);
    work_tile = {stream_k.whole_tiles + at.quotient, int(at.remainder), int(steps),
                 int(block_id() + at.quotient)};
    steps_done += steps;
    return true;
  }

 private:
  i64 tile = block_id();
  u32 steps_done = 0;
};

}  // namespace wl
