// The convolution that accepts anything: one thread for each output, with 64-bit indices.
#include "prelude.h"

namespace wl {

template <class Config>
struct Direct {
  using T = typename Config::Element;
  static constexpr int threads = 256, blocks_per_unit = 4;

  // An image's axes. A filter has its output channel in place of the image.
  struct Axes {
    i64 image, channel, y, x;
  };
  struct Plane {
    i64 y, x;
  };
  struct Tensor {
    T* data;
    Axes shape, strides;

    WL_DEVICE T& operator[](const Axes& at) const {
      return data[at.image * strides.image + at.channel * strides.channel + at.y * strides.y +
                  at.x * strides.x];
    }
  };
  struct Params {
    Tensor input, filter, output;
    Plane step, padding, dilation;
    i64 outputs_per_group;
  };

  static WL_DEVICE void run(const Params& p) {
    const Axes& shape = p.output.shape;
    const i64 outputs = shape.image * shape.channel * shape.y * shape.x;
    for (i64 index = grid_thread(threads); index < outputs; index += grid_threads(threads)) {
      const Axes at = locate(p.output, index);
      p.output[at] = narrow<T>(convolve(p, at));
    }
  }

 private:
  // Neighbouring threads write neighbouring outputs in both usual layouts.
  static WL_DEVICE Axes locate(const Tensor& output, u64 index) {
    const auto take = [&](u64 extent) {
      const u64 digit = index % extent;
      index /= extent;
      return i64(digit);
    };
    const bool is_channels_last = magnitude(output.strides.channel) < magnitude(output.strides.x);
    Axes at = {};
    if (is_channels_last) at.channel = take(output.shape.channel);
    at.x = take(output.shape.x);
    at.y = take(output.shape.y);
    if (!is_channels_last) at.channel = take(output.shape.channel);
    at.image = i64(index);
    return at;
  }

  static WL_DEVICE Wide<T> convolve(const Params& p, const Axes& at) {
    const i64 channels = p.filter.shape.channel;
    const i64 first_channel = at.channel / p.outputs_per_group * channels;
    Wide<T> sum = 0;
    for (i64 tap_y = 0; tap_y < p.filter.shape.y; ++tap_y) {
      const i64 y = at.y * p.step.y - p.padding.y + tap_y * p.dilation.y;
      if (y < 0 || y >= p.input.shape.y) continue;
      for (i64 tap_x = 0; tap_x < p.filter.shape.x; ++tap_x) {
        const i64 x = at.x * p.step.x - p.padding.x + tap_x * p.dilation.x;
        if (x < 0 || x >= p.input.shape.x) continue;
        for (i64 channel = 0; channel < channels; ++channel) {
          sum = fma(widen(p.input[{at.image, first_channel + channel, y, x}]),
                    widen(p.filter[{at.channel, channel, tap_y, tap_x}]), sum);
        }
      }
    }
    return sum;
  }
};

}  // namespace wl
