// Sums that are worked on where they lie, and then become operand A of another product without
// leaving their lanes.
//
// For that, a column of the sums is not always the depth of the same number. Load the first
// product's B so that its line `column` is the one that belongs at `depth_of(column)`.
#pragma once
#include "pairs.h"
#include "reduce.h"
#include "register_tile.h"

namespace wl::tile {

template <Unit U, class T, int Down, int Across>
struct ChainedSums : Accumulators<U, T, Down, Across> {
  using Layout = Lanes<U, T>;
  using A = Fragment<U, T, Operand::a>;
  // A lane has this many columns of this many rows, in runs of neighbours.
  static constexpr int own_rows = Down * Layout::lines, own_columns = Across * Layout::columns;
  static constexpr int run = Layout::run, slices = Across * side / Layout::slice_depth;

  WL_DEVICE f32& operator()(int own_row, int own_column) {
    auto& square = this->squares[own_row / Layout::lines][own_column / Layout::columns];
    return square.at[Layout::sum(own_row % Layout::lines, own_column % Layout::columns)];
  }

  static WL_DEVICE int row(int own) {
    return own / Layout::lines * side + Layout::line(own % Layout::lines);
  }
  static WL_DEVICE int column(int own) {
    return own / Layout::columns * side + Layout::column(own % Layout::columns);
  }
  // The same as `depth_of(column(own))`.
  static WL_DEVICE int depth(int own) {
    if constexpr (is_mma(U)) return column(own);
    return own / in_slice * Layout::slice_depth + Layout::sharer() * in_slice + own % in_slice;
  }

  static WL_DEVICE int depth_of(u32 column) {
    if constexpr (is_mma(U)) return column;
    const int own =
        column % Layout::slice_depth / side * Layout::columns + Layout::own_of(column % side);
    return column / Layout::slice_depth * Layout::slice_depth +
           Layout::sharer_of(column % side) * in_slice + own;
  }

  // Whether this lane is the first of those that share its rows.
  static WL_DEVICE bool leads_row() { return Layout::sharer() == 0; }

  // Gives each of those lanes the merger of their values.
  template <class Value, class Merge>
  static WL_DEVICE Value over_row(Value value, Merge merge) {
#pragma unroll
    for (int other = 1; other < Layout::sharers; other *= 2) {
      value = merge(value, shuffle(value, lane_id() ^ (is_mma(U) ? other : other * side)));
    }
    return value;
  }

  // AMD's compiler would put the products off until their sums are needed, and hold all their
  // operands meanwhile.
  WL_DEVICE void pin() {
#pragma unroll
    for (int i = 0; i < Down * Across; ++i) {
      auto& sum = this->squares[i / Across][i % Across].at[0];
      sum = afresh(sum);
    }
  }

  // One slice of the sums, rounded to T.
  WL_DEVICE void operands(int slice, A (&fragments)[Down]) {
#pragma unroll
    for (int down = 0; down < Down; ++down) {
      fragments[down] = A::of([&](int line) {
        typename Layout::Part part;
#pragma unroll
        for (int i = 0; i < in_slice / 2; ++i) {
          const int own_row = down * Layout::lines + line, first = slice * in_slice + 2 * i;
          part.at[i] = narrow_pair<T>((*this)(own_row, first), (*this)(own_row, first + 1));
          if constexpr (U == Unit::rdna_3) {
            // Both lanes of a row need all of it.
            const u32 own = part.at[i], other = shuffle_bits(own, lane_id() ^ side);
            part.at[i] = leads_row() ? own : other,
            part.at[i + in_slice / 2] = leads_row() ? other : own;
          }
        }
        return part;
      });
    }
  }

 private:
  static constexpr int in_slice = own_columns / slices;
};

}  // namespace wl::tile
