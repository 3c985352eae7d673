// The order in which blocks visit the tiles of a batch of products.
#pragma once
#include "prelude.h"

namespace wl {

struct Tile {
  i64 batch, row, column;
  // How much of the tile lies inside the output.
  int rows, columns;
};

struct TileGrid {
  i64 rows, columns, depth;
  i64 tiles_down, tiles_across, tiles;
  // Where the batch shares out one long depth, the tiles of the last share have less of it.
  i64 first_short_tile, short_depth;

  // Tiles go down bands of this many, so that those in flight share their inputs in the L2 cache.
  static constexpr int band = 16;

  WL_DEVICE i64 depth_of(i64 index) const { return index < first_short_tile ? depth : short_depth; }

  template <int TileRows, int TileColumns>
  WL_DEVICE Tile tile(i64 index) const {
    // GPUs divide 64-bit numbers slowly.
    if (tiles >> 27 == 0) return locate<TileRows, TileColumns>(u32(index));
    return locate<TileRows, TileColumns>(u64(index));
  }

 private:
  template <int TileRows, int TileColumns, class Index>
  WL_DEVICE Tile locate(Index index) const {
    const Index down = Index(tiles_down), across = Index(tiles_across);
    const Index batch = index / (down * across), in_batch = index - batch * down * across;
    const Index band_top = in_batch / (band * across) * band;
    const Index in_band = in_batch - band_top * across;
    const Index height = smaller<Index>(band, down - band_top);
    const i64 row = i64(band_top + in_band % height) * TileRows;
    const i64 column = i64(in_band / height) * TileColumns;
    return {i64(batch), row, column, capped(rows - row, TileRows),
            capped(columns - column, TileColumns)};
  }
};

}  // namespace wl
