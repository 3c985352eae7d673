// Hopper's main loop of GEMM and implicit-GEMM convolution, for 16-bit elements.
//
// Blocks are persistent. In each, one thread has the copy engine fill a ring of stages, while one
// warpgroup for every 64 rows multiplies them. The loads run on into the next tile while the sums
// of the last are being written.
//
// A Problem has `grid`, `output`, `output_map` and `output_is_mapped`. A Loader is made
// from the problem and a tile, and each `load(a, b, barrier)` starts the copies of the next stage.
#pragma once
#include "epilogue.h"
#include "hopper.h"
#include "tile_grid.h"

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

template <class Config, bool ATransposed, bool BTransposed>
struct Product {
  using T = typename Config::Element;
  static constexpr int tile_rows = Config::tile_rows, tile_columns = Config::tile_columns;
  static constexpr int stages = Config::stages;
  static constexpr int multiplying_waves = tile_rows / 16;
  // The widest tile's sums leave an even share of the registers no room for the epilogue. The
  // loading thread then has a whole warpgroup, which gives up most of its own.
  static constexpr bool trades_registers = tile_columns == 256;
  static constexpr int threads = (multiplying_waves + (trades_registers ? 4 : 1)) * wave_size;
  static constexpr int blocks_per_unit = 1;

  template <class Loader, class Problem>
  static WL_DEVICE void solve(const Problem& problem) {
    u8* const start = dynamic_shared();
    Memory& memory = *reinterpret_cast<Memory*>(start + (0u - shared_address(start)) % atom_bytes);
    if (thread_id() == 0) {
      for (int stage = 0; stage < stages; ++stage) {
        init(memory.filled[stage], 1);
        init(memory.emptied[stage], multiplying_waves);
      }
      fence_barrier_init();
    }
    sync_block();

    // The shuffle shows the compiler that the whole wave takes the same branch.
    const int wave = shuffle_bits(wave_id(), 0);
    if (wave < multiplying_waves) {
      if constexpr (trades_registers) claim_registers<224>();
      consume(problem, memory, wave);
    } else {
      if constexpr (trades_registers) release_registers<56>();
      if (wave == multiplying_waves && lane_id() == 0) produce<Loader>(problem, memory);
    }
  }

 private:
  // A wave writes its 16 rows in pieces of 64 columns, through two buffers in turn.
  static constexpr int piece_bytes = 16 * line_bytes;

  struct Stage {
    u8 a[tile_rows * line_bytes], b[tile_columns * line_bytes];
  };
  struct Memory {
    Stage stage[stages];
    u8 pieces[multiplying_waves][2][piece_bytes];
    Barrier filled[stages], emptied[stages];
  };
  static_assert(sizeof(Memory) + atom_bytes <= Config::shared_bytes);

  struct Ring {
    u32 stage = 0, lap = 0;

    WL_DEVICE void advance() {
      if (++stage == stages) stage = 0, lap ^= 1;
    }
  };

  // Thread t of a wave holds, for each 8 columns, two neighbours in rows t / 4 and t / 4 + 8.
  using Sums = f32[tile_columns / 2];

  template <class Problem>
  static WL_DEVICE int steps(const Problem& problem, i64 index) {
    return int(u64(problem.grid.depth_of(index) + line_elements - 1) / line_elements);
  }

  template <class Loader, class Problem>
  static WL_DEVICE void produce(const Problem& problem, Memory& memory) {
    Ring ring;
    for (i64 index = block_id(); index < problem.grid.tiles; index += block_count()) {
      Loader loader(problem, problem.grid.template tile<tile_rows, tile_columns>(index));
      for (int step = steps(problem, index); step > 0; --step, ring.advance()) {
        wait(memory.emptied[ring.stage], ring.lap ^ 1);
        arrive_expecting(memory.filled[ring.stage], sizeof(Stage));
        Stage& stage = memory.stage[ring.stage];
        loader.load(stage.a, stage.b, memory.filled[ring.stage]);
      }
    }
  }

  template <class Problem>
  static WL_DEVICE void consume(const Problem& problem, Memory& memory, int wave) {
    Ring ring;
    Sums sums = {};
    const Scaling<T> scaling = problem.output.scaling();
    u32 pieces_written = 0;
    for (i64 index = block_id(); index < problem.grid.tiles; index += block_count()) {
      u32 previous = 0;
#pragma unroll 1
      for (int step = 0, end = steps(problem, index); step < end; ++step, ring.advance()) {
        wait(memory.filled[ring.stage], ring.lap);
        multiply(sums, memory.stage[ring.stage], wave / 4, step > 0);
        wait_products<1>();
        if (step > 0 && lane_id() == 0) arrive(memory.emptied[previous]);
        previous = ring.stage;
      }
      const Tile tile = problem.grid.template tile<tile_rows, tile_columns>(index);
      wait_products<0>();
      pin(sums);
      if (lane_id() == 0) arrive(memory.emptied[previous]);

      auto& buffers = memory.pieces[wave];
      if (!problem.output.is_plain(tile)) {
        finish(problem.output, scaling, tile, wave, sums, {reinterpret_cast<f32*>(buffers)});
        continue;
      }
#pragma unroll
      for (int first = 0; first < tile_columns; first += line_elements) {
        const Tile piece = {tile.batch, tile.row + wave * 16, tile.column + first,
                            tile.rows - wave * 16, tile.columns - first};
        if (piece.rows <= 0 || piece.columns <= 0) break;
        write(problem, scaling, piece, sums + first / 2, buffers[pieces_written++ % 2]);
      }
    }
    if (lane_id() == 0) wait_store_reads<0>();
  }

  static WL_DEVICE void multiply(Sums& sums, const Stage& stage, int warpgroup, bool accumulate) {
    const u64 a = describe(shared_address(stage.a) + warpgroup * slab_bytes, slab_bytes);
    const u64 b = describe(shared_address(stage.b), slab_bytes);
    // A descriptor counts in 16 bytes, and each product takes 16 of the depth.
    constexpr int a_step = ATransposed ? line_bytes : 2, b_step = BTransposed ? line_bytes : 2;
    begin_products();
#pragma unroll
    for (int i = 0; i < line_elements / 16; ++i) {
      product<T, ATransposed, BTransposed>(sums, a + i * a_step, b + i * b_step,
                                           accumulate || i > 0);
    }
    commit_products();
  }

  static WL_DEVICE int own_row(int half) { return lane_id() / 4 + half * 8; }
  static WL_DEVICE int own_column() { return lane_id() % 4 * 2; }

  // Scales the sums of one piece, and adds the old outputs.
  template <class Problem>
  static WL_DEVICE void blend(const Problem& problem, const Scaling<T>& scaling, const Tile& piece,
                              f32* sums) {
#pragma unroll
    for (int i = 0; i < 32; ++i) sums[i] = scaling.scaled(sums[i]);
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
    for (int i = 0; i < 16; ++i) {
      u8* place = buffer + swizzled(own_row(i % 2), (own_column() + i / 2 * 8) * sizeof(T));
      store<2>(reinterpret_cast<T*>(place), {narrow<T>(sums[i * 2]), narrow<T>(sums[i * 2 + 1])});
    }
    fence_before_store();
    sync_wave();
    // The copy engine writes whole 16 bytes, and would spill over the end of a ragged line.
    const bool is_ragged = piece.columns < line_elements && piece.columns % 8 != 0;
    if (!problem.output_is_mapped || is_ragged) {
      scatter(problem.output, piece, buffer);
    } else if (lane_id() == 0) {
      store_tile(problem.output_map, buffer, int(piece.column), int(piece.row), int(piece.batch));
    }
    // Committed even when empty, so that the wait above counts pieces.
    if (lane_id() == 0) commit_stores();
  }

  // Hands the output its pieces through both of the wave's buffers. No tile of such an output is
  // plain, so the copy engine is not reading them.
  template <class Output>
  static WL_DEVICE void finish(const Output& output, const Scaling<T>& scaling, const Tile& tile,
                               int wave, const Sums& sums, const PieceOfSums& buffer) {
#pragma unroll 1
    for (int first = 0; first < tile.columns && wave * 16 < tile.rows; first += line_elements) {
      sync_wave();
#pragma unroll
      for (int i = 0; i < tile_columns / 4; ++i) {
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

  // For outputs that the copy engine cannot address. Lanes run along whichever way is contiguous.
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
