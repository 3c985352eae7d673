// The convolutions that accept anything, with 64-bit indices and no workspace.
#include "epilogue.h"
#include "reduce.h"

namespace wl {

struct Position {
  i64 z, y, x;
};

// A filter has its output channels in place of the images.
struct Axes {
  i64 group, image, channel;
  Position pixel;
};

template <class T>
struct Tensor {
  T* data;
  Axes shape, strides;

  WL_DEVICE i64 plane() const { return shape.pixel.z * shape.pixel.y * shape.pixel.x; }

  // Takes a pixel off a flat index, and leaves what is above it.
  WL_DEVICE Position take_pixel(i64& index) const {
    const i64 x = take(index, shape.pixel.x), y = take(index, shape.pixel.y);
    return {take(index, shape.pixel.z), y, x};
  }

  WL_DEVICE bool holds(const Position& at) const {
    return u64(at.z) < u64(shape.pixel.z) && u64(at.y) < u64(shape.pixel.y) &&
           u64(at.x) < u64(shape.pixel.x);
  }

  // The channels from `at` on.
  WL_DEVICE Run<T> channels(const Axes& at) const {
    return {data + at.group * strides.group + at.image * strides.image +
                at.channel * strides.channel + at.pixel.z * strides.pixel.z +
                at.pixel.y * strides.pixel.y + at.pixel.x * strides.pixel.x,
            strides.channel, capped(shape.channel - at.channel, 1 << 30)};
  }

  static WL_DEVICE i64 take(i64& index, i64 extent) {
    const i64 digit = index % extent;
    index /= extent;
    return digit;
  }
};

struct Slide {
  i64 origin, step, dilation;

  WL_DEVICE i64 pixel(i64 window, i64 tap) const { return origin + window * step + tap * dilation; }

  // The window that has this tap over this pixel. Negative if there is none.
  WL_DEVICE i64 window(i64 pixel, i64 tap) const {
    const i64 distance = pixel - origin - tap * dilation;
    return distance % step == 0 ? distance / step : -1;
  }
};

struct Slides {
  Slide z, y, x;

  WL_DEVICE Position pixel(const Position& window, const Position& tap) const {
    return {z.pixel(window.z, tap.z), y.pixel(window.y, tap.y), x.pixel(window.x, tap.x)};
  }
  WL_DEVICE Position window(const Position& pixel, const Position& tap) const {
    return {z.window(pixel.z, tap.z), y.window(pixel.y, tap.y), x.window(pixel.x, tap.x)};
  }
};

// Forward, or the data gradient. A block computes eight channels of 256 pixels, and keeps a slice
// of the filter in shared memory.
template <class Config>
struct DirectGeneral {
  using T = typename Config::Element;
  using Sum = Wide<T>;
  static constexpr int threads = 256, blocks_per_unit = 2;
  static constexpr int width = 8, slice_depth = threads / width;

  struct Params {
    // The second is the filter, whose images are the output's channels, also in a data gradient.
    Tensor<T> input, second;
    Tensor<Result<T>> output;
    Slides slides;
    Epilogue<Result<T>> epilogue;
    u32 is_gradient;
  };

  static WL_DEVICE void run(const Params& p) {
    const Axes& shape = p.output.shape;
    const i64 pixels = shape.image * p.output.plane();
    const i64 down = (pixels + threads - 1) / threads, across = (shape.channel + width - 1) / width;
    for (i64 tile = block_id(); tile < shape.group * down * across; tile += block_count()) {
      i64 rest = tile / across % down * threads + thread_id();
      const bool is_inside = rest < pixels;
      const Position pixel = p.output.take_pixel(rest);
      const Axes at = {tile / across / down, rest, tile % across * width, pixel};
      Pack<Sum, width> sums[] = {convolve(p, at, is_inside)};
      p.epilogue.write(sums, is_inside, [&](int) {
        return Outputs<Result<T>>{p.output.channels(at), at.group * shape.channel + at.channel, 1};
      });
    }
  }

 private:
  struct Slice {
    Pack<Sum, width> at[slice_depth];
  };

  static WL_DEVICE Pack<Sum, width> convolve(const Params& p, const Axes& at, bool is_inside) {
    auto& slice = shared<Slice>().at;
    const int own_depth = thread_id() / width, own_column = thread_id() % width;
    const i64 channels = p.second.shape.channel, own_filter = at.channel + own_column;
    LongSum<Sum> totals[width];
    for (i64 index = 0; index < p.second.plane() && channels > 0; ++index) {
      i64 rest = index;
      const Position tap = p.second.take_pixel(rest);
      const Position source =
          p.is_gradient ? p.slides.window(at.pixel, tap) : p.slides.pixel(at.pixel, tap);
      for (i64 first = 0; first < channels; first += slice_depth) {
        const int depth = capped(channels - first, slice_depth);
        const bool has_weight = own_depth < depth && own_filter < p.second.shape.image;
        const Axes weight = {at.group, own_filter, first + own_depth, tap};
        sync_block();
        slice[own_depth].at[own_column] = has_weight ? widen(*p.second.channels(weight).first) : 0;
        sync_block();
        if (!is_inside || !p.input.holds(source)) continue;
        const Run<T> run = p.input.channels({at.group, at.image, first, source});
        Pack<Sum, width> sums = {};
        for (int i = 0; i < depth; ++i) {
          const Sum value = widen(run.first[i * run.stride]);
#pragma unroll
          for (int j = 0; j < width; ++j) sums.at[j] = fma(value, slice[i].at[j], sums.at[j]);
        }
#pragma unroll
        for (int j = 0; j < width; ++j) totals[j] += sums.at[j];
      }
    }
    Pack<Sum, width> sums;
#pragma unroll
    for (int j = 0; j < width; ++j) sums.at[j] = totals[j].value();
    return sums;
  }
};

// The weight gradient. A block sums four channels of four filters at one tap.
template <class Config>
struct DirectGeneralWeights {
  using T = typename Config::Element;
  using Sum = Wide<T>;
  static constexpr int threads = 256, blocks_per_unit = 2;
  static constexpr int side = 4;

  struct Params {
    // The second is the gradient of y, and the output that of the filter.
    Tensor<T> input, second, output;
    Slides slides;
    Epilogue<T> epilogue;
    u32 is_gradient;
  };

  static WL_DEVICE void run(const Params& p) {
    const Axes& shape = p.output.shape;
    const i64 down = (shape.image + side - 1) / side, across = (shape.channel + side - 1) / side;
    const i64 tiles = shape.group * down * across * p.output.plane();
    for (i64 tile = block_id(); tile < tiles; tile += block_count()) {
      i64 rest = tile;
      const Position tap = p.output.take_pixel(rest);
      const Axes at = {rest / across / down, rest / across % down * side, rest % across * side,
                       tap};
      LongSum<Sum> own[side * side];
      accumulate(p, at, own);
      Pack<Sum, side> sums[side];
#pragma unroll
      for (int i = 0; i < side * side; ++i) {
        sums[i / side].at[i % side] = block_sum<threads>(own[i].value());
      }
      p.epilogue.write(
          sums, thread_id() == 0 ? capped(shape.image - at.image, side) : 0, [&](int i) {
            return Outputs<T>{p.output.channels({at.group, at.image + i, at.channel, tap}), 0, 0};
          });
    }
  }

 private:
  static WL_DEVICE void accumulate(const Params& p, const Axes& at, LongSum<Sum>* sums) {
    const i64 windows = p.second.shape.image * p.second.plane();
    for (i64 index = thread_id(); index < windows; index += threads) {
      i64 image = index;
      const Position window = p.second.take_pixel(image), pixel = p.slides.pixel(window, at.pixel);
      if (!p.input.holds(pixel)) continue;
      const auto x = p.input.channels({at.group, image, at.channel, pixel}).template read<side>();
      const auto dy = p.second.channels({at.group, image, at.image, window}).template read<side>();
#pragma unroll
      for (int i = 0; i < side * side; ++i) sums[i] += dy.at[i / side] * x.at[i % side];
    }
  }
};

}  // namespace wl
