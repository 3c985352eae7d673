// B = alpha L B or B = alpha L⁻¹ B in place, for a small lower triangle. An upper one is walked
// backwards. Each column of B has a few lanes, which pass its elements round by shuffles.
#include "array.h"
#include "reduce.h"

namespace wl {

template <class Config>
struct Triangle {
  using T = typename Config::Element;
  static constexpr int threads = 256, blocks_per_unit = 2;
  static constexpr int side = Config::side, lanes = Config::lanes, own_rows = side / lanes;

  struct Params {
    Array<T> a, b;
    Scalar<T> alpha;
    i64 members;
    u32 is_upper, solves;
  };

  static WL_DEVICE void run(const Params& p) {
    constexpr int columns = threads / lanes;
    const i64 tiles = (p.b.columns + columns - 1) / columns;
    const T alpha = p.alpha.get();
    for (i64 index = block_id(); index < tiles * p.members; index += block_count()) {
      const i64 member = p.members > 1 ? index / tiles : 0;
      const i64 column = (index - member * tiles) * columns + thread_id() / lanes;
      T* const b = p.b.origin[member] + column * p.b.column_stride;
      const auto each = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < own_rows; ++i) {
          if (own_row(i) < p.a.rows && column < p.b.columns)
            visit(i, b + real_row(p, own_row(i)) * p.b.row_stride);
        }
      };
      Column values = {};
      if (!is_zero(alpha)) {
        each([&](int i, T* element) { values[i] = *element; });
        Block& block = fetch(p, p.a.origin[member]);
        each([&](int i, T*) { values[i] = alpha * values[i]; });
        p.solves ? sweep<true>(p, block, values) : sweep<false>(p, block, values);
      }
      each([&](int i, T* element) { *element = values[i]; });
      sync_block();
    }
  }

 private:
  using Column = T[own_rows];
  // Each column lies there from its diagonal on, and is followed by that one's reciprocal.
  struct Block {
    T packed[side * (side + 3) / 2];

    WL_DEVICE T* operator[](u32 column) { return packed + column * (2 * side + 1 - column) / 2; }
  };

  static WL_DEVICE int own_row(int i) { return i * lanes + thread_id() % lanes; }
  static WL_DEVICE int real_row(const Params& p, int row) {
    return p.is_upper ? int(p.a.rows) - 1 - row : row;
  }

  static WL_DEVICE Block& fetch(const Params& p, const T* a) {
    auto& block = shared<Block>();
    const int rows = p.a.rows, own = thread_id();
    const T diagonal = own < rows ? p.a.get(a, real_row(p, own), real_row(p, own)) : T{};
    const bool down_columns = magnitude(p.a.row_stride) <= magnitude(p.a.column_stride);
    const int fine = own % side;
    const auto place = [&](int turn, bool is_row) {
      return is_row == down_columns ? fine : turn * (threads / side) + own / side;
    };
    const auto is_below = [&](int turn) {
      return place(turn, false) < place(turn, true) && place(turn, true) < rows;
    };
    constexpr int turns = side * side / threads;
    if (p.a.row_curve == 0 && p.a.column_curve == 0 && larger(p.a.below, p.a.above) >= rows - 1) {
      const T* from = a + p.a.offset(real_row(p, place(0, true)), real_row(p, place(0, false)));
      const i64 stride = (down_columns ? p.a.column_stride : p.a.row_stride) *
                         (p.is_upper ? -threads / side : threads / side);
      T values[turns];
#pragma unroll
      for (int i = 0; i < turns; ++i, from += stride) values[i] = is_below(i) ? *from : T{};
#pragma unroll
      for (int i = 0; i < turns; ++i) {
        if (place(i, false) < place(i, true))
          block[place(i, false)][place(i, true)] = conjugate_if(p.a.is_conjugated, values[i]);
      }
    } else {
#pragma unroll 1
      for (int i = 0; i < turns; ++i) {
        const int row = place(i, true), column = place(i, false);
        if (row <= column) continue;
        block[column][row] = is_below(i) ? p.a.get(a, real_row(p, row), real_row(p, column)) : T{};
      }
    }
    if (own < side) {
      block[own][own] = diagonal;
      if constexpr (!is_complex<T>) block[own][side] = 1 / diagonal;
    }
    sync_block();
    return block;
  }

  // The reciprocal alone would leave 49 / 49 short of one, and overflows on a tiny diagonal.
  static WL_DEVICE T quotient(T value, T diagonal, const T& reciprocal) {
    if constexpr (!is_complex<T>) {
      const T rough = value * reciprocal;
      const T refined = fma(fma(-rough, diagonal, value), reciprocal, rough);
      if (__builtin_expect(is_finite(refined), true)) return refined;
    }
    return divide(value, diagonal);
  }

  // A solve goes down and a product up, so that each pivot is final or untouched when it is used.
  template <bool Solves>
  static WL_DEVICE void sweep(const Params& p, Block& block, Column& values) {
    const int first_lane = lane_id() / lanes * lanes;
#pragma unroll
    for (int turn = 0; turn < own_rows; ++turn) {
      const int part = Solves ? turn : own_rows - 1 - turn;
      const int count = capped(p.a.rows - part * lanes, lanes);
#pragma unroll 1
      for (int step = 0; step < count; ++step) {
        const int owner = Solves ? step : count - 1 - step, pivot = part * lanes + owner;
        const T* const column = block[pivot];
        T factors[own_rows];
#pragma unroll
        for (int i = part; i < own_rows; ++i) factors[i] = column[own_row(i)];
        const T old = shuffle(values[part], first_lane + owner);
        const T scaled = Solves ? quotient(old, column[pivot], column[side]) : column[pivot] * old;
#pragma unroll
        for (int i = part; i < own_rows; ++i) {
          const T updated = fma(factors[i], Solves ? -scaled : old, values[i]);
          if (i > part || own_row(i) > pivot) values[i] = updated;
        }
        if (own_row(part) == pivot) values[part] = scaled;
      }
    }
  }
};

}  // namespace wl
