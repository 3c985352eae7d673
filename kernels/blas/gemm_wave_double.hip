// Short sums in f64, which are bound by memory. Each wave makes a square of the output on mma.sync,
// from operands of any strides that go straight to its registers.
#include "gemm_output.h"
#include "matrix.h"

namespace wl {

template <class Config>
struct GemmWaveDouble {
  static constexpr int threads = 128, blocks_per_unit = 3, side = 32;

  struct Params {
    TileGrid grid;
    GemmOutput<f64> output;
    // The rows of A, and the columns of B as rows.
    Array<f64> lines[2];
  };

  static WL_DEVICE void run(const Params& p) {
    const i64 index = i64(block_id()) * (threads / wave_size) + wave_id();
    if (index >= p.grid.tiles) return;
    const Tile tile = p.grid.template tile<side, side>(index);
    Sums sums = {};
#pragma unroll 1
    for (int depth = 0; depth < p.grid.depth; depth += 4 * turns) {
      const Fragment a = read(p.lines[0], tile.batch, tile.row, tile.rows, depth);
      const Fragment b = read(p.lines[1], tile.batch, tile.column, tile.columns, depth);
#pragma unroll
      for (int i = 0; i < 8 * turns; ++i) {
        const int turn = i / 8, down = i / 4 % 2, across = i % 4;
        matrix::product<matrix::Unit(Config::unit)>(
            sums[down][across], Pack<f64, 2>{{a.of[down * 2][turn], a.of[down * 2 + 1][turn]}},
            Pack<f64, 1>{{b.of[across][turn]}});
      }
    }
    matrix::settle();
    write(p.output, tile, sums);
  }

 private:
  static constexpr int turns = 4;
  using Sums = Pack<f64, 4>[2][4];

  // A lane has one of each eight lines, at one of each four depths.
  struct Fragment {
    f64 of[side / 8][turns];
  };

  static WL_DEVICE Fragment read(const Array<f64>& input, i64 member, i64 first_line, int lines,
                                 int first) {
    const int line = lane_id() / 4, depth = first + lane_id() % 4;
    const f64* start =
        input.origin[member] + (first_line + line) * input.row_stride + depth * input.column_stride;
    Fragment fragment = {};
#pragma unroll
    for (int i = 0; i < side / 8 * turns; ++i) {
      const int down = i / turns * 8, along = i % turns * 4;
      if (line + down < lines && depth + along < int(input.columns))
        fragment.of[i / turns][i % turns] =
            start[down * input.row_stride + along * input.column_stride];
    }
    return fragment;
  }

  // A lane has two neighbours of each eight columns, in one of each eight rows.
  static WL_DEVICE void write(const GemmOutput<f64>& output, const Tile& tile, const Sums& sums) {
    const Scaling<f64> scaling = output.scaling();
    const bool is_whole =
        output.is_plain(tile) && output.column_stride == 1 && tile.columns == side;
#pragma unroll
    for (int i = 0; i < side / 8; ++i) {
      const int row = i * 8 + lane_id() / 4, first = lane_id() % 4 * 2;
      if (row >= tile.rows) break;
      f64 own[8];
#pragma unroll
      for (int j = 0; j < 8; ++j) own[j] = sums[i / 2][j / 2].at[i % 2 * 2 + j % 2];
      f64* const start = output.row(tile.batch, tile.row + row) + tile.column + first;
      if (is_whole && is_aligned<2>(start)) {
#pragma unroll
        for (int j = 0; j < 4; ++j)
          scaling.write(start + j * 8, Pack<f64, 2>{{own[j * 2], own[j * 2 + 1]}});
        continue;
      }
#pragma unroll 1
      for (int column = first; column < tile.columns; column += column % 2 ? 7 : 1) {
        output.finish(scaling, tile.batch, tile.row + row, tile.column + column, own[0]);
#pragma unroll
        for (int j = 1; j < 8; ++j) own[j - 1] = own[j];
      }
    }
  }
};

}  // namespace wl
