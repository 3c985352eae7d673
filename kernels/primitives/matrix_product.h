// The main loop of GEMM and implicit-GEMM convolution on a wave's matrix instructions, over
// double-buffered panels in shared memory. It takes the loaders and outputs of tiled_product.h.
#pragma once
#include "matrix_panel.h"
#include "tiled_product.h"

namespace wl {

template <class Config>
struct MatrixProduct {
  using T = typename Config::Element;
  using Sum = Wide<T>;
  static constexpr auto unit = matrix::Unit(Config::unit);
  using Layout = matrix::Layout<unit, T>;
  static constexpr int tile_rows = Config::tile_rows, tile_columns = Config::tile_columns;
  static constexpr int tile_depth = Config::tile_depth;
  static constexpr int waves_across = tile_columns / (4 * Layout::columns);
  static constexpr int threads =
      tile_rows / (Layout::tiles_down * Layout::rows) * waves_across * wave_size;
  static constexpr int blocks_per_unit = Config::blocks_per_unit;
  static_assert(wave_size == (matrix::is_mfma(unit) ? 64 : 32));

  template <class Problem, class LoaderOfA, class LoaderOfB>
  static WL_DEVICE void solve(const Problem& problem, LoaderOfA a, LoaderOfB b) {
    for (i64 index = block_id(); index < problem.grid.tiles; index += block_count()) {
      const Tile tile = reread(problem).grid.template tile<tile_rows, tile_columns>(index);
      if (reread(problem).output.skips(tile)) continue;
      Sums sums = {};
      const i64 depth = reread(problem).grid.depth_of(index);
      if (depth > 0) accumulate(sums, a(tile), b(tile), depth);
      const auto& output = reread(problem).output;
      const auto scaling = output.scaling();
      const bool is_plain = output.is_plain(tile);
      each_patch(sums, [&](int top, int left, Pack<Sum, 4>(&patch)[4]) {
#pragma unroll 1
        for (int row = top; row < smaller(top + 4, tile.rows); ++row) {
          write_pack(output, scaling, is_plain, tile, row, left, patch[0]);
          patch[0] = patch[1], patch[1] = patch[2], patch[2] = patch[3];
        }
      });
    }
  }

  template <class LoaderOfA, class LoaderOfB, class Write>
  static WL_DEVICE void solve_in_patches(const TileGrid& grid, LoaderOfA a, LoaderOfB b,
                                         Write write) {
    for (i64 index = block_id(); index < grid.tiles; index += block_count()) {
      const Tile tile = reread(grid).template tile<tile_rows, tile_columns>(index);
      Sums sums = {};
      accumulate(sums, a(tile), b(tile), grid.depth_of(index));
      each_patch(
          sums, [&](int top, int left, Pack<Sum, 4>(&patch)[4]) { write(tile, top, left, patch); });
    }
  }

 private:
  static constexpr int tiles_down = Layout::tiles_down;
  // Each group of lanes takes one share of a panel's depth, a run at a time.
  static constexpr int share = tile_depth / Layout::groups;
  static constexpr int run = Layout::items * sizeof(T) < 16 ? 16 / sizeof(T) : Layout::items;
  static_assert(share % run == 0);

  struct Sums {
    Pack<Sum, Layout::sums> at[tiles_down][4];
  };

  static WL_DEVICE int wave_top() { return wave_id() / waves_across * tiles_down * Layout::rows; }
  static WL_DEVICE int wave_left() { return wave_id() % waves_across * 4 * Layout::columns; }

  // A quarter as fast, but it flushes nothing. Its sums lie as the 16-bit instruction's do.
  template <class A, class B>
  static WL_DEVICE void multiply_in_f32(Sums& sums, const A& a, const B& b) {
#pragma unroll
    for (int turn = 0; turn < run * tiles_down * 4; ++turn) {
      const int item = turn / (tiles_down * 4), down = turn / 4 % tiles_down, across = turn % 4;
      matrix::product<unit>(sums.at[down][across], Pack<f32, 1>{widen(a.lines[down].at[item])},
                            Pack<f32, 1>{widen(b.lines[across].at[item])});
    }
  }

  // `is_delicate` says whether the sums may be subnormal.
  template <class Stage>
  static WL_DEVICE void multiply(Sums& sums, const Stage& stage, bool& is_delicate) {
    const int line = Layout::line(lane_id()), first_depth = Layout::group(lane_id()) * share;
#pragma unroll
    for (int start = 0; start < share; start += run) {
      matrix::Fragment<T, tiles_down, run> a[Layout::own_rows];
#pragma unroll
      for (int own = 0; own < Layout::own_rows; ++own) {
        a[own] = stage.a.template read<tiles_down, run>(
            wave_top() + Layout::first_row(line + 8 * own), first_depth + start);
      }
      const auto b = stage.b.template read<4, run>(wave_left() + 4 * line, first_depth + start);
      if constexpr (matrix::flushes<unit, T>) {
        if (is_delicate || ballot(matrix::has_tiny<T>(a[0]) || matrix::has_tiny<T>(b)) != 0) {
          multiply_in_f32(sums, a[0], b);
          is_delicate = matrix::IsBf16<T>::value;
          continue;
        }
      }
#pragma unroll
      for (int turn = 0; turn < run / Layout::items * tiles_down * 4; ++turn) {
        const int first = turn / (tiles_down * 4) * Layout::items, down = turn / 4 % tiles_down,
                  across = turn % 4;
        Pack<T, Layout::own_rows * Layout::items> left;
        Pack<T, Layout::items> right;
#pragma unroll
        for (int i = 0; i < Layout::own_rows * Layout::items; ++i) {
          left.at[i] = a[Layout::own_row_of(i)].lines[down].at[first + Layout::item_of(i)];
          if (i < Layout::items) right.at[i] = b.lines[across].at[first + i];
        }
        matrix::product<unit>(sums.at[down][across], left, right);
      }
    }
  }

  template <class LoaderA, class LoaderB>
  static WL_DEVICE void accumulate(Sums& sums, LoaderA a, LoaderB b, i64 depth) {
    using PanelA = matrix::Panel<unit, T, tile_rows, tile_depth, LoaderA::is_along_depth>;
    using PanelB = matrix::Panel<unit, T, tile_columns, tile_depth, LoaderB::is_along_depth>;
    static_assert(matrix::is_free_of_conflicts<PanelA, Layout, true>());
    static_assert(matrix::is_free_of_conflicts<PanelB, Layout, false>());
    struct Stage {
      PanelA a;
      PanelB b;
    };
    struct Stages {
      Stage of[2];
    };
    auto& stages = shared<Stages>().of;

    // The arithmetic on one panel hides the loads of the next.
    a.fetch(capped(depth, tile_depth));
    b.fetch(capped(depth, tile_depth));
    bool is_delicate = false;
    for (int current = 0; depth > 0; current ^= 1) {
      a.stash(stages[current].a);
      b.stash(stages[current].b);
      sync_block();
      depth -= tile_depth;
      if (depth > 0) {
        a.fetch(capped(depth, tile_depth));
        b.fetch(capped(depth, tile_depth));
      }
      multiply(sums, stages[current], is_delicate);
    }
    sync_block();
  }

  // Registers cannot be indexed, so the loop stays rolled by moving the next sums to the front.
  template <class Write>
  static WL_DEVICE void each_patch(Sums& sums, Write write) {
    constexpr int per_tile = 4 / tiles_down;
    const int lane = afresh(lane_id());
#pragma unroll 1
    for (int turn = 0; turn < Layout::sums; turn += per_tile) {
      Pack<Sum, 4> patch[4];
#pragma unroll
      for (int i = 0; i < 4 * tiles_down; ++i) {
        auto& own = sums.at[i / 4][i % 4].at;
#pragma unroll
        for (int j = 0; j < per_tile; ++j) patch[j * tiles_down + i / 4].at[i % 4] = own[j];
#pragma unroll
        for (int j = per_tile; j < Layout::sums; ++j) own[j - per_tile] = own[j];
      }
      write(wave_top() + Layout::first_row(Layout::sum_row(lane, turn)),
            wave_left() + 4 * Layout::sum_column(lane, turn), patch);
    }
  }
};

// The main loop that a tile's `unit` asks for.
template <class Config, bool HasUnit = Config::unit != 0>
struct Product : TiledProduct<Config> {};
template <class Config>
struct Product<Config, true> : MatrixProduct<Config> {};

}  // namespace wl
