// What every GEMM kernel is given.
#pragma once
#include "output.h"
#include "scales.h"

namespace wl {

// The rows of A, or the columns of B.
template <class T>
struct Lines {
  Origin<const T> origin;
  i64 count, depth, line_stride, depth_stride;
  u32 is_conjugated;

  WL_DEVICE const T* at(i64 member, i64 line, i64 first_depth = 0) const {
    return origin[member] + line * line_stride + first_depth * depth_stride;
  }
};

template <class Config>
struct TiledGemm {
  TileGrid grid;
  Output<typename Config::Result> output;
  Lines<typename Config::Element> a, b;
  ProductScales scales;
};

}  // namespace wl
