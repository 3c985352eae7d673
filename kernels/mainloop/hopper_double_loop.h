// The main loop on Hopper's f64 tensor cores. It serves f32 too: they keep closer to their peak
// than the f32 multiply-adds do to theirs, which is the same. A complex product is four real ones.
#pragma once
#include "chains.h"
#include "hopper_pipeline.h"

namespace wl::hopper {

// Where a wave's part of the tile starts.
struct Corner {
  int top, left;
};

template <class Config, int OwnBytes>
struct DoubleLoop : Pipeline<Config, line_bytes / sizeof(typename Config::Element), 1, OwnBytes> {
  using T = typename Config::Element;
  static constexpr int step_depth = line_bytes / sizeof(T), wave_rows = Config::wave_rows;
  static constexpr int wave_columns = Config::wave_columns,
                       waves_across = Config::tile_columns / wave_columns;
  // Each instruction makes 16 x 8 sums.
  static constexpr int down = wave_rows / 16, across = wave_columns / 8;
  // Imaginary parts lie below all the real ones.
  static constexpr int parts = is_complex<T> ? 2 : 1;
  using Sums = f64[parts * down][across][4];

  // Calls `write(work tile, corner, sums, own_memory)` in each multiplying wave, for each of its
  // tiles.
  template <class Loader, class Copier = void, class Problem, class Write>
  static WL_DEVICE void solve(const Problem& problem, Write write) {
    DoubleLoop::template feed<Loader, Copier>(problem, [&](auto ring, int wave) {
      const Corner corner = {wave / waves_across * wave_rows, wave % waves_across * wave_columns};
      Reader<Config::a_along_depth> read_a(corner.top);
      Reader<Config::b_along_depth> read_b(corner.left);
      if constexpr (is_complex<T>)
        read_a.conjugate_if(problem.lines[0].is_conjugated),
            read_b.conjugate_if(problem.lines[1].is_conjugated);
      WorkTile work;
      for (WorkTiles work_tiles; work_tiles.next(problem.grid, work);) {
        if (work.slot < 0) fetch_old_output(problem, work, corner);
        Sums sums = {};
        add_in_chains<f64, Config::carries>(
            sums, work.steps, problem.grid.chain_steps, [&](int steps) {
#pragma unroll 1
              for (; steps > 0; --steps) {
                const u32 taken = ring.take();
                add_stage(sums, ring.memory.stage[taken], read_a, read_b);
                if constexpr (!is_complex<T>) fence_for_copies();
                sync_wave();
                ring.give_back(taken);
              }
            });
        write(work, corner, sums, ring.memory.own[wave]);
      }
    });
  }

 private:
  // All blocks end their tiles at about the same time, when the memory has enough to do.
  template <class Problem>
  static WL_DEVICE void fetch_old_output(const Problem& problem, const WorkTile& work,
                                         Corner corner) {
    const auto& output = problem.output;
    if (output.epilogue.is_bare || !output.is_matrix || output.column_stride != 1) return;
    if (!output.epilogue.scaling().reads_output()) return;
    const Tile own = problem.grid.tile(work.tile, Config::tile_rows, Config::tile_columns)
                         .part(corner.top, corner.left, wave_rows, wave_columns);
#pragma unroll 1
    for (int row = lane_id(); row < own.rows; row += wave_size) {
      const T* const line = output.origin[own.batch] + (own.row + row) * output.row_stride;
#pragma unroll 1
      for (int column = 0; column < own.columns; column += step_depth / 2)
        wl::prefetch(line + own.column + column);
    }
  }

  // Reads a lane's elements of one operand. Any order of the depth gives the sum. In this one the
  // lanes read different banks, whichever way the operand lies.
  template <bool AlongDepth>
  class Reader {
   public:
    WL_DEVICE explicit Reader(int first_line) {
      const int part = lane_id() % 4;
      const int depth = sizeof(T) == 16  ? part * 2
                        : sizeof(T) == 8 ? part % 2 * 3 + part / 2 * 12
                                         : part % 2 * 5 + part / 2 * 2;
      start = offset(first_line + lane_id() / 4, depth);
    }

    WL_DEVICE void conjugate_if(bool applies) { sign = u64(applies) << 63; }

    // `line` is a multiple of 8, and `turn` counts the lane's elements along the depth.
    WL_DEVICE Pack<f64, parts> operator()(const u8* panel, int line, int turn) const {
      const int step = offset(line, turn % 2 + turn / 2 * (sizeof(T) == 8 ? 4 : 8));
      // Within an atom the swizzle makes offsets combine by xor.
      const int at = (start ^ step % atom_bytes) + step / atom_bytes * atom_bytes;
      const auto own = load<parts>(reinterpret_cast<const RealOf<T>*>(panel + at));
      if constexpr (is_complex<T>) {
        return {own.at[0], bit_cast<f64>(bit_cast<u64>(f64(own.at[1])) ^ sign)};
      } else {
        return {own.at[0]};
      }
    }

   private:
    static constexpr int offset(int line, int depth) {
      if (AlongDepth) return swizzled(line, depth * sizeof(T));
      return swizzled(line / step_depth * step_depth + depth, line % step_depth * sizeof(T));
    }

    int start;
    u64 sign = 0;
  };

  template <class Stage>
  static WL_DEVICE void add_stage(Sums& sums, const Stage& stage,
                                  const Reader<Config::a_along_depth>& read_a,
                                  const Reader<Config::b_along_depth>& read_b) {
#pragma unroll
    for (int turn = 0; turn < step_depth / 4; turn += 2) {
      f64 a[parts][down][4], b[parts][across][2];
#pragma unroll
      for (int i = 0; i < across * 2; ++i) {
        const auto own = read_b(stage.b, i / 2 * 8, turn + i % 2);
        b[0][i / 2][i % 2] = own.at[0], b[parts - 1][i / 2][i % 2] = own.at[parts - 1];
      }
#pragma unroll
      for (int i = 0; i < down * 4; ++i) {
        const auto own = read_a(stage.a, i / 4 * 16 + i % 2 * 8, turn + i / 2 % 2);
        a[0][i / 4][i % 4] = own.at[0], a[parts - 1][i / 4][i % 4] = own.at[parts - 1];
      }
      const auto add = [&](int part_of_a, int part_of_b) {
#pragma unroll
        for (int i = 0; i < down * across; ++i) {
          const f64(&own)[2] = b[part_of_b][i % across];
          const f64 negated[] = {-own[0], -own[1]};
          product_in_f64(sums[(part_of_a ^ part_of_b) * down + i / across][i % across],
                         a[part_of_a][i / across], part_of_a & part_of_b ? negated : own);
        }
      };
      add(0, 0);
      if constexpr (is_complex<T>) add(0, 1), add(1, 1), add(1, 0);
    }
  }
};

}  // namespace wl::hopper
