// A forward convolution as a batch of products. The batch is the group, a row is an output pixel, a
// column is an output channel, and the depth runs over a group's input channels and filter taps.
#pragma once
#include "epilogue.h"
#include "tile_grid.h"

namespace wl {

struct Pixel {
  int image, y, x;
};

// Numbers the output's pixels over all images.
struct Pixels {
  Divisor height, width;

  WL_DEVICE Pixel operator[](u32 index) const {
    const Division in_row = width.divide(index), in_image = height.divide(in_row.quotient);
    return {int(in_image.quotient), int(in_image.remainder), int(in_row.remainder)};
  }
};

struct Windows {
  Pixels pixels;
  int step_y, step_x, padding_y, padding_x, dilation_y, dilation_x;

  // The input pixel under the first tap of an output pixel's window.
  WL_DEVICE Pixel corner(u32 index) const {
    const Pixel pixel = pixels[index];
    return {pixel.image, pixel.y * step_y - padding_y, pixel.x * step_x - padding_x};
  }
};

template <class T>
struct ImageOutput {
  Scaling<T> factors;
  T* data;
  i64 group_stride, image_stride, column_stride, y_stride, x_stride;
  Pixels pixels;

  WL_DEVICE T* row(i64 group, i64 index) const {
    const Pixel pixel = pixels[u32(index)];
    return data + group * group_stride + pixel.image * image_stride + pixel.y * y_stride +
           pixel.x * x_stride;
  }

  WL_DEVICE const Scaling<T>& scaling() const { return factors; }
  WL_DEVICE bool skips(const Tile&) const { return false; }
  WL_DEVICE bool is_plain(const Tile&) const { return true; }
  WL_DEVICE void finish(const Scaling<T>&, i64 group, i64 pixel, i64 channel, Wide<T> sum) const {
    factors.write(row(group, pixel) + channel * column_stride, sum);
  }
};

}  // namespace wl
