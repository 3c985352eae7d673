// The weight gradient of few channels in a group.
#include "halo_quads.h"

namespace wl::halo {

// A wave sums 32 filters by 16 quads, over a slice of windows at a step. Waves that
// have the same share of the filter take turns at the steps.
template <class Config>
struct HaloMatrixWeights {
  using T = typename Config::Element;
  static constexpr int threads = halo::threads, blocks_per_unit = planes<T> == 1 ? 2 : 1;

  // Those of a set and of a wave add up.
  struct Share {
    u32 group, filter, quad, turn;
  };
  struct Params {
    Region<T> input, gradient;
    f32* partials;
    Tiling tiling;
    Depth depth;
    Walk<Share> sets, waves;
    // A buffer has the places of its windows in x and in dy, then x, and then dy from here on.
    u32 gradient_place;
    u32 turns, partial_stride;
  };

  static WL_DEVICE void run(const Params& p) {
    const Share set = p.sets[p.tiling.set()], own = p.waves[wave_id()];
    const bool has_share = u32(wave_id()) < p.waves.count;
    Sums sums = {};
    p.tiling.visit(
        [&](const Spot& tile, u32 buffer) {
          p.gradient.stage(buffer + p.gradient_place, tile, set.group, set.filter);
          p.input.stage(buffer + sizeof(Places), tile, set.group, 0);
          list_windows(p, tile, buffer);
        },
        [&] { Quads<T>{p.tiling.end_of_buffers(), 0}.prepare(); },
        [&](const Spot&, u32 buffer) {
          if (!has_share) return;
          sums.add([&](Sums& into, auto way) { accumulate(p, buffer, set, own, into, way); });
        });
    if (has_share) write(p, set, own, sums);
  }

 private:
  // Row r of square t is filter 4 (r % 8) + 2 (r / 8) + t. Column q of square c is channel c of
  // quad q.
  using Sums = QuadSums<Config, 2, 4>;
  using Layout = typename Sums::Layout;
  static constexpr int own_quads = Sums::own_quads;

  struct Places {
    u32 input[threads], gradient[threads];
  };

  // A window that the tile or the image lacks is nowhere, since a zero for its gradient would turn
  // an infinite pixel into NaN. Lanes that read together get neighbouring windows.
  static WL_DEVICE void list_windows(const Params& p, const Spot& tile, u32 buffer) {
    const u32 own = thread_id();
    const auto [y, x] = p.tiling.columns.divide(own / 16 * 16 + own % 4 * 4 + own / 4 % 4);
    const bool exists = y < p.tiling.rows && p.gradient.image.has(tile.moved(x, y));
    Places& places = shared_at<Places>(buffer);
    places.input[own] = exists ? buffer + sizeof(Places) + p.input.place(x, y) : nowhere;
    places.gradient[own] = exists ? buffer + p.gradient_place + p.gradient.place(x, y) : nowhere;
  }

  // Turns a quad of channels of each of a lane's windows into the windows of each channel.
  static WL_DEVICE void read(const Quads<T>& quads, const u32* windows, u32 place,
                             Planes<T, Quad> (&channels)[4][own_quads]) {
#pragma unroll
    for (int quad = 0; quad < own_quads; ++quad) {
      const Pack<u32, 4> places = load<4>(windows + (Layout::group() * own_quads + quad) * 4);
      Planes<T, Quad> in[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) in[i] = quads[places.at[i] + place];
#pragma unroll
      for (int i = 0; i < 8 * planes<T>; ++i) {
        const int plane = i / 8, channel = i / 2 % 4, pair = i % 2;
        channels[channel][quad].of[plane].at[pair] =
            halves(in[pair * 2].of[plane].at[channel / 2],
                   in[pair * 2 + 1].of[plane].at[channel / 2], channel % 2);
      }
    }
  }

  template <bool IsQuick>
  static WL_DEVICE void accumulate(const Params& p, u32 buffer, const Share& set, const Share& own,
                                   Sums& sums, Way<IsQuick> way) {
    const u32 zeros = p.tiling.end_of_buffers();
    const u32 of_group = p.gradient.quads_in_group.value,
              filter = own.filter / 4 + Layout::line() % 8;
    const u32 filters = filter < of_group ? (own.group * of_group + filter) * quad_bytes : nowhere;
    u32 taps[Layout::lines];
#pragma unroll
    for (int line = 0; line < Layout::lines; ++line) {
      taps[line] = p.depth.place(set.quad + own.quad + Layout::line(line)) +
                   own.group * p.input.quads_in_group.value * quad_bytes;
    }
    const Places& places = shared_at<Places>(buffer);
    const u32 windows = p.tiling.rows * p.tiling.columns.value;
#pragma unroll 1
    for (u32 first = own.turn * Layout::slice_depth; first < windows;
         first += p.turns * Layout::slice_depth) {
      Planes<T, Quad> dy[4][own_quads], x[Layout::lines][4][own_quads];
      read({zeros, p.gradient.plane_bytes}, places.gradient + first, filters, dy);
#pragma unroll
      for (int line = 0; line < Layout::lines; ++line) {
        read({zeros, p.input.plane_bytes}, places.input + first, taps[line], x[line]);
      }
      typename Sums::A a[2];
      typename Sums::B b[4];
#pragma unroll
      for (int square = 0; square < 4; ++square) {
        typename Sums::OwnQuads of_a, of_b;
#pragma unroll
        for (int i = 0; i < Layout::lines * own_quads; ++i) {
          const int line = i / own_quads, quad = i % own_quads;
          const Planes<T, Quad> lower = dy[square % 2][quad], upper = dy[square % 2 + 2][quad];
          of_a[line][quad] = lower;
          if (Layout::line(line) >= 8) of_a[line][quad] = upper;
          of_b[line][quad] = x[line][square][quad];
        }
        a[square % 2] = Sums::of_rows(of_a), b[square] = Sums::of_columns(of_b);
      }
      sums.add(way, a, b);
    }
  }

  static WL_DEVICE void write(const Params& p, const Share& set, const Share& own,
                              const Sums& sums) {
    const Image<const T>& dy = p.gradient.image;
    const u32 group = set.group + own.group;
    f32* part = p.partials + i64(p.tiling.rank_in_set() * p.turns + own.turn) * p.partial_stride;
#pragma unroll
    for (int i = 0; i < 2 * Layout::sums; ++i) {
      const int square = i / Layout::sums, line = i % Layout::sums / Layout::columns;
      const int column = i % Layout::columns, row = Layout::line(line);
      const u32 filter = set.filter + own.filter + row % 8 * 4 + row / 8 * 2 + square;
      const u32 quad = set.quad + own.quad + Layout::column(column);
      if (group >= dy.groups || filter >= dy.channels || quad >= p.depth.count) continue;
      const auto of = [&](int channel) { return sums.squares.at(square, channel, line, column); };
      store<4>(part + ((group * dy.channels + filter) * p.depth.count + quad) * 4,
               {of(0), of(1), of(2), of(3)});
    }
  }
};

}  // namespace wl::halo
