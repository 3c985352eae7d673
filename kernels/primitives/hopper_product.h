// Hopper's main loop of GEMM and implicit-GEMM convolution, with a warpgroup for every 64 rows.
//
// It multiplies 16-bit elements. If the element is f32, each step is instead three stages of bf16,
// which are the planes of split.h.
//
// A Problem has `grid`, `output`, `output_map` and `output_is_mapped`. For its Loader, see
// hopper_pipeline.h.
#pragma once
#include "epilogue.h"
#include "hopper_pipeline.h"
#include "split.h"

namespace wl::hopper {

// Elements in one line of a tile, and so the depth of one stage.
constexpr int line_elements = line_bytes / 2;
// A transposed operand is cut into slabs of 64 rows or columns, with one line for each depth.
constexpr int slab_bytes = line_elements * line_bytes;

// One wave's 16 rows by 64 columns, in shared memory. Each eight columns lie together.
struct PieceOfSums {
  f32* memory;

  WL_DEVICE f32* at(int row, int column) const {
    return memory + row * line_elements + (column ^ row % 8 * 8);
  }
};

// Passes the sums to the output one by one. An output may have an overload that is quicker.
template <class Output, class T>
WL_DEVICE void finish_piece(const Output& output, const Scaling<T>& scaling, const Tile& piece,
                            const PieceOfSums& sums) {
#pragma unroll 1
  for (int i = lane_id(); i < piece.rows * line_elements; i += wave_size) {
    const int row = i / line_elements, column = i % line_elements;
    if (column >= piece.columns) continue;
    output.finish(scaling, piece.batch, piece.row + row, piece.column + column,
                  *sums.at(row, column));
  }
}

// Hands the output a wave's sums piece by piece. This too may have a quicker overload.
template <class Output, class T, int Count>
WL_DEVICE void finish_tile(const Output& output, const Scaling<T>& scaling, const Tile& tile,
                           int wave, const f32 (&sums)[Count], const PieceOfSums& buffer) {
#pragma unroll 1
  for (int first = 0; first < tile.columns && wave * 16 < tile.rows; first += line_elements) {
    sync_wave();
#pragma unroll
    for (int i = 0; i < Count / 2; ++i) {
      if (i / 16 * line_elements != first) continue;
      store<2>(buffer.at(own_row(i % 2), own_column() + i % 16 / 2 * 8),
               {sums[i * 2], sums[i * 2 + 1]});
    }
    sync_wave();
    const Tile piece = {tile.batch, tile.row + wave * 16, tile.column + first,
                        smaller(tile.rows - wave * 16, 16),
                        smaller(tile.columns - first, line_elements)};
    finish_piece(output, scaling, piece, buffer);
  }
}

// A wave writes its 16 rows in pieces of 64 columns, through two buffers in turn.
constexpr int piece_bytes = 16 * line_bytes;

template <class Config>
using ProductPipeline =
    Pipeline<Config, line_elements, sizeof(typename Config::Element) == 4 ? split_planes : 1,
             2 * piece_bytes>;

template <class Config, bool ATransposed, bool BTransposed>
struct Product : ProductPipeline<Config> {
  using T = typename Config::Element;
  static constexpr int tile_rows = Config::tile_rows, tile_columns = Config::tile_columns;
  static constexpr bool is_split = sizeof(T) == 4;
  static_assert(Config::multiplying_waves * 16 == tile_rows);

  template <class Loader, class Problem>
  static WL_DEVICE void solve(const Problem& problem) {
    Product::template feed<Loader>(problem,
                                   [&](Ring ring, int wave) { consume(problem, ring, wave); });
  }

 private:
  using Ring = typename ProductPipeline<Config>::Ring;
  using Sums = f32[tile_columns / 2];

  template <class Problem>
  static WL_DEVICE void consume(const Problem& problem, Ring ring, int wave) {
    Sums sums = {};
    const Scaling<T> scaling = problem.output.scaling();
    u8* const buffers = ring.memory.own[wave];
    u32 pieces_written = 0;
    WorkTile work_tile;
    for (WorkTiles<line_elements> work_tiles; work_tiles.next(problem.grid, work_tile);) {
      Tile tile;
      // The last products hide the divisions.
      const auto locate = [&] {
        tile = problem.grid.template tile<tile_rows, tile_columns>(work_tile.tile);
      };
      if constexpr (is_split) {
        sum_planes(sums, ring, wave, work_tile.steps);
        locate();
      } else {
        sum(sums, ring, wave, work_tile.steps, locate);
      }

      if (work_tile.slot >= 0) {
        set_aside(problem.grid.stream_k.template slot<f32>(work_tile.slot), tile, wave, sums);
      } else if (is_split || !problem.output.is_plain(tile)) {
        // TMA may still be reading an earlier tile's pieces.
        if (lane_id() == 0) wait_store_reads<0>();
        finish_tile(problem.output, scaling, tile, wave, sums,
                    PieceOfSums{reinterpret_cast<f32*>(buffers)});
      } else if constexpr (!is_split) {
#pragma unroll
        for (int first = 0; first < tile_columns; first += line_elements) {
          const Tile piece = {tile.batch, tile.row + wave * 16, tile.column + first,
                              tile.rows - wave * 16, tile.columns - first};
          if (piece.rows <= 0 || piece.columns <= 0) break;
          write(problem, scaling, piece, sums + first / 2,
                buffers + pieces_written++ % 2 * piece_bytes);
        }
      }
    }
    if (lane_id() == 0) wait_store_reads<0>();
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
    ring.give_back(previous);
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
      commit_products();
      wait_products<1>();
      ring.give_back(low);
      multiply<bf16>(part, ring, {middle, high}, wave, true);
      multiply<bf16>(part, ring, {high, middle}, wave, true);
      multiply<bf16>(part, ring, {high, high}, wave, true);
      commit_products();
      wait_products<0>();
      pin(part);
      ring.give_back(high);
      ring.give_back(middle);
#pragma unroll
      for (int i = 0; i < tile_columns / 2; ++i) sums[i] += part[i];
    }
  }

  // `from` has the stage of each operand.
  template <class Factor>
  static WL_DEVICE void multiply(Sums& sums, const Ring& ring, const u32 (&from)[2], int wave,
                                 bool accumulate) {
    const auto& stages = ring.memory.stage;
    const u32 a = describe(shared_address(stages[from[0]].a) + wave / 4 * slab_bytes, slab_bytes);
    const u32 b = describe(shared_address(stages[from[1]].b), slab_bytes);
    // A descriptor counts in 16 bytes, and each product takes 16 of the depth.
    constexpr int a_step = ATransposed ? line_bytes : 2, b_step = BTransposed ? line_bytes : 2;
#pragma unroll
    for (int i = 0; i < line_elements / 16; ++i) {
      product<Factor, ATransposed, BTransposed>(sums, a + i * a_step, b + i * b_step,
                                                accumulate || i > 0);
    }
  }

  static WL_DEVICE void set_aside(f32* slot, const Tile& tile, int wave, const Sums& sums) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = wave * 16 + own_row(half);
      if (row >= tile.rows) break;
#pragma unroll
      for (int i = 0; i < tile_columns / 8; ++i) {
        store<2>(slot + row * tile_columns + i * 8 + own_column(),
                 {sums[i * 4 + half * 2], sums[i * 4 + half * 2 + 1]});
      }
    }
  }

  // Scales the sums of one piece, and adds the old outputs.
  template <class Problem>
  static WL_DEVICE void blend(const Problem& problem, const Scaling<T>& scaling, const Tile& piece,
                              f32* sums) {
    if (scaling.alpha != 1) {
#pragma unroll
      for (int i = 0; i < 32; ++i) sums[i] = scaling.scaled(sums[i]);
    }
    if (!scaling.reads_output()) return;
    const i64 stride = problem.output.column_stride;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int columns = own_row(half) < piece.rows ? piece.columns - own_column() : 0;
      const T* old = problem.output.row(piece.batch, piece.row + own_row(half)) +
                     (piece.column + own_column()) * stride;
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        f32& sum = sums[i / 2 * 4 + half * 2 + i % 2];
        sum = fma(scaling.beta, widen(i / 2 * 8 + i % 2 < columns ? *old : T{}), sum);
        old += i % 2 ? 7 * stride : stride;
      }
    }
  }

  template <class Problem>
  static WL_DEVICE void write(const Problem& problem, const Scaling<T>& scaling, const Tile& piece,
                              f32* sums, u8* buffer) {
    blend(problem, scaling, piece, sums);
    if (lane_id() == 0) wait_store_reads<1>();
    sync_wave();
#pragma unroll
    for (int i = 0; i < 4; ++i) put_square<T>(buffer, i * 16, sums + i * 8);
    fence_for_copies();
    sync_wave();
    // TMA writes whole 16 bytes, and would spill over the end of a ragged line.
    const bool is_ragged = piece.columns < line_elements && piece.columns % 8 != 0;
    if (!problem.output_is_mapped || is_ragged) {
      scatter(problem.output, piece, buffer);
    } else if (lane_id() == 0) {
      store_tile(problem.output_map, buffer, int(piece.column), int(piece.row), int(piece.batch));
    }
    // Committed even when empty, so that the wait above counts pieces.
    if (lane_id() == 0) commit_stores();
  }

  // For outputs that TMA cannot address. Lanes run along whichever way is contiguous.
  template <class Output>
  static WL_DEVICE void scatter(const Output& output, const Tile& piece, const u8* buffer) {
    const int lanes_across = output.column_stride == 1 ? wave_size : 2;
    const int rows = smaller(piece.rows, 16), columns = smaller(piece.columns, line_elements);
#pragma unroll 1
    for (int row = lane_id() / lanes_across; row < rows; row += wave_size / lanes_across) {
      T* line = output.row(piece.batch, piece.row + row) + piece.column * output.column_stride;
#pragma unroll 1
      for (int column = lane_id() % lanes_across; column < columns; column += lanes_across) {
        line[column * output.column_stride] =
            *reinterpret_cast<const T*>(buffer + swizzled(row, column * 2));
      }
    }
  }
};

}  // namespace wl::hopper
