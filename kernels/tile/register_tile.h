// Tiles in a wave's registers, and their products. Which lane holds what is known here alone.
//
// Every matrix core is made to look alike: it multiplies 16 rows by 16 columns over one slice of
// the depth. A line is a row of A or a column of B. The order of a slice's depth does not matter,
// since it is the same for both and is summed over.
#pragma once
#include "chunks.h"
#include "matrix.h"

namespace wl::tile {

using matrix::is_mfma;
using matrix::is_mma;
using matrix::Unit;

constexpr int side = 16;

enum class Operand { a, b };

template <Unit U, class T>
struct Lanes {
  static_assert(wave_size == (is_mfma(U) ? 64 : 32));
  static constexpr int slice_bytes = is_mfma(U) ? 64 : 32, slice_depth = slice_bytes / sizeof(T);

  // The lanes that hold a line form groups, each with its part of the slice.
  static constexpr int groups = U == Unit::rdna_3 ? 1 : U == Unit::rdna_4 ? 2 : 4;
  static constexpr int lines = is_mma(U) ? 2 : 1, part_words = slice_bytes / groups / 4;
  using Part = Pack<u32, part_words>;

  static WL_DEVICE int line(int own = 0, u32 lane = lane_id()) {
    return is_mma(U) ? lane / 4 + own * 8 : lane % side;
  }
  static WL_DEVICE int group(u32 lane = lane_id()) {
    return is_mma(U) ? lane % 4 : lane / side % groups;
  }
  // The lane that has a group's part of a line.
  static WL_DEVICE int holder(int line, int group) {
    return is_mma(U) ? line % 8 * 4 + group : group * side + line;
  }

  // A lane has some sums of each of its lines of A, in runs of neighbouring columns.
  static constexpr int sums = side * side / wave_size, columns = sums / lines;
  static constexpr int run = is_mma(U) ? 2 : U == Unit::rdna_3 || is_same<T, f64> ? 1 : 4;
  static constexpr bool is_woven = run < 4;

  // The lanes of a row share out its columns.
  static constexpr int sharers = side / columns;
  static WL_DEVICE int sharer(u32 lane = lane_id()) {
    return is_mma(U) ? lane % 4 : lane / side % sharers;
  }
  static WL_DEVICE int column_of(int own, int sharer) {
    return is_woven ? (own / run * sharers + sharer) * run + own % run : sharer * columns + own;
  }
  static WL_DEVICE int column(int own, u32 lane = lane_id()) {
    return column_of(own, sharer(lane));
  }
  // Who has a column, and which of its own that is.
  static WL_DEVICE int sharer_of(int column) {
    return is_woven ? column / run % sharers : column / columns;
  }
  static WL_DEVICE int own_of(int column) {
    return is_woven ? column / run / sharers * run + column % run : column % columns;
  }

  // Where a sum lies among the registers.
  static constexpr int sum(int line, int column) {
    return is_mma(U) ? column / 2 * 4 + line * 2 + column % 2 : column;
  }
};

// One slice of 16 lines.
template <Unit U, class T, Operand Of>
struct Fragment {
  using Layout = Lanes<U, T>;
  static constexpr int words = Layout::lines * Layout::part_words;
  // Whether the registers take turns at the lane's lines.
  static constexpr bool alternates = is_mma(U) && Of == Operand::a && !is_same<T, f64>;

  Pack<u32, words> registers;

  // `part(own)` gives the lane's part of each of its lines.
  template <class PartOf>
  static WL_DEVICE Fragment of(PartOf part_of) {
    Fragment fragment;
#pragma unroll
    for (int own = 0; own < Layout::lines; ++own) {
      const typename Layout::Part part = part_of(own);
#pragma unroll
      for (int i = 0; i < Layout::part_words; ++i)
        fragment.registers.at[place(own, i)] = part.at[i];
    }
    return fragment;
  }

  WL_DEVICE u32 word(int own, int i) const { return registers.at[place(own, i)]; }

  WL_DEVICE Fragment negated() const {
    auto items = bit_cast<Pack<T, words * 4 / sizeof(T)>>(registers);
#pragma unroll
    for (T& item : items.at) item = -item;
    return {bit_cast<Pack<u32, words>>(items)};
  }

 private:
  static constexpr int place(int own, int i) {
    return alternates ? i * 2 + own : own * Layout::part_words + i;
  }
};

// The sums of Down x Across squares.
template <Unit U, class T, int Down, int Across>
struct Accumulators {
  using Layout = Lanes<U, T>;
  using Sum = Wide<T>;
  using A = Fragment<U, T, Operand::a>;
  using B = Fragment<U, T, Operand::b>;

  Pack<Sum, Layout::sums> squares[Down][Across];

  WL_DEVICE Sum at(int down, int across, int line, int column) const {
    return squares[down][across].at[Layout::sum(line, column)];
  }

  // Adds products to the squares from row `top` on. If `IsQuick`, subnormal numbers may be lost.
  template <bool IsQuick = false, int Count>
  WL_DEVICE void multiply(const A (&a)[Count], const B (&b)[Across], int top = 0) {
    if constexpr (matrix::flushes<U, T> && !IsQuick) {
      multiply_in_f32(a, b, top);
    } else {
#pragma unroll
      for (int turn = 0; turn < turns * Count * Across; ++turn) {
        // Turning round at the end of each row reuses an operand that is still at hand.
        const int down = turn / Across % Count;
        const int across = down % 2 ? Across - 1 - turn % Across : turn % Across;
        add(squares[top + down][across], a[down], b[across], turn / (Count * Across));
      }
    }
  }

  // Calls `visit(row, column, run)` for the lane's sums in one row of squares.
  template <class Visit>
  WL_DEVICE void each_run(int down, Visit visit) const {
    const u32 lane = pinned_lane();
#pragma unroll
    for (int across = 0; across < Across; ++across) {
      Pack<Sum, Layout::sums> square = squares[down][across];
      matrix::keep_together(square);
#pragma unroll
      for (int i = 0; i < Layout::sums; i += Layout::run) {
        const int line = i / Layout::columns, column = i % Layout::columns;
        Pack<Sum, Layout::run> run;
#pragma unroll
        for (int j = 0; j < Layout::run; ++j) run.at[j] = square.at[Layout::sum(line, column + j)];
        visit(Layout::line(line, lane), across * side + Layout::column(column, lane), run);
      }
    }
  }

 private:
  static constexpr int turns = is_mma(U) ? 1 : sizeof(A) / matrix::operand_bytes<U, T>;

  static WL_DEVICE void add(Pack<Sum, Layout::sums>& sums, const A& a, const B& b, int turn) {
    if constexpr (is_mma(U)) {
      using Half = Pack<T, 8 / sizeof(T)>;
      auto& halves = reinterpret_cast<Pack<Sum, 4>(&)[2]>(sums);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        matrix::instruction<U>(halves[half], bit_cast<Pack<T, 16 / sizeof(T)>>(a),
                               bit_cast<Pack<Half, 2>>(b).at[half]);
      }
    } else {
      // With the operands exchanged, a lane's sums lie along a row.
      using Parts = Pack<Pack<u32, A::words / turns>, turns>;
      using Items = Pack<T, sizeof(A) / turns / sizeof(T)>;
      matrix::instruction<U>(sums, bit_cast<Items>(bit_cast<Parts>(b).at[turn]),
                             bit_cast<Items>(bit_cast<Parts>(a).at[turn]));
    }
  }

  // A quarter as fast. The loop stays rolled by moving the next pairs to the front.
  template <int Count>
  WL_DEVICE void multiply_in_f32(const A (&a)[Count], const B (&b)[Across], int top) {
    Pack<u32, A::words> lines[Count + Across];
#pragma unroll
    for (int i = 0; i < Count + Across; ++i) {
      lines[i] = i < Count ? a[i].registers : b[i - Count].registers;
    }
    const auto item = [&](int line, int half) -> Pack<f32, 1> {
      return {widen(T{u16(lines[line].at[0] >> 16 * half)})};
    };
#pragma unroll 1
    for (int word = 0; word < A::words; ++word) {
#pragma unroll
      for (int i = 0; i < 2 * Count * Across; ++i) {
        const int half = i / (Count * Across), down = i / Across % Count, across = i % Across;
        matrix::instruction<U>(squares[top + down][across], item(Count + across, half),
                               item(down, half));
      }
#pragma unroll
      for (auto& line : lines) line = {{line.at[1], line.at[2], line.at[3], line.at[3]}};
    }
  }
};

}  // namespace wl::tile
