// The epilogues that most calls have: a multiply-add for each column, one added tensor, and an
// activation of a few instructions.
#pragma once
#include "axes.h"
#include "chunks.h"
#include "output.h"
#include "reduce.h"

namespace wl {

template <class T>
class QuickEpilogue {
  using Sum = Wide<T>;

 public:
  template <int N>
  using Affine = typename Epilogue<T>::template Affine<N>;

  // Whether the tile's epilogue is such a one, and whether its rows are nothing but aligned packs.
  bool applies, is_packed;
  // Of the residual, or of the old output.
  Sum addend_factor = {};

  WL_DEVICE QuickEpilogue(const Output<T>& output, const Tile& tile)
      : applies(output.keeps(tile)), is_packed(output.is_whole_packs(tile)), output(output) {
    const Epilogue<T>& epilogue = output.epilogue;
    if (epilogue.is_bare || !applies) return;
    const Scaling<T> scaling = epilogue.scaling();
    const Curve curve = epilogue.activation.curve;
    // The tensor is added after the normalization.
    const bool adds_once = !scaling.reads_output() || (!epilogue.has_residual && !epilogue.scale);
    is_packed &= epilogue.residual_distance % chunk_bytes == 0;
    applies = adds_once && !is_zero(scaling.alpha) && output.channels_per_row == 0 &&
              (curve == Curve::straight || (curve == Curve::gated && is_half<T>));
    alpha = scaling.alpha, addend_factor = epilogue.has_residual ? one() : scaling.beta;
  }

  // For `count` columns of the tile, `step` apart.
  template <int N>
  WL_DEVICE Affine<N> affine(const Tile& tile, int column, int count, int step = 1) const {
    const Epilogue<T>& epilogue = output.epilogue;
    const i64 channel = output.channel(tile.batch, 0, tile.column + column);
    Affine<N> own = epilogue.template affine<N>(
        {{nullptr, 0, count}, channel, step * output.channels_per_column});
#pragma unroll
    for (Sum& factor : own.factor) factor = fma(epilogue.is_fused ? factor : one(), alpha, Sum{});
    return own;
  }

  WL_DEVICE const T* addend_of(const T* outputs) const {
    return at_byte(outputs, output.epilogue.residual_distance);
  }

  template <int Packs, int N>
  WL_DEVICE void activate(Pack<Sum, N> (&sums)[Packs]) const {
    const auto& activation = output.epilogue.activation;
    const auto each = [&](auto change) {
#pragma unroll
      for (int i = 0; i < Packs * N; ++i) sums[i / N].at[i % N] = change(sums[i / N].at[i % N]);
    };
    if (activation.curve != Curve::straight) {
      if constexpr (is_half<T>) each([&](Sum sum) { return activation.roughly_gated(sum); });
    } else if (output.epilogue.is_activated) {
      if (activation.alpha != 1) each([&](Sum sum) { return activation.bent(sum); });
      each([&](Sum sum) { return clamped<Sum>(sum, activation.beta, activation.gamma); });
    }
  }

 private:
  static WL_DEVICE Sum one() { return from_parts<Sum>(1); }

  const Output<T>& output;
  Sum alpha = one();
};

// Where 16 rows of a tile start. Each lane finds one, since a convolution's takes divisions.
template <class T>
class PieceRows {
 public:
  WL_DEVICE PieceRows(const Output<T>& output, const Tile& tile, int top) {
    const int row = top + pinned_lane() % 16;
    T* const line = row < tile.rows ? output.line(tile.batch, tile.row + row) : nullptr;
    start = line ? line + tile.column * output.column_stride : nullptr;
  }

  // That of row `lane % 16`. It is null if the output lacks the row.
  WL_DEVICE T* own() const { return in_global_memory(start); }
  // All lanes call this together.
  WL_DEVICE T* operator[](int row) const { return in_global_memory(shuffle(start, row)); }

 private:
  T* start;
};

// How a wave's lanes share 16 rows of `Columns`. A lane moves `Width` neighbours at a time.
template <int Columns, int Width>
struct PieceLanes {
  static constexpr int across = Columns / Width < wave_size ? Columns / Width : wave_size;
  static constexpr int rows_at_once = wave_size / across, turns = 16 / rows_at_once;
  // A lane's moves in one row, and the columns between them.
  static constexpr int moves = Columns / Width / across, step = across * Width;
  static_assert(rows_at_once * turns == 16 && (moves == 1 || Width == 1));

  const u32 lane = pinned_lane();

  WL_DEVICE int row(int turn) const { return lane / across + turn * rows_at_once; }
  WL_DEVICE int column(int move = 0) const { return lane % across * Width + move * step; }
};

// Stores 16 rows whose neighbours in memory are in one column. `at(row, column)` gives an output.
template <class T, class At>
WL_DEVICE void store_down(const PieceRows<T>& rows, i64 column_stride, int first, int end, At at) {
  const u32 lane = pinned_lane();
  if (!rows.own()) return;
#pragma unroll 4
  for (int column = first + lane / 16; column < end; column += wave_size / 16)
    rows.own()[column * column_stride] = at(lane % 16, column - first);
}

}  // namespace wl
