// The portable main loop of GEMM and implicit-GEMM convolution: plain multiply-adds over
// double-buffered panels in shared memory. It is right at any wave size.
//
// A problem has a `grid` and an `output`. Each work tile gets a loader for each operand, whose
// `fetch()` reads the next step into registers, with zeros past the edges, and whose `stash(panel)`
// puts that in shared memory.
#pragma once
#include "chains.h"
#include "output.h"

// The largest tile's shared memory leaves CDNA one wave on a SIMD, where WL_BOUNDS asks for two.
#if defined(__AMDGCN__)
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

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
struct PortableLoop {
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

  template <class LoaderA, class LoaderB, class Problem>
  static WL_DEVICE void solve(const Problem& problem) {
    WorkTile work;
    for (WorkTiles work_tiles; work_tiles.next(reread(problem).grid, work);) {
      const Tile tile = reread(problem).grid.tile_of_any_grid(work.tile, tile_rows, tile_columns);
      if (reread(problem).output.skips(tile)) continue;
      Sums sums = {};
      if (work.steps > 0) {
        LoaderA a(reread(problem), tile, work.first_step);
        LoaderB b(reread(problem), tile, work.first_step);
        add_in_chains<Sum, Config::carries>(sums, work.steps, problem.grid.chain_steps,
                                            [&](int steps) { accumulate(sums, a, b, steps); });
      }
      write(reread(problem), tile, work, sums);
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
  static WL_DEVICE void accumulate(Sums& sums, LoaderA& a, LoaderB& b, int steps) {
    auto& stages = shared<Stages>().of;
    const auto fetch = [&] {
      a.fetch();
      b.fetch();
      --steps;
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
      more = steps > 0;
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

  // Registers cannot be indexed, so this loop stays rolled by moving the next sums to the front.
  template <class Problem>
  static WL_DEVICE void write(const Problem& problem, const Tile& tile, const WorkTile& work,
                              Sums& sums) {
#pragma unroll 1
    for (int turn = 0; turn < patches_down * patches_across; ++turn) {
      const int top = first_row() + turn / patches_across * row_pitch;
      const int left = first_column() + turn % patches_across * column_pitch;
      Pack<Sum, 4> patch[4];
      take_patch(sums, patch);
      if constexpr (Config::is_scaled) {
#pragma unroll
        for (int i = 0; i < 4; ++i) problem.scales.apply(tile, top + i, left, patch[i]);
      }
      if (work.slot < 0) {
        problem.output.write(tile.part(top, left, 4, 4), patch);
        continue;
      }
      Sum* const slot = problem.grid.stream_k.template slot<Sum>(work.slot);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (top + i < tile.rows) store(slot + (top + i) * tile_columns + left, patch[i]);
      }
    }
  }
};

}  // namespace wl
