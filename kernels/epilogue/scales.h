// The scales of a product of fp8. A main loop applies them to its sums, before any are set aside.
#pragma once
#include "fp8.h"
#include "tile_grid.h"

namespace wl {

// One for each row or column of the output, or with a stride of zero one for all. It may be null.
struct Scales {
  const f32* data;
  i64 stride;

  WL_DEVICE f32 operator[](i64 line) const { return data ? data[line * stride] : 1; }
};

struct ProductScales {
  Scales rows, columns;

  // Past the tile's edge, the last one stands in.
  WL_DEVICE f32 of_row(const Tile& tile, int row) const {
    return rows[tile.row + smaller(row, tile.rows - 1)];
  }
  WL_DEVICE f32 of_column(const Tile& tile, int column) const {
    return columns[tile.column + smaller(column, tile.columns - 1)];
  }

  template <int N>
  WL_DEVICE void apply(const Tile& tile, int row, int column, Pack<f32, N>& run) const {
#pragma unroll
    for (int i = 0; i < N; ++i)
      run.at[i] = run.at[i] * of_row(tile, row) * of_column(tile, column + i);
  }
};

}  // namespace wl
