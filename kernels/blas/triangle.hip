// B = alpha L B or B = alpha L⁻¹ B in place, for a small lower triangle. An upper one is walked
// backwards. Each column of B has 32 lanes, which pass its elements round by shuffles.
#include "array.h"
#include "reduce.h"

namespace wl {

template <class Config>
struct Triangle {
  using T = typename Config::Element;
  static constexpr int threads = 256, blocks_per_unit = 3;
  static constexpr int side = Config::side, lanes = 32, own_rows = side / lanes;
  static constexpr int groups = threads / lanes, own_columns = Config::own_columns;

  struct Params {
    Array<T> a, b;
    Scalar<T> alpha;
    i64 members;
    u32 is_upper, solves;
  };

  static WL_DEVICE void run(const Params& p) {
    const i64 tiles = (p.b.columns + groups * own_columns - 1) / (groups * own_columns);
    const T alpha = p.alpha.get();
    for (i64 index = block_id(); index < tiles * p.members; index += block_count()) {
      const i64 member = index / tiles;
      const i64 left = (index % tiles * groups + thread_id() / lanes) * own_columns;
      T* const b = p.b.origin[member];
      Columns values = {};
      if (!is_zero(alpha)) {
        for_each(p, left, [&](int i, int j, i64 offset) { values[i][j] = b[offset]; });
        const Block& block = fetch(p, p.a.origin[member]);
        for_each(p, left, [&](int i, int j, i64) { values[i][j] = alpha * values[i][j]; });
        if (p.solves) {
          sweep<true>(p, block, values);
        } else {
          sweep<false>(p, block, values);
        }
      }
      for_each(p, left, [&](int i, int j, i64 offset) { b[offset] = values[i][j]; });
      sync_block();
    }
  }

 private:
  using Columns = T[own_rows][own_columns];
  // Each column is followed by the reciprocal of its diagonal.
  struct Block {
    T columns[side][side + 1];
  };

  static WL_DEVICE int own_row(int i) { return i * lanes + thread_id() % lanes; }
  static WL_DEVICE i64 real_row(const Params& p, int row) {
    return p.is_upper ? p.a.rows - 1 - row : row;
  }

  template <class Visit>
  static WL_DEVICE void for_each(const Params& p, i64 left, Visit visit) {
#pragma unroll
    for (int i = 0; i < own_rows; ++i) {
#pragma unroll
      for (int j = 0; j < own_columns; ++j) {
        if (own_row(i) >= p.a.rows || left + j >= p.b.columns) break;
        visit(i, j, real_row(p, own_row(i)) * p.b.row_stride + (left + j) * p.b.column_stride);
      }
    }
  }

  static WL_DEVICE const Block& fetch(const Params& p, const T* a) {
    auto& block = shared<Block>();
    const bool down_columns = magnitude(p.a.row_stride) <= magnitude(p.a.column_stride);
    constexpr int batch = sizeof(T) > 8 ? 4 : 8;
#pragma unroll 1
    for (int base = thread_id(); base < side * side; base += batch * threads) {
      const auto each = [&](auto visit) {
#pragma unroll
        for (int k = 0; k < batch; ++k) {
          const u32 fine = u32(base) % side, coarse = u32(base + k * threads) / side;
          visit(k, down_columns ? fine : coarse, down_columns ? coarse : fine);
        }
      };
      T values[batch] = {};
      each([&](int k, int row, int column) {
        if (column <= row && row < p.a.rows)
          values[k] = p.a.read(a, real_row(p, row), real_row(p, column));
      });
      each([&](int k, int row, int column) {
        block.columns[column][row] = p.a.implied(values[k], real_row(p, row), real_row(p, column));
      });
    }
    sync_block();
    if (!is_complex<T> && p.solves) {
      const int own = thread_id();
      if (own < side) block.columns[own][side] = divide(from_parts<T>(1), block.columns[own][own]);
      sync_block();
    }
    return block;
  }

  // The reciprocal alone would leave 49 / 49 short of one, and overflows on a tiny diagonal.
  static WL_DEVICE T quotient(T value, T diagonal, T reciprocal) {
    if constexpr (!is_complex<T>) {
      const T rough = value * reciprocal,
              refined = fma(fma(-rough, diagonal, value), reciprocal, rough);
      if (__builtin_expect(is_finite(refined), true)) return refined;
    }
    return divide(value, diagonal);
  }

  // A solve goes down and a product up, so that each pivot is final or untouched when it is used.
  template <bool Solves>
  static WL_DEVICE void sweep(const Params& p, const Block& block, Columns& values) {
    const int first_lane = lane_id() / lanes * lanes;
#pragma unroll
    for (int turn = 0; turn < own_rows; ++turn) {
      const int part = Solves ? turn : own_rows - 1 - turn;
      const int count = capped(p.a.rows - part * lanes, lanes);
      for (int step = 0; step < count; ++step) {
        const int owner = Solves ? step : count - 1 - step, pivot = part * lanes + owner;
        const T diagonal = block.columns[pivot][pivot];
#pragma unroll
        for (int j = 0; j < own_columns; ++j) {
          const T old = shuffle(values[part][j], first_lane + owner);
          const T scaled =
              Solves ? quotient(old, diagonal, block.columns[pivot][side]) : diagonal * old;
#pragma unroll
          for (int i = part; i < own_rows; ++i) {
            const T updated =
                fma(block.columns[pivot][own_row(i)], Solves ? -scaled : old, values[i][j]);
            if (i > part || own_row(i) > pivot) values[i][j] = updated;
          }
          if (own_row(part) == pivot) values[part][j] = scaled;
        }
      }
    }
  }
};

}  // namespace wl
