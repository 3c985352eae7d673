// Direct convolutions in which a thread slides a few of the filter's rows down a strip of pixels,
// four channels at a time. Strips stand side by side, so neighbouring threads read neighbouring
// memory whether the channels come first or last.
//
// A depthwise kernel takes four groups for its four channels. Offsets wrap round as unsigned
// numbers, and are right whenever they are inside the tensor.
#include "counting.h"
#include "epilogue.h"

namespace wl {

using Quad = Pack<f32, 4>;

template <class T>
struct Image {
  const T* data;
  u32 height, row_stride, channel_stride;
  // Whether the channels are made of whole, aligned packs.
  u32 is_wide;

  // Reads down from row `y`, which is at `offset`. What the image lacks is zero.
  template <int Rows>
  WL_DEVICE void read(Quad (&strip)[Rows], u32 offset, u32 y, int channels) const {
    if (!is_wide) {
#pragma unroll
      for (int i = 0; i < Rows * 4; ++i) {
        const int row = i / 4, at = int(offset + row * row_stride + i % 4 * channel_stride);
        const bool is_inside = (y + row < height) & (i % 4 < channels);
        strip[row].at[i % 4] = widen(is_inside ? data[at] : T{});
      }
      return;
    }
    // Read as words, since merging halves with zeros would make each load wait for the last.
    Pack<u32, sizeof(T)> words[Rows] = {};
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      const T* first = data + int(offset + row * row_stride);
      if (y + row < height) words[row] = load<sizeof(T)>(reinterpret_cast<const u32*>(first));
    }
#pragma unroll
    for (int i = 0; i < Rows * 4; ++i) {
      strip[i / 4].at[i % 4] = widen(bit_cast<Pack<T, 4>>(words[i / 4]).at[i % 4]);
    }
  }
};

// sums += a * b, where `a` has a value for each channel if the kernel is depthwise, and else its
// jth value stands for them all.
template <bool IsDepthwise>
WL_DEVICE void add_products(Quad& sums, const Quad& a, int j, const Quad& b) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sums.at[i] = fma(a.at[IsDepthwise ? i : j], b.at[i], sums.at[i]);
}

// The taps that one output meets along one axis, in the order of their pixels.
struct Reach {
  int first_pixel, taps;
  u32 filter_offset;
};

struct Axis {
  int origin, step, dilation, taps;
  // The stride of a data gradient, which then has no dilation. One going forward.
  Divisor spread;
  u32 pixels, pixel_stride, tap_stride;
  // From one of the reach's taps to the next.
  u32 filter_step;

  WL_DEVICE Reach reach(int output, bool is_gradient) const {
    if (!is_gradient) return {origin + output * step, taps, 0};
    const Division window = spread.divide(output - origin);
    const int more = int(spread.divide(taps - window.remainder + spread.value - 1).quotient) - 1;
    return {int(window.quotient) - more * dilation, more + 1,
            (window.remainder + more * spread.value) * tap_stride};
  }
};

// Forward, or the data gradient. The strip of a strided gradient holds rows that meet the same
// taps.
template <class Config>
struct DirectStrips {
  using T = typename Config::Element;
  static constexpr int threads = 128, blocks_per_unit = 4;
  static constexpr int height = Config::height, step = Config::step, taps = Config::taps;
  static constexpr bool is_depthwise = Config::is_depthwise;

  struct Place {
    u32 input, filter, output;
    int channel, channels_left, z, y, x;
  };
  struct Params {
    Epilogue<T> epilogue;
    Image<T> input;
    // Widened, with four output channels to a pack.
    const f32* filter;
    T* output;
    Walk<Place> strips;
    Axis z, y, x;
    int channels, filter_channel_stride;
    int output_height, output_row_stride, output_channel_stride;
    u32 is_gradient;
  };

  static WL_DEVICE void run(const Params& p) {
    const u32 index = block_id() * threads + thread_id();
    if (index >= p.strips.count) return;
    const Place at = p.strips[index];
    if (at.y >= p.output_height) return;
    const Reach z = p.z.reach(at.z, p.is_gradient), y = p.y.reach(at.y, p.is_gradient),
                x = p.x.reach(at.x, p.is_gradient);
    // Each column of a large filter is summed apart, which keeps the chains short.
    constexpr bool is_large = Config::taps > 3;
    Quad sums[height] = {};
    for (int i = 0; i < z.taps; ++i) {
      for (int j = 0; j < x.taps; ++j) {
        const u32 plane = z.first_pixel + i * p.z.dilation,
                  column = x.first_pixel + j * p.x.dilation;
        if (plane >= p.z.pixels || column >= p.x.pixels) continue;
        Quad own[height] = {};
        slide(p, y, at.input + plane * p.z.pixel_stride + column * p.x.pixel_stride,
              at.filter + z.filter_offset + i * p.z.filter_step + x.filter_offset +
                  j * p.x.filter_step,
              at.channels_left, is_large ? own : sums);
#pragma unroll
        for (int k = 0; is_large && k < height * 4; ++k)
          sums[k / 4].at[k % 4] += own[k / 4].at[k % 4];
      }
    }
    const int rows = p.y.spread.divide(p.output_height - at.y + p.y.spread.value - 1).quotient;
    p.epilogue.write(sums, rows, [&](int row) {
      T* first = p.output + int(at.output + row * p.y.spread.value * p.output_row_stride);
      return Outputs<T>{{first, p.output_channel_stride, at.channels_left}, at.channel, 1};
    });
  }

 private:
  // Adds what one column of the filter gives.
  static WL_DEVICE void slide(const Params& p, const Reach& y, u32 input, u32 filter, int groups,
                              Quad (&sums)[height]) {
    for (int first = 0; first < y.taps; first += taps) {
      const u32 top = y.first_pixel + first;
      for (int channel = 0; channel < (is_depthwise ? 1 : p.channels); channel += 4) {
        const int channels = is_depthwise ? groups : p.channels - channel;
        Quad strip[(height - 1) * step + taps];
        p.input.read(strip, input + top * p.input.row_stride + channel * p.input.channel_stride,
                     top, channels);
#pragma unroll
        for (int i = 0; i < (is_depthwise ? taps : 4 * taps); ++i) {
          const int tap = i % taps, j = i / taps;
          if (first + tap >= y.taps || j >= channels) continue;
          const Quad weights =
              load<4>(p.filter + int(filter + y.filter_offset + (first + tap) * p.y.filter_step +
                                     (channel + j) * p.filter_channel_stride));
#pragma unroll
          for (int row = 0; row < height; ++row) {
            add_products<is_depthwise>(sums[row], strip[row * step + tap], j, weights);
          }
        }
      }
    }
  }
};

// The weight gradient. A patch is a few rows of one column of four filters, for four channels. A
// block holds some patches, and its threads share out a stretch of the strips for each.
template <class Config>
struct DirectStripsWeights {
  using T = typename Config::Element;
  static constexpr int threads = 256, blocks_per_unit = 2;
  static constexpr int height = Config::height, step = Config::step, taps = Config::taps;
  static constexpr bool is_depthwise = Config::is_depthwise;
  static constexpr int filters = is_depthwise ? 1 : 4;

  // Coordinates are in x. Those of a patch and a strip add up.
  struct Patch {
    u32 input, gradient, partial, z, y, x;
    int taps_left, channels_left, filters_left;
  };
  struct Strip {
    u32 input, gradient, z, y, x, gradient_y;
  };
  struct Params {
    Image<T> input, gradient;
    f32* partials;
    i64 partial_stride;
    Walk<Patch> patches;
    Walk<Strip> strips;
    // Blocks count their sets of patches first, and then the stretches.
    Divisor sets;
    u32 patches_in_set, workers, stretch;
    // Whether neighbouring threads take neighbouring patches, and not neighbouring strips.
    u32 patches_first;
    u32 depth, width, partial_tap_stride, partial_filter_stride;
  };

  static WL_DEVICE void run(const Params& p) {
    const Division block = p.sets.divide(block_id());
    const u32 first_patch = block.remainder * p.patches_in_set;
    const u32 lanes = p.patches_first ? p.patches_in_set : p.workers;
    const u32 fine = thread_id() % lanes, coarse = thread_id() / lanes;
    const u32 own = p.patches_first ? fine : coarse, worker = p.patches_first ? coarse : fine;
    Quad sums[filters][taps] = {};
    if (own < p.patches_in_set && worker < p.workers && first_patch + own < p.patches.count) {
      const Patch patch = p.patches[first_patch + own];
      const u32 begin = block.quotient * p.stretch,
                end = smaller(begin + p.stretch, p.strips.count);
      for (u32 strip = begin + worker; strip < end; strip += p.workers) {
        accumulate(p, patch, p.strips[strip], sums);
      }
    }
#pragma unroll
    for (int filter = 0; filter < filters; ++filter) {
      reduce(p, first_patch, filter, sums[filter], p.partials + block.quotient * p.partial_stride);
    }
  }

 private:
  struct Exchange {
    Quad of[taps][threads];
  };

  static WL_DEVICE void accumulate(const Params& p, const Patch& patch, const Strip& strip,
                                   Quad (&sums)[filters][taps]) {
    if (patch.z + strip.z >= p.depth || patch.x + strip.x >= p.width) return;
    Quad x[(height - 1) * step + taps], dy[height];
    p.input.read(x, patch.input + strip.input, patch.y + strip.y, patch.channels_left);
    p.gradient.read(dy, patch.gradient + strip.gradient, strip.gradient_y,
                    is_depthwise ? patch.channels_left : patch.filters_left);
#pragma unroll
    for (int row = 0; row < height; ++row) {
      // A zero for a row that dy lacks would turn an infinite pixel into NaN.
      if (strip.gradient_y + row >= p.gradient.height) break;
#pragma unroll
      for (int i = 0; i < filters * taps; ++i) {
        const int filter = i / taps, tap = i % taps;
        add_products<is_depthwise>(sums[filter][tap], dy[row], filter, x[row * step + tap]);
      }
    }
  }

  // Adds up what the workers hold for one filter of each patch, always in the same order.
  static WL_DEVICE void reduce(const Params& p, u32 first_patch, int filter,
                               const Quad (&sums)[taps], f32* partials) {
    auto& exchange = shared<Exchange>().of;
    sync_block();
#pragma unroll
    for (int tap = 0; tap < taps; ++tap) exchange[tap][thread_id()] = sums[tap];
    sync_block();
    const u32 own = thread_id() % p.patches_in_set;
    const int tap = thread_id() / p.patches_in_set;
    if (tap >= taps || first_patch + own >= p.patches.count) return;
    const Patch patch = p.patches[first_patch + own];
    if (tap >= patch.taps_left || filter >= patch.filters_left) return;
    Quad total = {};
    for (u32 worker = 0; worker < p.workers; ++worker) {
      const u32 thread =
          p.patches_first ? worker * p.patches_in_set + own : own * p.workers + worker;
#pragma unroll
      for (int i = 0; i < 4; ++i) total.at[i] += exchange[tap][thread].at[i];
    }
    store(partials + patch.partial + tap * p.partial_tap_stride + filter * p.partial_filter_stride,
          total);
  }
};

}  // namespace wl
