// How a wave's 16 rows of sums leave Hopper's registers.
#pragma once
#include "hopper.h"
#include "piece_writer.h"

namespace wl::hopper {

using Staged = tile::StagedSums<f32, line_elements>;

template <class T, int Columns>
class WaveWriter {
 public:
  using Sums = f32[Columns / 2];

  // `memory` is the wave's own, and has room for one staged piece.
  WL_DEVICE WaveWriter(const Output<T>& output, u8* memory) : output(output), memory(memory) {}

  // TMA writes whole 16 bytes, and would spill over the end of a ragged line.
  WL_DEVICE bool can_map(const Tile& own) const {
    return output.epilogue.is_bare && own.columns % 8 == 0 && output.keeps(own);
  }

  // Rounds each 64 columns into one half of the memory, while TMA stores the other half.
  WL_DEVICE void write_mapped(const TensorMap& map, const Tile& own, const Sums& sums) {
#pragma unroll
    for (int first = 0; first < Columns; first += line_elements) {
      if (own.rows <= 0 || first >= own.columns) break;
      u8* const half = memory + mapped_pieces++ % 2 * (Staged::bytes / 2);
      if (lane_id() == 0) wait_store_reads<1>();
      sync_wave();
#pragma unroll
      for (int i = 0; i < 4; ++i) put_square<T>(half, i * 16, sums + first / 2 + i * 8);
      fence_for_copies();
      sync_wave();
      if (lane_id() == 0) {
        store_tile(map, half, int(own.column) + first, int(own.row), int(own.batch));
        commit_stores();
      }
    }
  }

  // A blank tile, of a phase with no taps, has stale sums. To clear them would stall all products.
  WL_DEVICE void write(const Tile& own, const Sums& sums, bool is_blank = false) const {
    if (own.rows <= 0) return;
    if (!is_half<T> && !is_blank && output.epilogue.is_bare && output.runs_down)
      return scatter(own, sums);
    fetch_residual(own);
    finish();
    const Staged staged = {reinterpret_cast<f32*>(memory)};
#pragma unroll 1
    for (int first = 0; first < own.columns; first += line_elements) {
      const PieceWriter<T, Staged> writer(output, own.part(0, first, 16, line_elements));
      sync_wave();
#pragma unroll 1
      for (int i = lane_id(); is_blank && i < 16 * line_elements / 4; i += wave_size) {
        store<4>(staged.memory + 4 * i, {});
      }
#pragma unroll
      for (int i = 0; i < Columns / 4; ++i) {
        if (is_blank || i / 16 * line_elements != first) continue;
        store(staged.at(own_row(i % 2), own_column() + i % 16 / 2 * 8), pair(sums, i / 2, i % 2));
      }
      sync_wave();
      writer.write(0, staged);
    }
    sync_wave();
  }

  WL_DEVICE void set_aside(f32* slot, int pitch, const Tile& own, const Sums& sums) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (own_row(half) >= own.rows) break;
#pragma unroll
      for (int i = 0; i < Columns / 8; ++i) {
        store(slot + own_row(half) * pitch + i * 8 + own_column(), pair(sums, i, half));
      }
    }
  }

  // TMA may still be reading the memory.
  WL_DEVICE void finish() const {
    if (lane_id() == 0) wait_store_reads<0>();
  }

 private:
  static WL_DEVICE Pack<f32, 2> pair(const Sums& sums, int eighth, int half) {
    return {sums[eighth * 4 + half * 2], sums[eighth * 4 + half * 2 + 1]};
  }

  // Starts bringing the residual of the later pieces into the L2 cache.
  WL_DEVICE void fetch_residual(const Tile& own) const {
    const int row = lane_id() % 16;
    if (!output.epilogue.has_residual || !output.is_matrix || !output.has_packs || row >= own.rows)
      return;
    const T* const line = output.line(own.batch, own.row + row) + own.column;
    for (int column = lane_id() / 16 * line_elements; column < own.columns;
         column += 2 * line_elements) {
      wl::prefetch(reinterpret_cast<const u8*>(line + column) + output.epilogue.residual_distance);
    }
  }

  // Lanes that hold one column have neighbouring rows, which suits an image whose channels are
  // first.
  WL_DEVICE void scatter(const Tile& own, const Sums& sums) const {
    const i64 stride = output.column_stride;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      T* place =
          own_row(half) < own.rows ? output.line(own.batch, own.row + own_row(half)) : nullptr;
      if (!place) continue;
      place += (own.column + own_column()) * stride;
#pragma unroll
      for (int i = 0; i < Columns / 8; ++i, place += 8 * stride) {
        const Pack<T, 2> values = narrowed<T>(pair(sums, i, half));
        if (i * 8 + own_column() < own.columns) place[0] = values.at[0];
        if (i * 8 + own_column() + 1 < own.columns) place[stride] = values.at[1];
      }
    }
  }

  const Output<T>& output;
  u8* memory;
  u32 mapped_pieces = 0;
};

}  // namespace wl::hopper
