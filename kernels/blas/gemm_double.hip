// GEMM on Hopper's f64 tensor cores. It serves f32 too: they keep closer to their peak than the
// f32 multiply-adds do to theirs, which is the same.
#include "gemm_mapped.h"
#include "hopper_pipeline.h"

namespace wl::hopper {

template <class Config>
using DoublePipeline = Pipeline<Config, line_bytes / sizeof(typename Config::Element), 1, 8>;

template <class Config>
struct GemmDouble : DoublePipeline<Config> {
  using T = typename Config::Element;
  using Params = MappedGemm<T>;

  static WL_DEVICE void run(const Params& p) {
    if (!p.template begin<Config>()) return;
    GemmDouble::template feed<MappedLoader<Config, step_depth, 1>>(
        p, [&](Ring ring, int wave) { consume(p, ring, wave); });
  }

 private:
  using Ring = typename DoublePipeline<Config>::Ring;
  using Stage = typename DoublePipeline<Config>::Stage;
  static constexpr int step_depth = line_bytes / sizeof(T);
  static constexpr int tile_rows = Config::tile_rows, tile_columns = Config::tile_columns;
  static constexpr int wave_rows = Config::wave_rows;
  static constexpr int waves_across = Config::multiplying_waves * wave_rows / tile_rows;
  static constexpr int wave_columns = tile_columns / waves_across;
  // Each instruction makes 16 x 8 sums.
  static constexpr int down = wave_rows / 16, across = wave_columns / 8;
  using Sums = f64[down][across][4];

  // Where a wave's part of the tile starts.
  struct Corner {
    int top, left;
  };

  // Reads a lane's elements of one operand. Any order of the depth gives the sum. In this one the
  // lanes read different banks, whichever way the operand lies.
  template <bool AlongDepth>
  class Reader {
   public:
    WL_DEVICE explicit Reader(int first_line) {
      const int part = lane_id() % 4;
      const int depth = sizeof(T) == 8 ? part % 2 * 3 + part / 2 * 12 : part % 2 * 5 + part / 2 * 2;
      start = offset(first_line + lane_id() / 4, depth);
    }

    // `line` is a multiple of 8, and `turn` counts the lane's elements along the depth.
    WL_DEVICE f64 operator()(const u8* panel, int line, int turn) const {
      const int step = offset(line, turn % 2 + turn / 2 * (sizeof(T) == 8 ? 4 : 8));
      // Within an atom the swizzle makes offsets combine by xor.
      const int at = (start ^ step % atom_bytes) + step / atom_bytes * atom_bytes;
      return *reinterpret_cast<const T*>(panel + at);
    }

   private:
    static constexpr int offset(int line, int depth) {
      if (AlongDepth) return swizzled(line, depth * sizeof(T));
      return swizzled(line / step_depth * step_depth + depth, line % step_depth * sizeof(T));
    }

    int start;
  };

  static WL_DEVICE void consume(const Params& p, Ring ring, int wave) {
    const Corner corner = {wave / waves_across * wave_rows, wave % waves_across * wave_columns};
    const Reader<Config::a_along_depth> read_a(corner.top);
    const Reader<Config::b_along_depth> read_b(corner.left);
    Stint stint;
    for (Stints<step_depth> stints; stints.next(p.grid, stint);) {
      Sums sums = {};
#pragma unroll 1
      for (int step = 0; step < stint.steps; ++step) {
        const u32 taken = ring.take();
        const Stage& stage = ring.memory.stage[taken];
#pragma unroll
        for (int turn = 0; turn < step_depth / 4; turn += 2) {
          f64 a[down][4], b[across][2];
#pragma unroll
          for (int i = 0; i < across * 2; ++i)
            b[i / 2][i % 2] = read_b(stage.b, i / 2 * 8, turn + i % 2);
#pragma unroll
          for (int i = 0; i < down * 4; ++i)
            a[i / 4][i % 4] = read_a(stage.a, i / 4 * 16 + i % 2 * 8, turn + i / 2 % 2);
#pragma unroll
          for (int i = 0; i < down * across; ++i)
            product_in_f64(sums[i / across][i % across], a[i / across], b[i % across]);
        }
        fence_for_copies();
        sync_wave();
        ring.give_back(taken);
      }
      write(p, stint, corner, sums);
    }
  }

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

  static WL_DEVICE void write(const Params& p, const Stint& stint, Corner corner,
                              const Sums& sums) {
    const Tile tile = p.grid.template tile<tile_rows, tile_columns>(stint.tile);
    const Scaling<T> scaling = p.output.scaling();
    if (stint.slot >= 0) {
      T* const slot = p.grid.sharing.template slot<T>(stint.slot);
      each_row(tile, corner, sums, [&](int row, int first, const auto& pairs) {
#pragma unroll
        for (int j = 0; j < across; ++j) store(slot + row * tile_columns + first + j * 8, pairs[j]);
      });
    } else if (p.output.is_plain(tile) && p.output.column_stride == 1) {
      T* const start = p.output.row(tile.batch, tile.row) + tile.column;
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
      finish(p.output, scaling, tile, corner, sums);
    }
  }

  // The copy in local memory lets the loop stay rolled.
  static WL_DEVICE void finish(const GemmOutput<T>& output, const Scaling<T>& scaling,
                               const Tile& tile, Corner corner, const Sums& sums) {
    T copy[down * across * 4];
#pragma unroll
    for (int i = 0; i < down * across * 4; ++i)
      copy[i] = T(sums[i / 4 / across][i / 4 % across][i % 4]);
#pragma unroll 1
    for (int i = 0; i < down * across * 4; ++i) {
      const int row = corner.top + i / 4 / across * 16 + own_row(i / 2 % 2);
      const int column = corner.left + i / 4 % across * 8 + own_column() + i % 2;
      if (row >= tile.rows || column >= tile.columns) continue;
      output.finish(scaling, tile.batch, tile.row + row, tile.column + column, copy[i]);
    }
  }
};

}  // namespace wl::hopper
