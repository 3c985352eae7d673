// The order in which blocks visit the tiles of a batch of products.
#pragma once
#include "prelude.h"

namespace wl {

// The phases of a strided data gradient that one launch can take. The batch counts them last.
constexpr int most_phases = 4;
// Only the portable loop takes so many. Mirrors `MANY_TILES` in grid.rs.
constexpr i64 many_tiles = 1 << 27;

struct Tile {
  i64 batch, row, column;
  // How much of the tile lies inside the output.
  int rows, columns;

  // The part from a row and a column on, of at most this size. It may be empty.
  WL_DEVICE Tile part(int top, int left, int height, int width) const {
    return {batch, row + top, column + left, smaller(rows - top, height),
            smaller(columns - left, width)};
  }
};

// A block's turn at one tile.
struct WorkTile {
  i64 tile;
  int first_step, steps;
  // Negative if the tile is the block's alone.
  int slot;
};

// Split-K and stream-K. The tiles that would leave some blocks idle are laid end to end, and cut
// into equal runs of steps. A run's sums for each tile go to a slot, and merge.hip adds those up.
struct StreamK {
  // The tiles before these, of which each is left to one block.
  i64 whole_tiles;
  // Row-major tiles of sums.
  void* slots;
  Divisor steps_in_tile, steps_in_run;
  u32 steps, runs, slot_elements;
  // One if a run may reach into the next tile. Otherwise a tile's steps are padded to whole runs.
  u32 straddles;
  // The tiles whose runs start at the same steps, and the runs of each. In stream-K, one and none.
  Divisor tiles_abreast;
  u32 shares;

  WL_DEVICE u32 slot_of(u32 run, u32 shared_tile) const { return run + shared_tile * straddles; }

  template <class Sum>
  WL_DEVICE Sum* slot(u32 number) const {
    return static_cast<Sum*>(slots) + u64(number) * slot_elements;
  }
};

struct TileGrid {
  i64 rows, columns, depth;
  i64 tiles_down, tiles_across, tiles, tiles_in_phase;
  StreamK stream_k;
  u32 steps[most_phases];
  // The most steps that one accumulator may add up in a row.
  u32 chain_steps;
  // The lines of a stage that lie past the matrix for every tile, and that TMA leaves out.
  u32 absent_lines;
  // Tiles go down bands, so that those in flight share their inputs in the L2 cache.
  u32 band_log_2;
  Divisor tiles_in_member, tiles_in_band, last_band_height;
  // Blocks are dealt to the chiplets in turn, and each of those has an L2 cache of its own.
  Divisor chiplets;
  u32 tiles_in_chiplet, runs_in_chiplet;

  // Neighbouring blocks take the same steps of different tiles, and so share their inputs.
  WL_DEVICE u32 run(u32 turn) const {
    const Division at = stream_k.tiles_abreast.divide(by_chiplet(turn, runs_in_chiplet));
    return at.remainder * stream_k.shares + at.quotient;
  }

  WL_DEVICE WorkTile whole_tile(i64 turn) const {
    turn = by_chiplet(turn, tiles_in_chiplet);
    u32 own_steps = steps[0];
#pragma unroll
    for (int i = 1; i < most_phases; ++i)
      own_steps = turn < i * tiles_in_phase ? own_steps : steps[i];
    return {turn, 0, int(own_steps), -1};
  }

  WL_DEVICE Tile tile_of_any_grid(i64 index, int tile_rows, int tile_columns) const {
    return tiles < many_tiles ? tile(index, tile_rows, tile_columns)
                              : locate_among_many(index, tile_rows, tile_columns);
  }

  WL_DEVICE Tile tile(i64 index, int tile_rows, int tile_columns) const {
    expect(tiles < many_tiles);
    const Division in_member = tiles_in_member.divide(u32(index));
    const Division in_band = tiles_in_band.divide(in_member.remainder);
    const u32 band = 1 << band_log_2, top = in_band.quotient << band_log_2;
    const Division at = top + band <= u32(tiles_down) ? Division{in_band.remainder >> band_log_2,
                                                                 in_band.remainder & (band - 1)}
                                                      : last_band_height.divide(in_band.remainder);
    return at_corner(in_member.quotient, i64(top + at.remainder) * tile_rows,
                     i64(at.quotient) * tile_columns, tile_rows, tile_columns);
  }

  // The inverse of `tile`.
  WL_DEVICE u32 index(u32 member, u32 down, u32 across) const {
    const u32 band = down >> band_log_2, top = band << band_log_2;
    const u32 height = smaller(u32(tiles_down) - top, 1u << band_log_2);
    return member * tiles_in_member.value + band * tiles_in_band.value + across * height + down -
           top;
  }

 private:
  // Gives each chiplet so many turns that follow each other.
  template <class Count>
  WL_DEVICE Count by_chiplet(Count turn, u32 in_chiplet) const {
    if (turn >= in_chiplet * chiplets.value) return turn;
    const Division dealt = chiplets.divide(u32(turn));
    return dealt.remainder * in_chiplet + dealt.quotient;
  }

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

// Blocks take turns at the whole tiles, and then at the runs.
class WorkTiles {
 public:
  // Returns false when the block has done its last.
  WL_DEVICE bool next(const TileGrid& grid, WorkTile& work) {
    const StreamK& stream_k = grid.stream_k;
    if (turn < stream_k.whole_tiles) {
      work = grid.whole_tile(turn);
      turn += block_count();
      return true;
    }
    if (turn - stream_k.whole_tiles >= stream_k.runs) return false;
    const u32 run = grid.run(u32(turn - stream_k.whole_tiles)),
              length = stream_k.steps_in_run.value;
    const u32 start = run * length + steps_done, end = smaller((run + 1) * length, stream_k.steps);
    const auto [tile, first] = stream_k.steps_in_tile.divide(start);
    const u32 steps = smaller(end - start, stream_k.steps_in_tile.value - first);
    work = {stream_k.whole_tiles + tile, int(first), int(smaller(steps, grid.steps[0] - first)),
            int(stream_k.slot_of(run, tile))};
    steps_done += steps;
    if (start + steps == end) turn += block_count(), steps_done = 0;
    return true;
  }

 private:
  i64 turn = block_id();
  u32 steps_done = 0;
};

}  // namespace wl
