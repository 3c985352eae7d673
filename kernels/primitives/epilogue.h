// Turning sums into outputs.
//
// A main loop writes to an Output, which has `scaling()`, `row(batch, row)` and `column_stride`.
// It leaves out a tile that the output `skips`, and passes each sum to `finish` unless the tile
// `is_plain`.
#pragma once
#include "scaling.h"
#include "tile_grid.h"

namespace wl {

// Writes four sums of a row, as far as they are inside the tile.
template <class Output, class Scaling, class Sum>
WL_DEVICE void write_pack(const Output& output, const Scaling& scaling, bool is_plain,
                          const Tile& tile, int row, int first, Pack<Sum, 4> pack) {
  auto* line = output.row(tile.batch, tile.row + row) + tile.column;
  if (is_plain && first + 4 <= tile.columns && output.column_stride == 1 && is_aligned<4>(line)) {
    return scaling.write(line + first, pack);
  }
#pragma unroll 1
  for (int column = first; column < smaller(first + 4, tile.columns); ++column) {
    output.finish(scaling, tile.batch, tile.row + row, tile.column + column, pack.at[0]);
    pack = {{pack.at[1], pack.at[2], pack.at[3], pack.at[3]}};
  }
}

}  // namespace wl
