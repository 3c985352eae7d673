// The portable main loop of GEMM and implicit-GEMM convolution: plain multiply-adds over
// double-buffered panels in shared memory. It is right at any wave size.
//
// A Problem has a `grid` and an `output`. Each tile gets a loader for each operand, whose
// `fetch(depth)` reads that much of the next panel into registers and zeros the rest, and whose
// `stash(panel)` puts it in shared memory, in packs that lie as `is_along_depth` says.
#pragma once
#include "epilogue.h"
#include "tile_grid.h"

namespace wl {

// A slice of an operand, with the depth outermost. The padding spreads transposing stores over
// the banks.
template <class T, int Lines, int Depth>
struct alignas(16) Panel {
  T at[Depth][Lines + 4];

  // Takes four neighbours along the depth, or four neighbouring lines.
  template <bool AlongDepth, class Element>
  WL_DEVICE void put(int coarse, int fine, const Pack<Element, 4>& pack) {
    Pack<T, 4> wide;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      wide.at[i] = widen(pack.at[i]);
      if constexpr (AlongDepth) at[fine + i][coarse] = wide.at[i];
    }
    if constexpr (!AlongDepth) store(&at[coarse][fine], wide);
  }
};

template <class Config>
struct TiledProduct {
  using Sum = Wide<typename Config::Element>;
  static constexpr int tile_rows = Config::tile_rows, tile_columns = Config::tile_columns;
  static constexpr int tile_depth = Config::tile_depth;
  // A thread owns 4 x 4 patches of the tile, spread evenly so that a wave reads side by side.
  static constexpr int patches_down = Config::thread_rows / 4;
  static constexpr int patches_across = Config::thread_columns / 4;
  static constexpr int row_pitch = tile_rows / patches_down;
  static constexpr int column_pitch = tile_columns / patches_across;
  static constexpr int threads = row_pitch / 4 * (column_pitch / 4);
  static constexpr int blocks_per_unit = Config::blocks_per_unit;

  template <class Problem, class LoaderOfA, class LoaderOfB>
  static WL_DEVICE void solve(const Problem& problem, LoaderOfA a, LoaderOfB b) {
    for (i64 index = block_id(); index < problem.grid.tiles; index += block_count()) {
      const Tile tile = problem.grid.template tile<tile_rows, tile_columns>(index);
      if (problem.output.skips(tile)) continue;
      Sums sums = {};
      const i64 depth = problem.grid.depth_of(index);
      if (depth > 0) accumulate(sums, a(tile), b(tile), depth);
      write(problem.output, tile, sums);
      sync_block();
    }
  }

  // As `solve`, for a caller who writes the sums: `write(tile, row, column, patch)` gets four rows
  // of four, and where they start in the tile. No depth is zero.
  template <class LoaderOfA, class LoaderOfB, class Write>
  static WL_DEVICE void solve_in_patches(const TileGrid& grid, LoaderOfA a, LoaderOfB b,
                                         Write write) {
    for (i64 index = block_id(); index < grid.tiles; index += block_count()) {
      const Tile tile = grid.tile<tile_rows, tile_columns>(index);
      Sums sums = {};
      accumulate(sums, a(tile), b(tile), grid.depth_of(index));
#pragma unroll 1
      for (int turn = 0; turn < patches_down * patches_across; ++turn) {
        Pack<Sum, 4> patch[4];
        take_patch(sums, patch);
        write(tile, first_row() + turn / patches_across * row_pitch,
              first_column() + turn % patches_across * column_pitch, patch);
      }
      sync_block();
    }
  }

 private:
  struct Stage {
    Panel<Sum, tile_rows, tile_depth> a;
    Panel<Sum, tile_columns, tile_depth> b;
  };
  struct Stages {
    Stage of[2];
  };
  struct Sums {
    Pack<Sum, 4> at[patches_down * 4][patches_across];
  };
  struct Fragment {
    Pack<Sum, 4> a[patches_down], b[patches_across];
  };

  // Each 32 threads cover 4 x 8 patches.
  static constexpr int groups_across = column_pitch / 32;
  static WL_DEVICE int first_row() {
    return (thread_id() / (32 * groups_across) * 4 + thread_id() % 32 / 8) * 4;
  }
  static WL_DEVICE int first_column() {
    return (thread_id() / 32 % groups_across * 8 + thread_id() % 8) * 4;
  }

  static WL_DEVICE Fragment read(const Stage& stage, int depth) {
    Fragment fragment;
#pragma unroll
    for (int i = 0; i < patches_down; ++i) {
      fragment.a[i] = load<4>(&stage.a.at[depth][first_row() + i * row_pitch]);
    }
#pragma unroll
    for (int j = 0; j < patches_across; ++j) {
      fragment.b[j] = load<4>(&stage.b.at[depth][first_column() + j * column_pitch]);
    }
    return fragment;
  }

  static WL_DEVICE void multiply(Sums& sums, const Fragment& fragment) {
    constexpr int columns = patches_across * 4;
#pragma unroll
    for (int i = 0; i < patches_down * 4; ++i) {
#pragma unroll
      for (int step = 0; step < columns; ++step) {
        // Turning round at the end of each row reuses an operand that is still at hand.
        const int j = i % 2 ? columns - 1 - step : step;
        Sum& sum = sums.at[i][j / 4].at[j % 4];
        sum = fma(fragment.a[i / 4].at[i % 4], fragment.b[j / 4].at[j % 4], sum);
      }
    }
  }

  template <class LoaderA, class LoaderB>
  static WL_DEVICE void accumulate(Sums& sums, LoaderA a, LoaderB b, i64 depth) {
    auto& stages = shared<Stages>().of;
    const auto fetch = [&] {
      a.fetch(capped(depth, tile_depth));
      b.fetch(capped(depth, tile_depth));
      depth -= tile_depth;
    };
    int current = 1;
    const auto publish = [&] {
      current ^= 1;
      a.stash(stages[current].a);
      b.stash(stages[current].b);
      sync_block();
      return read(stages[current], 0);
    };

    fetch();
    Fragment fragment = publish();
    // Every read runs one step ahead of the arithmetic that hides it.
    for (bool more = true; more;) {
      more = depth > 0;
      if (more) fetch();
#pragma unroll
      for (int step = 1; step <= tile_depth; ++step) {
        const Fragment next = step < tile_depth ? read(stages[current], step) : publish();
        multiply(sums, fragment);
        fragment = next;
      }
    }
  }

  // Takes the first patch, and moves the others up.
  static WL_DEVICE void take_patch(Sums& sums, Pack<Sum, 4> (&patch)[4]) {
    const auto line = [&](int patch, int i) -> Pack<Sum, 4>& {
      return sums.at[patch / patches_across * 4 + i][patch % patches_across];
    };
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      patch[i] = line(0, i);
#pragma unroll
      for (int next = 1; next < patches_down * patches_across; ++next) {
        line(next - 1, i) = line(next, i);
      }
    }
  }

  // Registers cannot be indexed, so these loops stay rolled by moving the next sums to the front.
  template <class Output>
  static WL_DEVICE void write(const Output& output, const Tile& tile, Sums& sums) {
    const auto scaling = output.scaling();
    const bool is_plain = output.is_plain(tile);
#pragma unroll 1
    for (int i = 0; i < patches_down * 4; ++i) {
      const int row = first_row() + i / 4 * row_pitch + i % 4;
      if (row >= tile.rows) break;
#pragma unroll
      for (int j = 0; j < patches_across; ++j) {
        write_pack(output, scaling, is_plain, tile, row, first_column() + j * column_pitch,
                   sums.at[0][j]);
      }
#pragma unroll
      for (int next = 1; next < patches_down * 4; ++next) {
#pragma unroll
        for (int j = 0; j < patches_across; ++j) sums.at[next - 1][j] = sums.at[next][j];
      }
    }
  }
};

}  // namespace wl
