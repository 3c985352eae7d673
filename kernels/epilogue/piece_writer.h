// How the sums of every matrix core are written: a piece of 16 rows at a time, from shared memory.
#pragma once
#include "quick.h"
#include "staged_sums.h"

namespace wl {

// A wave's writer for some rows of at most `Staged::columns`.
template <class T, class Staged>
class PieceWriter {
  using Sum = Wide<T>;
  static constexpr int pack = chunk_bytes / sizeof(T);
  using Packed = PieceLanes<Staged::columns, pack>;
  using Loose = PieceLanes<Staged::columns, 1>;
  static_assert(Loose::moves <= pack);

 public:
  // A lane has the same columns in every piece, so their bias and normalization are read once.
  WL_DEVICE PieceWriter(const Output<T>& output, const Tile& tile, bool is_used = true)
      : output(output), tile(tile), quick(output, tile) {
    if (!is_used || !quick.applies || output.epilogue.is_bare) return;
    const int column = quick.is_packed ? Packed().column() : Loose().column();
    const int step = quick.is_packed ? 1 : Loose::step, left = tile.columns - column;
    if (left > 0)
      affine = quick.template affine<pack>(
          tile, column, quick.is_packed ? pack : (left - 1) / Loose::step + 1, step);
  }

  WL_DEVICE void write(int top, const Staged& staged) const {
    if (!quick.applies || (output.runs_down && !output.epilogue.is_bare))
      return write_runs(output, tile.part(top, 0, Staged::rows, Staged::columns), staged);
    const PieceRows<T> rows(output, tile, top);
    if (quick.is_packed) {
      write_across<pack>(rows, staged);
    } else if (output.runs_down) {
      store_down(rows, output.column_stride, 0, tile.columns,
                 [&](int row, int column) { return narrow<T>(*staged.at(row, column)); });
    } else {
      write_across<1>(rows, staged);
    }
  }

  // The way for any epilogue and layout. Longer runs would only keep the compiler longer.
  static WL_DEVICE void write_runs(const Output<T>& output, const Tile& piece,
                                   const Staged& staged) {
    constexpr int run = pack < 4 ? pack : 4, across = Staged::columns / run;
#pragma unroll 1
    for (int index = pinned_lane(); index < Staged::rows * across; index += wave_size) {
      const int row = output.runs_down ? index % Staged::rows : index / across;
      const int first = (output.runs_down ? index / Staged::rows : index % across) * run;
      const Outputs<T> outputs = output.across(piece, row, first);
      if (outputs.run.count <= 0) continue;
      output.epilogue.write(outputs.run, output.epilogue.template affine<run>(outputs),
                            staged.template read<run>(row, first));
    }
  }

 private:
  template <int Width>
  WL_DEVICE void write_across(const PieceRows<T>& rows, const Staged& staged) const {
    using Lanes = PieceLanes<Staged::columns, Width>;
    // The moves that are in flight at once.
    constexpr int together = (Lanes::turns < 4 ? Lanes::turns : 4) * Lanes::moves;
    const Lanes lanes;
#pragma unroll 1
    for (int turn = 0; turn < Lanes::turns; turn += together / Lanes::moves) {
      T* outputs[together];
      Pack<Sum, Width> sums[together];
#pragma unroll
      for (int i = 0; i < together; ++i) {
        const int row = lanes.row(turn + i / Lanes::moves), column = lanes.column(i % Lanes::moves);
        T* const start = rows[row];
        const i64 stride = Width > 1 ? 1 : output.column_stride;
        outputs[i] = start && column < tile.columns ? start + column * stride : nullptr;
        sums[i] = staged.template read<Width>(row, column);
      }
      const auto each = [&](auto change) {
#pragma unroll
        for (int i = 0; i < together * Width; ++i) {
          Sum& sum = sums[i / Width].at[i % Width];
          sum = change(sum, i / Width, i % Width);
        }
      };
      if (!output.epilogue.is_bare) {
        each([&](Sum sum, int i, int j) {
          const int own = j + i % Lanes::moves;
          return fma(sum, affine.factor[own], affine.offset[own]);
        });
        if (!is_zero(quick.addend_factor)) {
          Loaded<T, Width> addends[together] = {};
#pragma unroll
          for (int i = 0; i < together; ++i) {
            if (outputs[i]) addends[i] = Loaded<T, Width>::from(quick.addend_of(outputs[i]));
          }
          each([&](Sum sum, int i, int j) {
            return fma(quick.addend_factor, widen(addends[i][j]), sum);
          });
        }
        if constexpr (!is_complex<T>) quick.activate(sums);
      }
#pragma unroll
      for (int i = 0; i < together; ++i) {
        if (outputs[i]) store(outputs[i], narrowed<T>(sums[i]));
      }
    }
  }

  const Output<T>& output;
  Tile tile;
  QuickEpilogue<T> quick;
  typename QuickEpilogue<T>::template Affine<pack> affine = {};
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
