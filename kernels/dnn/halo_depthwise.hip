// Depthwise convolutions, whose groups count here as the channels of one. A thread slides a column
// of the filter down a strip of windows, for one quad. Neighbouring threads have neighbouring quads
// and then neighbouring strips, and so read neighbouring memory.
#include "halo.h"

namespace wl::halo {

using Quad = Pack<f32, 4>;

template <class Config>
struct Depthwise {
  using T = typename Config::Element;
  static constexpr int threads = halo::threads, blocks_per_unit = 2;
  static constexpr int height = Config::height, step = Config::step, taps = Config::taps;
  // The pixels under one column of the filter, for a whole strip.
  static constexpr int reach = (height - 1) * step + taps;

  struct Filter {
    // No more rows than `taps`.
    Divisor columns;
    u32 rows;
    // From one column to the next in shared memory.
    u32 across;
  };

  static WL_DEVICE Quad read(u32 place) {
    return widened(bit_cast<Pack<T, 4>>(shared_at<Four<T>>(place)));
  }

  static WL_DEVICE void add_products(Quad& sums, const Quad& a, const Quad& b) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sums.at[i] = fma(a.at[i], b.at[i], sums.at[i]);
  }

  // Gives a worker its share of the tile's strips that start inside the image.
  template <class U, class Work>
  static WL_DEVICE void each_strip(const Tiling& tiling, const Spot& tile, const Image<U>& image,
                                   u32 worker, u32 workers, Work work) {
    if (worker >= workers) return;
#pragma unroll 1
    for (u32 strip = worker; strip < tiling.rows / height * tiling.columns.value;
         strip += workers) {
      const auto [level, x] = tiling.columns.divide(strip);
      if (image.has(tile.moved(x, level * height))) work(x, level * height);
    }
  }
};

// Forward. The set's filters come before the buffers, widened, one column after another.
template <class Config>
struct HaloDepthwise : Depthwise<Config> {
  using Base = Depthwise<Config>;
  using T = typename Base::T;

  struct Params {
    Epilogue<T> epilogue;
    Region<T> input;
    Image<T> output;
    Image<const T> weights;
    Tiling tiling;
    typename Base::Filter filter;
    u32 workers;
  };

  static WL_DEVICE void run(const Params& p) {
    const Divisor& quads = p.input.quads_in_group;
    const u32 first = p.tiling.set() * quads.value * 4;
    const Division own = quads.divide(thread_id());
    const u32 channel = first + own.remainder * 4;
    p.tiling.visit(
        [&](const Spot& tile, u32 buffer) { p.input.stage(buffer, tile, 0, first); },
        [&] { prepare(p, first); },
        [&](const Spot& tile, u32 buffer) {
          if (channel >= p.output.channels) return;
          Base::each_strip(p.tiling, tile, p.output, own.quotient, p.workers, [&](u32 x, u32 y) {
            Quad sums[Base::height] = {};
            slide(p, buffer + p.input.place(x, y), own.remainder, sums);
            p.epilogue.write_alike(
                sums, channel, p.output.channels - channel, 1, p.output.has_packs,
                [&](int row) { return p.output.run(tile.moved(x, y + row), 0, channel); });
          });
        });
  }

 private:
  static WL_DEVICE void prepare(const Params& p, u32 first) {
    const Divisor& quads = p.input.quads_in_group;
    const u32 count = p.filter.columns.value * Base::taps * quads.value;
    for (u32 index = thread_id(); index < count; index += threads) {
      const auto [tap, quad] = quads.divide(index);
      const Spot at = {tap / Base::taps, tap % Base::taps, 0, 0};
      const Run<const T> run = p.weights.run(at, 0, first + quad * 4);
      shared_at<Quad>(index * sizeof(Quad)) =
          widened(gather_quad(run.first, int(run.stride), run.count));
    }
  }

  static WL_DEVICE void slide(const Params& p, u32 window, u32 quad, Quad (&sums)[Base::height]) {
    const u32 quads = p.input.quads_in_group.value;
#pragma unroll 1
    for (u32 column = 0; column < p.filter.columns.value; ++column) {
      Quad strip[Base::reach];
      const u32 top = window + column * p.filter.across + quad * quad_bytes;
#pragma unroll
      for (int row = 0; row < Base::reach; ++row)
        strip[row] = Base::read(top + row * (p.input.down / Base::step));
#pragma unroll
      for (int tap = 0; tap < Base::taps; ++tap) {
        if (tap > 0 && tap >= int(p.filter.rows)) break;
        const Quad weights =
            shared_at<Quad>(((column * Base::taps + tap) * quads + quad) * sizeof(Quad));
#pragma unroll
        for (int row = 0; row < Base::height; ++row) {
          Base::add_products(sums[row], strip[row * Base::step + tap], weights);
        }
      }
    }
  }
};

// The weight gradient. A thread keeps the sums of `span` columns of the filter, which count here
// as one.
template <class Config>
struct HaloDepthwiseWeights : Depthwise<Config> {
  using Base = Depthwise<Config>;
  using T = typename Base::T;
  static constexpr int span = Config::span;
  using Sums = Quad[Base::taps][span];

  struct Params {
    Region<T> input, gradient;
    // By blocks in a set, rows, columns and quads.
    Quad* partials;
    Tiling tiling;
    typename Base::Filter filter;
    // A buffer has x, and then dy from here on.
    u32 gradient_place;
    u32 workers;
  };

  static WL_DEVICE void run(const Params& p) {
    const Divisor& quads = p.input.quads_in_group;
    const Division in_set = quads.divide(thread_id());
    const Division own = p.filter.columns.divide(in_set.quotient);
    const u32 first = p.tiling.set() * quads.value, quad = in_set.remainder;
    const Image<const T>& dy = p.gradient.image;
    Sums sums = {};
    p.tiling.visit(
        [&](const Spot& tile, u32 buffer) {
          p.input.stage(buffer, tile, 0, first * 4);
          p.gradient.stage(buffer + p.gradient_place, tile, 0, first * 4);
        },
        [] {},
        [&](const Spot& tile, u32 buffer) {
          Base::each_strip(p.tiling, tile, dy, own.quotient, p.workers, [&](u32 x, u32 y) {
            const u32 start = buffer + quad * quad_bytes;
            accumulate(p, start + p.input.place(x, y) + own.remainder * span * p.filter.across,
                       start + p.gradient_place + p.gradient.place(x, y), dy.height - tile.y - y,
                       sums);
          });
        });

    const u32 all_quads = (dy.channels + 3) / 4, columns = p.filter.columns.value;
    Quad* const exchange = &shared_at<Quad>(0);
#pragma unroll
    for (int i = 0; i < Base::taps * span; ++i)
      exchange[i * threads + thread_id()] = sums[i / span][i % span];
    sync_block();
    for (u32 i = own.quotient; i < p.filter.rows * span; i += p.workers) {
      if (own.quotient >= p.workers || first + quad >= all_quads) break;
      Quad total = {};
      for (u32 worker = 0; worker < p.workers; ++worker) {
        const Quad terms =
            exchange[i * threads + (worker * columns + own.remainder) * quads.value + quad];
#pragma unroll
        for (int j = 0; j < 4; ++j) total.at[j] += terms.at[j];
      }
      const i64 row = p.tiling.rank_in_set() * p.filter.rows + i / span;
      const i64 tap = (row * columns + own.remainder) * span + i % span;
      p.partials[tap * all_quads + first + quad] = total;
    }
  }

 private:
  static WL_DEVICE void accumulate(const Params& p, u32 input, u32 gradient, u32 rows, Sums& sums) {
    Quad x[span][Base::reach];
#pragma unroll
    for (int row = 0; row < Base::height; ++row) {
      // Pixels are read as late as can be, to spare registers.
#pragma unroll
      for (int tap = row ? Base::taps - Base::step : 0; tap < Base::taps; ++tap) {
        const int y = row * Base::step + tap;
#pragma unroll
        for (int column = 0; column < span; ++column)
          x[column][y] =
              Base::read(input + y * (p.input.down / Base::step) + column * p.filter.across);
      }
      const Quad dy = Base::read(gradient + row * p.gradient.down);
      // A zero for a row that dy lacks would turn an infinite pixel into NaN.
      if (u32(row) >= rows) continue;
#pragma unroll
      for (int i = 0; i < Base::taps * span; ++i)
        Base::add_products(sums[i / span][i % span], dy, x[i % span][row * Base::step + i / span]);
    }
  }
};

}  // namespace wl::halo
