// The main loop on Hopper's f64 tensor cores. It serves f32 too: they keep closer to their peak
// than the f32 multiply-adds do to theirs, which is the same.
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
  static constexpr int waves_across = Config::multiplying_waves * wave_rows / Config::tile_rows;
  static constexpr int wave_columns = Config::tile_columns / waves_across;
  // Each instruction makes 16 x 8 sums.
  static constexpr int down = wave_rows / 16, across = wave_columns / 8;
  using Sums = f64[down][across][4];

  // Calls `write(work tile, corner, sums, own_memory)` in each multiplying wave, for each of its
  // tiles.
  template <class Loader, class Problem, class Write>
  static WL_DEVICE void solve(const Problem& problem, Write write) {
    DoubleLoop::template feed<Loader>(problem, [&](auto ring, int wave) {
      const Corner corner = {wave / waves_across * wave_rows, wave % waves_across * wave_columns};
      const Reader<Config::a_along_depth> read_a(corner.top);
      const Reader<Config::b_along_depth> read_b(corner.left);
      WorkTile work;
      for (WorkTiles work_tiles; work_tiles.next(problem.grid, work);) {
        Sums sums = {};
        add_in_chains<f64, Config::carries>(
            sums, work.steps, problem.grid.chain_steps, [&](int steps) {
#pragma unroll 1
              for (; steps > 0; --steps) {
                const u32 taken = ring.take();
                add_stage(sums, ring.memory.stage[taken], read_a, read_b);
                fence_for_copies();
                sync_wave();
                ring.give_back(taken);
              }
            });
        write(work, corner, sums, ring.memory.own[wave]);
      }
    });
  }

 private:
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

  template <class Stage>
  static WL_DEVICE void add_stage(Sums& sums, const Stage& stage,
                                  const Reader<Config::a_along_depth>& read_a,
                                  const Reader<Config::b_along_depth>& read_b) {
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
  }
};

}  // namespace wl::hopper
