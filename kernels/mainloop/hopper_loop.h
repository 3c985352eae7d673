// Hopper's main loop of GEMM and implicit-GEMM convolution, with a warpgroup for every 64 rows.
//
// It multiplies elements of 16 bits, and those of 8 that lie along the depth. If the element is
// f32, each step is instead three stages of bf16, which are the planes of split.h.
//
// A problem has `grid`, `output`, `output_map` and `output_is_mapped`. For its Loader, see
// hopper_pipeline.h.
#pragma once
#include "chains.h"
#include "hopper_pipeline.h"
#include "hopper_writer.h"
#include "split.h"

namespace wl::hopper {

// A transposed operand is cut into slabs of 64 rows or columns, with one line for each depth.
constexpr int slab_bytes = line_elements * line_bytes;

template <class Config>
using LoopPipeline =
    Pipeline<Config, Config::tile_depth, is_same<typename Config::Element, f32> ? split_planes : 1,
             staging_bytes>;

template <class Config, bool ATransposed, bool BTransposed>
struct WarpgroupLoop : LoopPipeline<Config> {
  using T = typename Config::Element;
  static constexpr int tile_rows = Config::tile_rows, tile_columns = Config::tile_columns;
  static constexpr bool is_split = is_same<T, f32>;
  static_assert(Config::multiplying_waves * 16 == tile_rows);

  template <class Loader, bool MayHaveResidual = false, class Problem>
  static WL_DEVICE void solve(const Problem& problem) {
    WarpgroupLoop::template feed<Loader>(
        problem, [&](Ring ring, int wave) { consume<MayHaveResidual>(problem, ring, wave); });
  }

 private:
  using Ring = typename LoopPipeline<Config>::Ring;
  using Sum = Wide<T>;
  using Sums = Sum[tile_columns / 2];
  using Result = typename Config::Result;

  template <bool MayHaveResidual, class Problem>
  static WL_DEVICE void consume(const Problem& problem, Ring ring, int wave) {
    Sums sums = {};
    WaveWriter<Result, tile_columns> writer(problem.output, ring.memory.own[wave]);
    const auto own_part = [&](const WorkTile& work) {
      return problem.grid.tile(work.tile, tile_rows, tile_columns)
          .part(wave * 16, 0, 16, tile_columns);
    };
    WorkTile work;
    for (WorkTiles work_tiles; work_tiles.next(problem.grid, work);) {
      // A tile further ahead would often be evicted before its turn.
      if (MayHaveResidual && problem.output.epilogue.has_residual)
        writer.fetch_addend(own_part(work));
      Tile own;
      // The last products hide the divisions.
      const auto locate = [&] { own = own_part(work); };
      const auto add = [&](int steps) {
        if constexpr (is_split) {
          sum_planes(sums, ring, wave, steps), locate();
        } else if constexpr (is_fp8<T>) {
          sum_steps(sums, ring, wave, steps), locate();
        } else {
          sum(sums, ring, wave, steps, locate);
        }
      };
      add_in_chains<Sum, Config::carries>(sums, work.steps, problem.grid.chain_steps, add);
      if constexpr (Config::is_scaled) scale(sums, problem.scales, own);

      if (work.slot >= 0) {
        Sum* const slot = problem.grid.stream_k.template slot<Sum>(work.slot);
        writer.set_aside(slot + wave * 16 * tile_columns, tile_columns, own, sums);
        continue;
      }
      if constexpr (is_half<Result>) {
        if (work.steps > 0 && problem.output_is_mapped && writer.can_map(own)) {
          writer.write_mapped(problem.output_map, own, sums);
          continue;
        }
        if (const QuickEpilogue<Result> quick(problem.output, own); writer.is_quick(quick)) {
          const TensorMap* const map = problem.output_is_mapped ? &problem.output_map : nullptr;
          writer.write_quickly(quick, map, own, sums, work.steps == 0);
          continue;
        }
      }
      writer.write(own, sums, work.steps == 0);
    }
    writer.finish();
  }

  template <class Meanwhile>
  static WL_DEVICE void sum(Sums& sums, Ring& ring, int wave, int steps, Meanwhile meanwhile) {
    u32 previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const u32 stage = ring.take();
      begin_products();
      multiply<T>(sums, ring, {stage, stage}, wave, step > 0);
      commit_products();
      wait_products<1>();
      if (step > 0) ring.give_back(previous);
      previous = stage;
    }
    meanwhile();
    wait_products<0>();
    pin(sums);
    if (steps > 0) ring.give_back(previous);
  }

  // Tensor cores keep only 13 bits of a sum of fp8, so the steps are added in ordinary arithmetic.
  static WL_DEVICE void sum_steps(Sums& sums, Ring& ring, int wave, int steps) {
    // The widest tile has registers for a part of its columns at a time.
    constexpr int columns = tile_columns > 128 ? 64 : tile_columns, together = 4;
    f32 parts[2][columns / 2] = {};
#pragma unroll
    for (f32& sum : sums) sum = 0;
#pragma unroll 1
    for (; steps >= together; steps -= together) add_steps<together>(sums, parts, ring, wave);
#pragma unroll 1
    for (; steps > 0; --steps) add_steps<1>(sums, parts, ring, wave);
  }

  // While one part is added, the cores multiply the other.
  template <int Steps, int N>
  static WL_DEVICE void add_steps(Sums& sums, f32 (&parts)[2][N], Ring& ring, int wave) {
    constexpr int in_step = tile_columns / 2 / N, turns = Steps * in_step;
    u32 stages[Steps];
#pragma unroll
    for (int turn = 0; turn <= turns; ++turn) {
      if (turn < turns) {
        u32& stage = stages[turn / in_step];
        if (turn % in_step == 0) stage = ring.take();
        begin_products();
        multiply<T>(parts[turn % 2], ring, {stage, stage}, wave, false, turn % in_step * 2 * N);
        commit_products();
      }
      if (turn == 0) continue;
      turn < turns ? wait_products<1>() : wait_products<0>();
      const int done = turn - 1;
      pin(parts[done % 2]);
      if (turn % in_step == 0) ring.give_back(stages[done / in_step]);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[done % in_step * N + i] += parts[done % 2][i];
    }
  }

  template <class Scales>
  static WL_DEVICE void scale(Sums& sums, const Scales& scales, const Tile& own) {
    if (own.rows <= 0) return;
    if (scales.rows.data) {
      const f32 of_rows[] = {scales.of_row(own, own_row(0)), scales.of_row(own, own_row(1))};
#pragma unroll
      for (int i = 0; i < tile_columns / 2; ++i) sums[i] *= of_rows[i / 2 % 2];
    }
    if (!scales.columns.data) return;
    f32 of_columns[tile_columns / wave_size];
#pragma unroll
    for (int i = 0; i < tile_columns / wave_size; ++i)
      of_columns[i] = scales.of_column(own, i * wave_size + pinned_lane());
    each_column(of_columns,
                [&](int at, f32 factor) { sums[at] *= factor, sums[at + 2] *= factor; });
  }

  // The lanes take turns at holding a value for each column. Calls `visit(at, value)` for the
  // lane's own columns, whose sums are `at` and two further.
  template <class Visit>
  static WL_DEVICE void each_column(const f32 (&values)[tile_columns / wave_size], Visit visit) {
#pragma unroll
    for (int i = 0; i < tile_columns / 4; ++i) {
      const int column = i / 2 * 8 + i % 2;
      visit(i / 2 * 4 + i % 2,
            shuffle(values[column / wave_size], column % wave_size + own_column()));
    }
  }

  // Three of the nine products of planes are below f32's precision. Tensor cores truncate what they
  // add up, so the small products go first, and the steps are added in ordinary arithmetic.
  static WL_DEVICE void sum_planes(Sums& sums, Ring& ring, int wave, int steps) {
    Sums part = {};
#pragma unroll
    for (f32& sum : sums) sum = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const u32 low = ring.take(), high = ring.take();
      begin_products();
      multiply<bf16>(part, ring, {low, high}, wave, false);
      multiply<bf16>(part, ring, {high, low}, wave, true);
      commit_products();
      const u32 middle = ring.take();
      begin_products();
      multiply<bf16>(part, ring, {middle, middle}, wave, true);
      multiply<bf16>(part, ring, {middle, high}, wave, true);
      multiply<bf16>(part, ring, {high, middle}, wave, true);
      multiply<bf16>(part, ring, {high, high}, wave, true);
      commit_products();
      wait_products<0>();
      pin(part);
      f32 unit = split_product_unit;
      if (__builtin_expect(any_not_finite(part), false) && would_spoil(part, sums)) {
        multiply_joined(part, ring, {low, high, middle}, wave);
        unit = 1;
      }
      ring.give_back(low), ring.give_back(high), ring.give_back(middle);
#pragma unroll
      for (int i = 0; i < tile_columns / 2; ++i) sums[i] = fma(part[i], unit, sums[i]);
    }
  }

  // A sum that is NaN stays so, whatever is added.
  static WL_DEVICE bool would_spoil(const Sums& part, const Sums& sums) {
    bool spoils = false;
#pragma unroll
    for (int i = 0; i < tile_columns / 2; ++i) spoils |= !is_finite(part[i]) & (sums[i] == sums[i]);
    return ballot(spoils) != 0;
  }

  // One step of the planes in these stages, by multiply-adds.
  static WL_DEVICE void multiply_joined(Sums& part, const Ring& ring,
                                        const u32 (&from)[split_planes], int wave) {
#pragma unroll
    for (f32& sum : part) sum = 0;
#pragma unroll 1
    for (int depth = 0; depth < line_elements; ++depth) {
      const auto element = [&](auto operand, bool is_transposed, int line) {
        const int place = is_transposed ? line / line_elements * slab_bytes +
                                              swizzled(depth, line % line_elements * 2)
                                        : swizzled(line, depth * 2);
        return joined([&](Plane plane) {
          return *reinterpret_cast<const u16*>(ring.memory.stage[from[plane]].*operand + place);
        });
      };
      using Stage = typename LoopPipeline<Config>::Stage;
      const f32 a[] = {element(&Stage::a, ATransposed, wave * 16 + own_row(0)),
                       element(&Stage::a, ATransposed, wave * 16 + own_row(1))};
      f32 b[tile_columns / wave_size];
#pragma unroll
      for (int i = 0; i < tile_columns / wave_size; ++i)
        b[i] = element(&Stage::b, BTransposed, i * wave_size + pinned_lane());
      each_column(b, [&](int at, f32 factor) {
        part[at] = fma(a[0], factor, part[at]), part[at + 2] = fma(a[1], factor, part[at + 2]);
      });
    }
    fence_for_copies();
    sync_wave();
  }

  // `from` has the stage of each operand.
  template <class Factor, int N>
  static WL_DEVICE void multiply(Sum (&sums)[N], const Ring& ring, const u32 (&from)[2], int wave,
                                 bool accumulate, int first_column = 0) {
    const auto& stages = ring.memory.stage;
    const u32 a = describe(shared_address(stages[from[0]].a) + wave / 4 * slab_bytes, slab_bytes);
    const u32 b =
        describe(shared_address(stages[from[1]].b) + first_column * line_bytes, slab_bytes);
    // A descriptor counts in 16 bytes, and each product takes 32 bytes of the depth.
    constexpr int a_step = ATransposed ? line_bytes : 2, b_step = BTransposed ? line_bytes : 2;
#pragma unroll
    for (int i = 0; i < line_bytes / 32; ++i) {
      product<Factor, ATransposed, BTransposed>(sums, a + i * a_step, b + i * b_step,
                                                accumulate || i > 0);
    }
  }
};

}  // namespace wl::hopper
