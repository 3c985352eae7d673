// Tiles of f32 in split precision, each made of three of bf16.
#pragma once
#include "reduce.h"
#include "shared_tile.h"
#include "split.h"

namespace wl::tile {

// A `SharedTile` that splits its chunks as they are stored. Two of them make one of each plane.
template <Unit U, int Lines, int Depth, bool AlongDepth, int Threads>
class SplitTile {
  using Parts = SharedTile<U, bf16, Lines, Depth, AlongDepth, Threads>;
  static constexpr int chunk_elements = chunk_bytes / sizeof(f32);

 public:
  using Element = f32;
  static constexpr int bytes = split_planes * Parts::bytes, chunks = 2 * Parts::chunks;
  static constexpr bool is_along_depth = AlongDepth, is_copied = false;

  static WL_DEVICE u32 thread() { return Parts::thread(); }
  static WL_DEVICE u32 pinned_thread() { return Parts::pinned_thread(); }

  static WL_DEVICE int line(int i, u32 id = thread()) {
    return Parts::line(i / 2, id) + (AlongDepth ? 0 : i % 2 * chunk_elements);
  }
  static WL_DEVICE int depth(int i, u32 id = thread()) {
    return Parts::depth(i / 2, id) + (AlongDepth ? i % 2 * chunk_elements : 0);
  }

  static WL_DEVICE void store(u8* tile, u32 stage, const Chunk (&own)[chunks]) {
    Chunk planes[split_planes][Parts::chunks];
#pragma unroll
    for (int i = 0; i < Parts::chunks; ++i) {
      const Pack<Chunk, 2> both = {{own[2 * i], own[2 * i + 1]}};
      const Split<Chunk> parts = split(bit_cast<Pack<f32, 2 * chunk_elements>>(both));
#pragma unroll
      for (int plane = 0; plane < split_planes; ++plane) planes[plane][i] = parts.planes[plane];
    }
#pragma unroll
    for (int plane = 0; plane < split_planes; ++plane) {
      Parts::store(tile + plane * Parts::bytes, stage, planes[plane]);
    }
  }

  template <Operand Of>
  class Reader {
   public:
    WL_DEVICE explicit Reader(int first) : read(first) {}

    WL_DEVICE auto operator()(const u8* tile, u32 stage, int square, int slice) const {
      Split<Fragment<U, bf16, Of>> parts;
#pragma unroll
      for (int plane = 0; plane < split_planes; ++plane) {
        parts.planes[plane] = read(tile + plane * Parts::bytes, stage, square, slice);
      }
      return parts;
    }

   private:
    typename Parts::template Reader<Of> read;
  };
};

template <Unit U, int Down, int Across>
struct SplitAccumulators : Accumulators<U, bf16, Down, Across> {
  using Layout = Lanes<U, bf16>;
  using A = Split<Fragment<U, bf16, Operand::a>>;
  using B = Split<Fragment<U, bf16, Operand::b>>;

  // Matrix cores may truncate what they add up, so the slices are added in ordinary arithmetic.
  template <bool IsQuick, int Count>
  WL_DEVICE void multiply(const A (&a)[Count], const B (&b)[Across], int top = 0) {
#pragma unroll
    for (int i = 0; i < Count * Across; ++i)
      multiply_square<IsQuick>(a[i / Across], b[i % Across], top + i / Across, i % Across);
  }

  template <bool IsQuick>
  WL_DEVICE void multiply_square(const A& a, const B& b, int down, int across) {
    const Square part = IsQuick ? of_parts(a, b) : of_joined(a, b);
#pragma unroll
    for (int i = 0; i < Layout::sums; ++i) {
      f32& sum = this->squares[down][across].at[i];
      sum = fma(part.at[i], IsQuick ? split_product_unit : 1, sum);
    }
  }

  // Whether the wave must multiply again, and not quickly.
  WL_DEVICE bool are_in_doubt() const {
    return any_not_finite(bit_cast<Pack<f32, Down * Across * Layout::sums>>(*this).at);
  }

 private:
  using Square = Pack<f32, Layout::sums>;

  // The small products go first. Three of the nine are below f32's precision.
  static WL_DEVICE Square of_parts(const A& a, const B& b) {
    constexpr Plane of_a[] = {low_plane,    high_plane, middle_plane,
                              middle_plane, high_plane, high_plane};
    constexpr Plane of_b[] = {high_plane, low_plane,    middle_plane,
                              high_plane, middle_plane, high_plane};
    Accumulators<U, bf16, 1, 1> part = {};
#pragma unroll
    for (int i = 0; i < 6; ++i) part.multiply({a.planes[of_a[i]]}, {b.planes[of_b[i]]});
    matrix::settle();
    return part.squares[0][0];
  }

  static WL_DEVICE Square of_joined(const A& a, const B& b) {
    Square part = {};
#pragma unroll 1
    for (int turn = 0; turn < 2 * Layout::groups; ++turn) {
      // Of each word of one group's lanes, a turn takes one half.
      const auto element = [&](const auto& parts, int own, int word, int line) {
        const f32 value = joined([&](Plane plane) {
          return parts.planes[plane].word(own, word) >> turn % 2 * 16 & 0xffff;
        });
        return shuffle(value, Layout::holder(line, turn / 2));
      };
#pragma unroll
      for (int i = 0; i < Layout::part_words * Layout::sums; ++i) {
        const int word = i / Layout::sums, row = i / Layout::columns % Layout::lines;
        const int column = i % Layout::columns;
        const int own = Layout::column_of(column, 0) * Layout::lines / side;
        f32& sum = part.at[Layout::sum(row, column)];
        sum = fma(element(a, row, word, Layout::line(row)),
                  element(b, own, word, Layout::column(column)), sum);
      }
    }
    return part;
  }
};

// The tiles for a type, which matrix cores take either as it is or split.
template <Unit U, class T, bool IsSplit>
struct TilesOf {
  template <int Lines, int Depth, bool AlongDepth, int Threads>
  using Shared = SharedTile<U, T, Lines, Depth, AlongDepth, Threads>;
  template <int Down, int Across>
  using Sums = Accumulators<U, T, Down, Across>;
};

template <Unit U>
struct TilesOf<U, f32, true> {
  template <int Lines, int Depth, bool AlongDepth, int Threads>
  using Shared = SplitTile<U, Lines, Depth, AlongDepth, Threads>;
  template <int Down, int Across>
  using Sums = SplitAccumulators<U, Down, Across>;
};

}  // namespace wl::tile
