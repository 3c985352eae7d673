// Convolutions with few channels in a group, on any matrix core. The depth of a window is the quads
// of one tap after another, so three channels waste only a quarter of the work, and no group meets
// another's values. They take f32 in split precision.
#pragma once
#include "halo.h"
#include "split_tile.h"

namespace wl::halo {

// Any place this far on reads as zeros.
constexpr u32 nowhere = 1 << 24;

// The quads of a window.
struct Depth {
  // Counts a group's quads as x, and then the filter's width, height and depth.
  Counter quads;
  u32 count;
  // From one tap to the next in shared memory.
  u32 across, down, deeper;

  WL_DEVICE u32 place(u32 quad) const {
    const Point<u32> strides = {quad_bytes, across, down, deeper};
    return quad < count ? quads[quad].offset(strides) : nowhere;
  }
};

template <class T>
constexpr int planes = sizeof(T) == 4 ? split_planes : 1;

// What is kept of each plane.
template <class T, class Part>
struct Planes {
  Part of[planes<T>];
};

using Quad = Pack<u32, 2>;

// A quad of zeros follows the buffers.
template <class T>
struct Quads {
  u32 zeros, plane_bytes;

  WL_DEVICE void prepare() const { shared_at<Pack<u32, 2>>(zeros) = {}; }

  WL_DEVICE Planes<T, Quad> operator[](u32 place) const {
    Planes<T, Quad> quad;
#pragma unroll
    for (int i = 0; i < planes<T>; ++i) {
      quad.of[i] = shared_at<Pack<u32, 2>>(smaller(place + i * plane_bytes, zeros));
    }
    return quad;
  }
};

template <class T>
WL_DEVICE Planes<T, Quad> in_planes(const Four<T>& quad) {
  if constexpr (planes<T> > 1) {
    return bit_cast<Planes<T, Quad>>(split(bit_cast<Pack<f32, 4>>(quad)));
  } else {
    return {quad};
  }
}

// Whether products take the quick way, as a type for a generic lambda.
template <bool IsQuick>
struct Way {};

// A wave's sums, and its products of quads.
template <class Config, int Down, int Across>
struct QuadSums {
  using T = typename Config::Element;
  static constexpr auto unit = matrix::Unit(Config::unit);
  static constexpr bool is_split = planes<T> > 1;
  using Squares = typename tile::TilesOf<unit, T, is_split>::template Sums<Down, Across>;
  using Layout = typename Squares::Layout;
  using A = typename Squares::A;
  using B = typename Squares::B;
  // The quads of a slice, and those that a lane has of each of its lines.
  static constexpr int slice_quads = Layout::slice_depth / 4,
                       own_quads = slice_quads / Layout::groups;
  using OwnQuads = Planes<T, Quad>[Layout::lines][own_quads];

  Squares squares;

  static WL_DEVICE A of_rows(const OwnQuads& quads) { return operand<A, tile::Operand::a>(quads); }
  static WL_DEVICE B of_columns(const OwnQuads& quads) {
    return operand<B, tile::Operand::b>(quads);
  }

  template <bool IsQuick>
  WL_DEVICE void add(Way<IsQuick>, const A (&a)[Down], const B (&b)[Across]) {
    squares.template multiply<IsQuick && is_split>(a, b);
  }

  // Whether the quick way may have failed.
  WL_DEVICE bool are_in_doubt() const {
    if constexpr (is_split) return squares.are_in_doubt();
    return false;
  }

  // Adds what `accumulate(sums, way)` adds to any sums.
  template <class Accumulate>
  WL_DEVICE void add(Accumulate accumulate) {
    if constexpr (is_split) {
      QuadSums part = {};
      accumulate(part, Way<true>{});
      if (part.are_in_doubt()) part = {}, accumulate(part, Way<false>{});
#pragma unroll
      for (int i = 0; i < Down * Across * Layout::sums; ++i) {
        const int down = i / Layout::sums / Across, across = i / Layout::sums % Across;
        squares.squares[down][across].at[i % Layout::sums] +=
            part.squares.squares[down][across].at[i % Layout::sums];
      }
    } else {
      accumulate(*this, Way<true>{});
    }
  }

 private:
  template <class Whole, tile::Operand Of>
  static WL_DEVICE Whole operand(const OwnQuads& quads) {
    using Fragment = tile::Fragment<unit, bf16, Of>;
    Planes<T, Fragment> fragments;
#pragma unroll
    for (int plane = 0; plane < planes<T>; ++plane) {
      fragments.of[plane] = Fragment::of([&](int own) {
        Pack<Quad, own_quads> part;
#pragma unroll
        for (int i = 0; i < own_quads; ++i) part.at[i] = quads[own][i].of[plane];
        return bit_cast<typename Layout::Part>(part);
      });
    }
    return bit_cast<Whole>(fragments);
  }
};

}  // namespace wl::halo
