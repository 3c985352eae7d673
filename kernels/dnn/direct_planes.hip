// Depthwise convolutions of the usual square filters, where a row's pixels are neighbours. A thread
// holds its plane's filter, and reads each pixel under its patch of windows once.
#include "counting.h"
#include "epilogue.h"

namespace wl {

template <class Config>
struct DirectPlanes {
  using T = typename Config::Element;
  static constexpr int threads = 128, blocks_per_unit = 4;

  struct Params {
    Epilogue<T> epilogue;
    const T *input, *filter;
    T* output;
    // The patches across, those down, the channels and the images.
    Counter patches;
    u32 count;
    Point<int> input_strides, filter_strides, output_strides;
    // Each is for the columns, and then the rows.
    int origin[2], pixels[2], windows[2];
  };

  static WL_DEVICE void run(const Params& p) {
    const u32 index = block_id() * threads + thread_id();
    if (index >= p.count) return;
    const Point<u32> patch = p.patches[index];
    const Point<int> at = {int(patch.x) * width, int(patch.y) * height, int(patch.z),
                           int(patch.rest)};
    Pack<f32, width> sums[height] = {};
    convolve(p, at, sums);
    T* const corner = p.output + at.offset(p.output_strides);
    p.epilogue.write_alike(sums, at.z, 1, 0, false, [&](int row) {
      const int columns = at.y + row < p.windows[1] ? p.windows[0] - at.x : 0;
      return Run<T>{corner + row * p.output_strides.y, p.output_strides.x, columns};
    });
  }

 private:
  static constexpr int height = Config::height, width = Config::width;
  static constexpr int taps = Config::taps, step = Config::step;
  // The pixels under a patch.
  static constexpr int down = (height - 1) * step + taps, across = (width - 1) * step + taps;

  static WL_DEVICE void convolve(const Params& p, const Point<int>& at,
                                 Pack<f32, width> (&sums)[height]) {
    f32 weights[taps][taps];
#pragma unroll
    for (int i = 0; i < taps * taps; ++i) {
      const Point<int> tap = {i % taps, i / taps, at.z, 0};
      weights[tap.y][tap.x] = widen(p.filter[tap.offset(p.filter_strides)]);
    }
    const int left = p.origin[0] + at.x * step, top = p.origin[1] + at.y * step;
    const T* const plane = p.input + Point<int>{0, 0, at.z, at.rest}.offset(p.input_strides);
#pragma unroll
    for (int y = 0; y < down; ++y) {
      const T* const first = plane + left + i64(top + y) * p.input_strides.y;
      const u32 columns = u32(top + y) < u32(p.pixels[1]) ? p.pixels[0] : 0;
      f32 line[across];
#pragma unroll
      for (int x = 0; x < across; ++x) line[x] = widen(u32(left + x) < columns ? first[x] : T{});
#pragma unroll
      for (int tap = y % step; tap < taps; tap += step) {
        if (const int row = (y - tap) / step; 0 <= row && row < height)
          add_products(sums[row], line, weights[tap]);
      }
    }
  }

  static WL_DEVICE void add_products(Pack<f32, width>& sums, const f32 (&line)[across],
                                     const f32 (&weights)[taps]) {
#pragma unroll
    for (int i = 0; i < taps * width; ++i) {
      const int tap = i / width, window = i % width;
      sums.at[window] = fma(line[window * step + tap], weights[tap], sums.at[window]);
    }
  }
};

}  // namespace wl
