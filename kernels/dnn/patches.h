// Square patches of a tensor, and their images in a domain where convolving is multiplying.
//
// The domain has one plane for each coefficient, and a batched GEMM multiplies the planes.
#pragma once
#include "counting.h"
#include "epilogue.h"

namespace wl {

template <class T>
struct Patches {
  // A patch's corner in the tensor, which may be in the padding, and its place in each plane.
  struct Place {
    u32 tensor, plane, y, x;
    int channel;
  };

  Epilogue<T> epilogue;
  T* tensor;
  f32* planes;
  Walk<Place> walk;
  u32 height, width, y_stride, x_stride;
  // How much of a patch is read or written.
  int reach_y, reach_x;
  u32 plane_stride;
  // From a real part to its imaginary part, and from a filter's first row to its second.
  u32 imaginary_stride, twin_stride;
  // Whether the tensor is made from the planes.
  u32 is_inverse;
  // A Winograd matrix by rows, or the FFT's roots of unity.
  f32 table[36];

  WL_DEVICE f32 read(const Place& at, int i, int j) const {
    const bool is_inside = (i < reach_y) & (j < reach_x) & (at.y + i < height) & (at.x + j < width);
    return is_inside ? widen(tensor[int(at.tensor + i * y_stride + j * x_stride)]) : 0;
  }

  WL_DEVICE f32* in_plane(const Place& at, int plane) const {
    return planes + (at.plane + plane * plane_stride);
  }

  WL_DEVICE int rows(const Place& at) const { return smaller(reach_y, int(height - at.y)); }
  WL_DEVICE int columns(const Place& at) const { return smaller(reach_x, int(width - at.x)); }

  // Row i of a patch, from column j on.
  WL_DEVICE Outputs<T> outputs(const Place& at, int i, int j) const {
    T* first = tensor + int(at.tensor + i * y_stride + j * x_stride);
    return {{first, int(x_stride), columns(at) - j}, at.channel, 0};
  }
};

}  // namespace wl
