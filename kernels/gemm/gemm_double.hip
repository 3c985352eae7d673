// GEMM on Hopper's f64 tensor cores, in f64 and f32.
#include "gemm_mapped.h"
#include "hopper_double_loop.h"

namespace wl::hopper {

template <class Config>
struct GemmDouble : DoubleLoop<Config, 8> {
  using T = typename Config::Element;
  using Params = MappedGemm<Config>;

  static WL_DEVICE void run(const Params& p) {
    if (!p.begin()) return;
    Base::template solve<MappedLoader<Config, Base::step_depth, 1>>(
        p, [&](const WorkTile& work, Corner corner, const Sums& sums, u8*) {
          write(p, work, corner, sums);
        });
  }

 private:
  using Base = DoubleLoop<Config, 8>;
  using Sums = typename Base::Sums;
  static constexpr int tile_rows = Config::tile_rows, tile_columns = Config::tile_columns;
  static constexpr int down = Base::down, across = Base::across;

  // Calls `visit(row, first_column, pairs)` for each of a lane's rows. Its pairs lie 8 apart.
  template <class Visit>
  static WL_DEVICE void each_row(const Tile& tile, Corner corner, const Sums& sums, Visit visit) {
#pragma unroll
    for (int i = 0; i < down * 2; ++i) {
      const int row = corner.top + i / 2 * 16 + own_row(i % 2);
      Pack<T, 2> pairs[across];
#pragma unroll
      for (int j = 0; j < across * 2; ++j)
        pairs[j / 2].at[j % 2] = T(sums[i / 2][j / 2][i % 2 * 2 + j % 2]);
      if (row < tile.rows) visit(row, corner.left + own_column(), pairs);
    }
  }

  static WL_DEVICE void write(const Params& p, const WorkTile& work, Corner corner,
                              const Sums& sums) {
    const Tile tile = p.grid.tile(work.tile, tile_rows, tile_columns);
    const Scaling<T> scaling = p.output.epilogue.scaling();
    if (work.slot >= 0) {
      T* const slot = p.grid.stream_k.template slot<T>(work.slot);
      each_row(tile, corner, sums, [&](int row, int first, const auto& pairs) {
#pragma unroll
        for (int j = 0; j < across; ++j) store(slot + row * tile_columns + first + j * 8, pairs[j]);
      });
    } else if (!p.output.epilogue.is_fused && p.output.keeps(tile) && p.output.column_stride == 1) {
      T* const start = p.output.line(tile.batch, tile.row) + tile.column;
      const bool is_whole =
          tile.columns == tile_columns && is_aligned<2>(start) && p.output.row_stride % 2 == 0;
      each_row(tile, corner, sums, [&](int row, int first, const auto& pairs) {
        T* const line = start + row * p.output.row_stride + first;
        if (is_whole) {
#pragma unroll
          for (int j = 0; j < across; ++j) scaling.write(line + j * 8, pairs[j]);
        } else {
#pragma unroll
          for (int j = 0; j < across * 2; ++j) {
            const int column = j / 2 * 8 + j % 2;
            if (first + column < tile.columns) scaling.write(line + column, pairs[j / 2].at[j % 2]);
          }
        }
      });
    } else {
      finish(p.output, tile, corner, sums);
    }
  }

  // The copy in local memory lets the loop stay rolled.
  static WL_DEVICE void finish(const Output<T>& output, const Tile& tile, Corner corner,
                               const Sums& sums) {
    T copy[down * across * 4];
#pragma unroll
    for (int i = 0; i < down * across * 4; ++i)
      copy[i] = T(sums[i / 4 / across][i / 4 % across][i % 4]);
#pragma unroll 1
    for (int i = 0; i < down * across * 4; ++i) {
      const int row = corner.top + i / 4 / across * 16 + own_row(i / 2 % 2);
      const int column = corner.left + i / 4 % across * 8 + own_column() + i % 2;
      if (row >= tile.rows || column >= tile.columns) continue;
      output.write(tile.batch, tile.row + row, tile.column + column, copy[i]);
    }
  }
};

}  // namespace wl::hopper
