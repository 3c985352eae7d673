// How the sums of every matrix core are written: a piece of 16 rows at a time, from shared memory.
#pragma once
#include "chunks.h"
#include "output.h"
#include "staged_sums.h"

namespace wl {

// A wave's writer for some rows of at most `Staged::columns`.
template <class T, class Staged>
class PieceWriter {
  using Sum = Wide<T>;
  static constexpr int pack = chunk_bytes / sizeof(T), lanes_across = Staged::columns / pack;
  static constexpr int rows_at_once = wave_size / lanes_across, turns = Staged::rows / rows_at_once;
  static_assert(rows_at_once * turns == Staged::rows);

 public:
  // A lane has the same columns in every piece, so their bias and normalization are read once.
  WL_DEVICE PieceWriter(const Output<T>& output, const Tile& tile, bool is_used = true)
      : output(output), tile(tile) {
    if (!is_used) return;
    const Epilogue<T>& epilogue = output.epilogue;
    has_packs = output.has_packs &&
                (!output.origin.is_listed || is_aligned<pack>(output.origin[tile.batch]));
    is_quick = has_packs && tile.columns % pack == 0 && output.keeps(tile);
    if (epilogue.is_bare || !is_quick) return;

    const Scaling<T> scaling = epilogue.scaling();
    const Curve curve = epilogue.activation.curve;
    // The quick way adds one tensor, after the normalization.
    const bool adds_once = epilogue.has_residual ? !scaling.reads_output() &&
                                                       epilogue.residual_distance % chunk_bytes == 0
                                                 : !scaling.reads_output() || !epilogue.scale;
    is_quick = adds_once && scaling.alpha != 0 && output.channels_per_row == 0 &&
               (curve == Curve::straight || (curve == Curve::gated && is_half<T>));
    if (!is_quick || own_column() >= tile.columns) return;
    addend_factor = epilogue.has_residual ? 1 : scaling.beta;
    const i64 channel = output.channel(tile.batch, 0, tile.column + own_column());
    affine =
        epilogue.template affine<pack>({{nullptr, 0, pack}, channel, output.channels_per_column});
#pragma unroll
    for (Sum& factor : affine.factor)
      factor = fma(epilogue.is_fused ? factor : 1, scaling.alpha, Sum(0));
  }

  WL_DEVICE void write(int top, const Staged& staged) const {
    if (is_quick) {
#pragma unroll 1
      for (int turn = 0; turn < turns; turn += together) write_packs(top, turn, staged);
    } else {
      write_runs(tile.part(top, 0, Staged::rows, Staged::columns), staged);
    }
  }

 private:
  // The turns whose loads are in flight at once.
  static constexpr int together = turns < 4 ? turns : 4;

  static WL_DEVICE int own_column(u32 lane = pinned_lane()) { return lane % lanes_across * pack; }

  WL_DEVICE void write_packs(int top, int first_turn, const Staged& staged) const {
    const u32 lane = pinned_lane();
    const auto own_row = [&](int turn) -> int { return lane / lanes_across + turn * rows_at_once; };
    if (own_column(lane) >= tile.columns) return;
    const Epilogue<T>& epilogue = output.epilogue;
    const i64 column = tile.column + own_column(lane);
    T* places[together];
    bool exists[together];
    if (output.is_matrix) {
      T* const first = output.origin[tile.batch] + column +
                       (tile.row + top + own_row(first_turn)) * output.row_stride;
#pragma unroll
      for (int i = 0; i < together; ++i) {
        places[i] = first + i * rows_at_once * output.row_stride;
        exists[i] = top + own_row(first_turn + i) < tile.rows;
      }
    } else {
#pragma unroll
      for (int i = 0; i < together; ++i) {
        T* const line = output.line(tile.batch, tile.row + top + own_row(first_turn + i));
        places[i] = line + column;
        exists[i] = line && top + own_row(first_turn + i) < tile.rows;
      }
    }

    Pack<Sum, pack> sums[together];
#pragma unroll
    for (int i = 0; i < together; ++i) {
      sums[i] = staged.template read<pack>(own_row(first_turn + i), own_column(lane));
    }
    const auto each = [&](auto change) {
#pragma unroll
      for (int i = 0; i < together * pack; ++i) {
        Sum& sum = sums[i / pack].at[i % pack];
        sum = change(sum, i / pack, i % pack);
      }
    };
    if (!epilogue.is_bare) {
      each([&](Sum sum, int, int j) { return fma(sum, affine.factor[j], affine.offset[j]); });
      if (addend_factor != 0) {
        Chunk addends[together] = {};
#pragma unroll
        for (int i = 0; i < together; ++i) {
          const u8* const addend =
              reinterpret_cast<const u8*>(places[i]) + epilogue.residual_distance;
          if (exists[i]) addends[i] = *reinterpret_cast<const Chunk*>(addend);
        }
        each([&](Sum sum, int i, int j) {
          return fma(addend_factor, widen(bit_cast<Pack<T, pack>>(addends[i]).at[j]), sum);
        });
      }
      if (epilogue.activation.curve != Curve::straight) {
        if constexpr (is_half<T>) {
          each([&](Sum sum, int, int) { return epilogue.activation.roughly_gated(sum); });
        }
      } else if (epilogue.is_activated) {
        each([&](Sum sum, int, int) { return epilogue.activation.straight(sum); });
      }
    }
#pragma unroll
    for (int i = 0; i < together; ++i) {
      if (exists[i]) *reinterpret_cast<Chunk*>(places[i]) = bit_cast<Chunk>(narrowed<T>(sums[i]));
    }
  }

  // The way for any epilogue and layout. Neighbouring lanes write neighbouring outputs.
  WL_DEVICE void write_runs(const Tile& piece, const Staged& staged) const {
    const bool is_spread = !has_packs && !output.runs_down;
    constexpr int spread_log_2 = lanes_across == 4    ? 2
                                 : lanes_across == 8  ? 3
                                 : lanes_across == 16 ? 4
                                                      : 5;
    static_assert(1 << spread_log_2 == lanes_across);
    const int step_log_2 = is_spread ? spread_log_2 : 0;
#pragma unroll 1
    for (int index = pinned_lane(); index < Staged::rows * lanes_across; index += wave_size) {
      const int row = output.runs_down ? index % Staged::rows : index / lanes_across;
      const int run = output.runs_down ? index / Staged::rows : index % lanes_across;
      const int first = is_spread ? run : run * pack;
      Pack<Sum, pack> sums[1];
#pragma unroll
      for (int i = 0; i < pack; ++i) sums[0].at[i] = *staged.at(row, first + (i << step_log_2));
      const Outputs<T> outputs = output.across(piece, row, first, step_log_2);
      output.epilogue.write(sums, 1, [&](int) { return outputs; });
    }
  }

  const Output<T>& output;
  Tile tile;
  bool has_packs = false, is_quick = false;
  Sum addend_factor = 0;
  typename Epilogue<T>::template Affine<pack> affine = {};
};

// Copies the first rows of a piece to a slot of split-K.
template <class Sum, int Columns>
WL_DEVICE void set_aside(Sum* slot, int pitch, int rows,
                         const tile::StagedSums<Sum, Columns>& staged) {
  constexpr int pack = chunk_bytes / sizeof(Sum), lanes_across = Columns / pack;
  const u32 lane = pinned_lane(), column = lane % lanes_across * pack;
#pragma unroll
  for (int first = 0; first < tile::StagedSums<Sum, Columns>::rows;
       first += wave_size / lanes_across) {
    const int row = first + lane / lanes_across;
    if (row < rows) store(slot + row * pitch + column, staged.template read<pack>(row, column));
  }
}

}  // namespace wl
