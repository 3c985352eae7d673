// Convolutions with few channels in a group, on any matrix core. The depth of a window is the quads
// of one tap after another, so three channels waste only a quarter of the work, and no group meets
// another's values. They take f32 in split precision.
#pragma once
#include "halo.h"
#include "register_tile.h"

namespace wl::halo {

// Any place this far on reads as zeros.
constexpr u32 nowhere = 1 << 24;

// The quads of a window.
struct Depth {
  // Counts a group's quads as x, and then the filter's width and height.
  Counter quads;
  u32 count;
  // From one tap to the next in shared memory.
  u32 across, down;

  WL_DEVICE u32 place(u32 quad) const {
    const Point<u32> at = quads[quad];
    return quad < count ? at.x * quad_bytes + at.y * across + at.z * down : nowhere;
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
    return bit_cast<Planes<T, Quad>>(Split<4>(bit_cast<Pack<f32, 4>>(quad)));
  } else {
    return {quad};
  }
}

template <class T>
struct FactorOf {
  using Type = T;
};
template <>
struct FactorOf<f32> {
  using Type = bf16;
};

// A wave's sums, and its products of quads.
template <class Config, int Down, int Across>
struct QuadSums {
  using T = typename Config::Element;
  using Squares =
      tile::Accumulators<matrix::Unit(Config::unit), typename FactorOf<T>::Type, Down, Across>;
  using Layout = typename Squares::Layout;
  using A = Planes<T, typename Squares::A[Down]>;
  using B = Planes<T, typename Squares::B[Across]>;
  // The quads of a slice, and those that a lane has of each of its lines.
  static constexpr int slice_quads = Layout::slice_depth / 4,
                       own_quads = slice_quads / Layout::groups;
  using OwnQuads = Planes<T, Quad>[Layout::lines][own_quads];

  Squares squares;

  template <class Fragment>
  static WL_DEVICE Fragment fragment(const OwnQuads& quads, int plane) {
    return Fragment::of([&](int own) {
      Pack<Quad, own_quads> part;
#pragma unroll
      for (int i = 0; i < own_quads; ++i) part.at[i] = quads[own][i].of[plane];
      return bit_cast<typename Layout::Part>(part);
    });
  }

  // Tensor cores truncate what they add up, so the small products of planes go first, and the
  // slices are added in ordinary arithmetic.
  WL_DEVICE void add(const A& a, const B& b) {
    if constexpr (planes<T> == 1) {
      squares.multiply(a.of[0], b.of[0]);
    } else {
      constexpr Plane of_a[] = {low_plane,    high_plane, middle_plane,
                                middle_plane, high_plane, high_plane};
      constexpr Plane of_b[] = {high_plane, low_plane,    middle_plane,
                                high_plane, middle_plane, high_plane};
#pragma unroll
      for (int i = 0; i < Down * Across; ++i) {
        const int down = i / Across, across = i % Across;
        tile::Accumulators<matrix::Unit(Config::unit), bf16, 1, 1> part = {};
#pragma unroll
        for (int j = 0; j < 6; ++j) part.multiply({a.of[of_a[j]][down]}, {b.of[of_b[j]][across]});
        matrix::settle();
#pragma unroll
        for (int j = 0; j < Layout::sums; ++j) {
          squares.squares[down][across].at[j] += part.squares[0][0].at[j];
        }
      }
    }
  }
};

}  // namespace wl::halo
