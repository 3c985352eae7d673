// Convolutions with few channels in a group, on mma.sync. The depth of a window is the quads of one
// tap after another, so three channels waste only a quarter of the work, and no group meets
// another's values. They take f32 in split precision.
#include "halo.h"
#include "matrix.h"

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

// What a lane gives an instruction: four elements of one line of B, and of two lines of A.
template <class T, int Registers>
struct Operand {
  Pack<u32, Registers> of[planes<T>];
};

template <class T>
WL_DEVICE Operand<T, 4> paired(const Operand<T, 2>& upper, const Operand<T, 2>& lower) {
  Operand<T, 4> both;
#pragma unroll
  for (int i = 0; i < planes<T>; ++i) {
    both.of[i] = {upper.of[i].at[0], lower.of[i].at[0], upper.of[i].at[1], lower.of[i].at[1]};
  }
  return both;
}

// A quad of zeros follows the buffers.
template <class T>
struct Quads {
  u32 zeros, plane_bytes;

  WL_DEVICE void prepare() const { shared_at<Pack<u32, 2>>(zeros) = {}; }

  WL_DEVICE Operand<T, 2> operator[](u32 place) const {
    Operand<T, 2> quad;
#pragma unroll
    for (int i = 0; i < planes<T>; ++i) {
      quad.of[i] = shared_at<Pack<u32, 2>>(smaller(place + i * plane_bytes, zeros));
    }
    return quad;
  }
};

template <class T>
WL_DEVICE void multiply(Pack<f32, 4>& sums, const Pack<u32, 4>& a, const Pack<u32, 2>& b) {
  matrix::product<matrix::Unit::ampere>(sums, bit_cast<Pack<T, 8>>(a), bit_cast<Pack<T, 4>>(b));
}

// Multiplies `a` by four others.
template <class T>
WL_DEVICE void multiply(Pack<f32, 4> (&sums)[4], const Operand<T, 4>& a,
                        const Operand<T, 2> (&b)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) multiply<T>(sums[i], a.of[0], b[i].of[0]);
}

// Tensor cores truncate what they add up, so the small products go first, and the steps are added
// in ordinary arithmetic.
WL_DEVICE void multiply(Pack<f32, 4> (&sums)[4], const Operand<f32, 4>& a,
                        const Operand<f32, 2> (&b)[4]) {
  constexpr Plane of_a[] = {low_plane,    high_plane, middle_plane,
                            middle_plane, high_plane, high_plane};
  constexpr Plane of_b[] = {high_plane, low_plane,    middle_plane,
                            high_plane, middle_plane, high_plane};
  Pack<f32, 4> parts[4] = {};
#pragma unroll
  for (int i = 0; i < 24; ++i)
    multiply<bf16>(parts[i % 4], a.of[of_a[i / 4]], b[i % 4].of[of_b[i / 4]]);
  sync_wave();
#pragma unroll
  for (int i = 0; i < 16; ++i) sums[i / 4].at[i % 4] += parts[i / 4].at[i % 4];
}

template <class T>
WL_DEVICE Operand<T, 2> operand_of(const Four<T>& quad) {
  if constexpr (sizeof(T) == 4) {
    return bit_cast<Operand<T, 2>>(Split<4>(bit_cast<Pack<f32, 4>>(quad)));
  } else {
    return {quad};
  }
}

// An instruction's operands are dealt to eight lines of four lanes.
WL_DEVICE int own_line() { return lane_id() / 4; }
WL_DEVICE int own_part() { return lane_id() % 4; }

// Forward. A set is a few groups, or a slice of one group's filters, which stay in shared memory as
// the instruction takes them. A wave multiplies 32 windows. Filters are dealt out so that each lane
// ends with neighbouring channels.
template <class Config>
struct HaloMatrix {
  using T = typename Config::Element;
  static constexpr int threads = halo::threads, blocks_per_unit = 2;
  static constexpr int filters = Config::filters, tiles = filters / 16, pack = filters / 8;

  struct Params {
    Finishing<T> finishing;
    Region<T> input;
    Image<T> output;
    const T* filter;
    Tiling tiling;
    Depth depth;
    // Along the channels, the width, the height and the filters.
    Point<u32> filter_strides;
    u32 filter_group_stride, filter_is_wide;
    // A step is four quads. The places of all the quads come before the filters.
    Divisor steps, slices;
    u32 groups_in_set;
  };

  static WL_DEVICE void run(const Params& p) {
    const Division set = p.slices.divide(p.tiling.set());
    const u32 group = set.quotient * p.groups_in_set, filter = set.remainder * filters;
    const u32 groups = smaller(p.groups_in_set, p.output.groups - group);
    p.tiling.visit([&](const Spot& tile, u32 buffer) { p.input.stage(buffer, tile, group, 0); },
                   [&] { prepare(p, group, groups, filter); },
                   [&](const Spot& tile, u32 buffer) {
                     if (wave_id() * 32 >= p.tiling.rows * p.tiling.columns.value) return;
#pragma unroll 1
                     for (u32 i = 0; i < groups; ++i) {
                       Sums sums = {};
                       accumulate(p, buffer, i, sums);
                       write(p, tile, group + i, filter + own_line() * pack, sums);
                     }
                   });
  }

 private:
  using Sums = Pack<f32, 4>[tiles][4];

  // A lane's part of one plane of the filters, for one tile of one step of one group.
  static WL_DEVICE Pack<u32, 4>& weights(const Params& p, u32 index, int plane) {
    const u32 before = p.steps.value + (index * planes<T> + plane) * wave_size + lane_id();
    return shared_at<Pack<u32, 4>>(before * 16);
  }

  static WL_DEVICE void prepare(const Params& p, u32 group, u32 groups, u32 filter) {
    Quads<T>{p.tiling.end_of_buffers(), 0}.prepare();
    for (u32 quad = thread_id(); quad < p.steps.value * 4; quad += threads) {
      shared_at<u32>(quad * sizeof(u32)) = p.depth.place(quad);
    }
    constexpr int at_once = 4, waves = threads / wave_size;
    const u32 count = groups * p.steps.value * tiles;
#pragma unroll 1
    for (u32 first = wave_id(); first < count; first += at_once * waves) {
      Four<T> quads[at_once][2];
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        const u32 index = smaller(first + i * waves, count - 1);
        const auto [later, step] = p.steps.divide(index / tiles);
        read_filters(p, group + later, filter + own_line() * pack + index % tiles * 2,
                     step * 4 + own_part(), quads[i]);
      }
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        const auto both = paired(operand_of<T>(quads[i][0]), operand_of<T>(quads[i][1]));
#pragma unroll
        for (int plane = 0; plane < planes<T>; ++plane) {
          weights(p, smaller(first + i * waves, count - 1), plane) = both.of[plane];
        }
      }
    }
  }

  // One quad of two neighbouring filters.
  static WL_DEVICE void read_filters(const Params& p, u32 group, u32 filter, u32 quad,
                                     Four<T> (&quads)[2]) {
    const Point<u32> tap = p.depth.quads[quad];
#pragma unroll
    for (u32 i = 0; i < 2; ++i) {
      const Point<u32> at = {tap.x * 4, tap.y, tap.z, filter + i};
      const T* first = p.filter + int(at.offset(p.filter_strides) + group * p.filter_group_stride);
      const bool exists = quad < p.depth.count && at.rest < p.output.channels;
      if (p.filter_is_wide) {
        quads[i] = exists ? load_four(first) : Four<T>{};
      } else {
        const int count = exists ? p.input.image.channels - at.x : 0;
        quads[i] = bit_cast<Four<T>>(gather_quad(first, p.filter_strides.x, count));
      }
    }
  }

  static WL_DEVICE void accumulate(const Params& p, u32 buffer, u32 group, Sums& sums) {
    const Quads<T> quads = {p.tiling.end_of_buffers(), p.input.plane_bytes};
    u32 windows[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto [y, x] = p.tiling.columns.divide(wave_id() * 32 + i * 8 + own_line());
      windows[i] = buffer + p.input.place(x, smaller(y, p.tiling.rows - 1)) +
                   group * p.input.quads_in_group.value * quad_bytes;
    }
    constexpr int at_once = planes<T> == 1 ? 2 : 1;
#pragma unroll at_once
    for (u32 step = 0; step < p.steps.value; ++step) {
      const u32 quad = shared_at<u32>((step * 4 + own_part()) * sizeof(u32));
      Operand<T, 2> pixels[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) pixels[i] = quads[windows[i] + quad];
#pragma unroll
      for (int tile = 0; tile < tiles; ++tile) {
        Operand<T, 4> own;
#pragma unroll
        for (int plane = 0; plane < planes<T>; ++plane) {
          own.of[plane] = weights(p, (group * p.steps.value + step) * tiles + tile, plane);
        }
        multiply(sums[tile], own, pixels);
      }
    }
    sync_wave();
  }

  static WL_DEVICE void write(const Params& p, const Spot& tile, u32 group, u32 filter,
                              const Sums& sums) {
    if (filter >= p.output.channels) return;
    Pack<f32, pack> packs[8];
#pragma unroll
    for (int i = 0; i < 8 * pack; ++i) {
      const int window = i / pack, channel = i % pack;
      packs[window].at[channel] = sums[channel / 2][window / 2].at[channel % 2 * 2 + window % 2];
    }
    const int count = p.output.channels - filter;
    p.finishing.write_alike(
        packs, group * p.output.channels + filter, count, p.output.has_packs, [&](int i) {
          const auto [y, x] =
              p.tiling.columns.divide(wave_id() * 32 + i / 2 * 8 + own_part() * 2 + i % 2);
          const u32 row = y < p.tiling.rows ? tile.y + y : p.output.height;
          return p.output.run({tile.x + x, row, tile.image}, group, filter);
        });
  }
};

// The weight gradient. A wave sums 32 filters by 16 quads, over 16 windows at a step. Waves that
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
    const bool has_share = wave_id() < p.waves.count;
    Sums sums = {};
    p.tiling.visit(
        [&](const Spot& tile, u32 buffer) {
          p.gradient.stage(buffer + p.gradient_place, tile, set.group, set.filter);
          p.input.stage(buffer + sizeof(Places), tile, set.group, 0);
          list_windows(p, tile, buffer);
        },
        [&] { Quads<T>{p.tiling.end_of_buffers(), 0}.prepare(); },
        [&](const Spot&, u32 buffer) {
          if (has_share) accumulate(p, buffer, set, own, sums);
        });
    if (has_share) write(p, set, own, sums);
  }

 private:
  // By pairs of filters, then by halves of the quads, and then by the channels of a quad.
  using Sums = Pack<f32, 4>[2][2][4];
  struct Places {
    u32 input[threads], gradient[threads];
  };

  // A window that the tile or the image lacks is nowhere, since a zero for its gradient would turn
  // an infinite pixel into NaN. Lanes that read together get neighbouring windows.
  static WL_DEVICE void list_windows(const Params& p, const Spot& tile, u32 buffer) {
    const u32 own = thread_id();
    const auto [y, x] = p.tiling.columns.divide(own / 16 * 16 + own % 4 * 4 + own / 4 % 4);
    const bool exists = y < p.tiling.rows && p.gradient.image.has({tile.x + x, tile.y + y, 0});
    Places& places = shared_at<Places>(buffer);
    places.input[own] = exists ? buffer + sizeof(Places) + p.input.place(x, y) : nowhere;
    places.gradient[own] = exists ? buffer + p.gradient_place + p.gradient.place(x, y) : nowhere;
  }

  // Turns a quad of four windows into the four windows of each channel.
  static WL_DEVICE void read(const Quads<T>& quads, const Pack<u32, 4>& windows, u32 place,
                             Operand<T, 2> (&channels)[4]) {
    Operand<T, 2> in[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) in[i] = quads[windows.at[i] + place];
#pragma unroll
    for (int i = 0; i < 8 * planes<T>; ++i) {
      const int plane = i / 8, channel = i / 2 % 4, pair = i % 2;
      channels[channel].of[plane].at[pair] =
          halves(in[pair * 2].of[plane].at[channel / 2], in[pair * 2 + 1].of[plane].at[channel / 2],
                 channel % 2);
    }
  }

  static WL_DEVICE u32 halves(u32 first, u32 second, bool are_upper) {
#if defined(__CUDACC__)
    return __byte_perm(first, second, are_upper ? 0x7632 : 0x5410);
#else
    return are_upper ? first >> 16 | (second & 0xffff0000) : (first & 0xffff) | second << 16;
#endif
  }

  static WL_DEVICE void accumulate(const Params& p, u32 buffer, const Share& set, const Share& own,
                                   Sums& sums) {
    const u32 zeros = p.tiling.end_of_buffers();
    const u32 of_group = p.gradient.quads_in_group.value, filter = own.filter / 4 + own_line();
    const u32 filters = filter < of_group ? (own.group * of_group + filter) * quad_bytes : nowhere;
    u32 taps[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      taps[half] = p.depth.place(set.quad + own.quad + half * 8 + own_line()) +
                   own.group * p.input.quads_in_group.value * quad_bytes;
    }
    const Places& places = shared_at<Places>(buffer);
    const u32 windows = p.tiling.rows * p.tiling.columns.value;
#pragma unroll 1
    for (u32 first = own.turn * 16; first < windows; first += p.turns * 16) {
      const Pack<u32, 4> inputs = load<4>(places.input + first + own_part() * 4);
      Operand<T, 2> dy[4], x[4];
      read({zeros, p.gradient.plane_bytes}, load<4>(places.gradient + first + own_part() * 4),
           filters, dy);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        read({zeros, p.input.plane_bytes}, inputs, taps[half], x);
#pragma unroll
        for (int pair = 0; pair < 2; ++pair) {
          multiply(sums[pair][half], paired(dy[pair * 2], dy[pair * 2 + 1]), x);
        }
      }
    }
  }

  static WL_DEVICE void write(const Params& p, const Share& set, const Share& own,
                              const Sums& sums) {
    const Image<const T>& dy = p.gradient.image;
    const u32 group = set.group + own.group;
    f32* part = p.partials + i64(p.tiling.rank_in_set() * p.turns + own.turn) * p.partial_stride;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int row = i / 4, half = i / 2 % 2, at = row % 2 * 2 + i % 2;
      const u32 filter = set.filter + own.filter + own_line() * 4 + row;
      const u32 quad = set.quad + own.quad + half * 8 + own_part() * 2 + i % 2;
      if (group >= dy.groups || filter >= dy.channels || quad >= p.depth.count) continue;
      const auto& of = sums[row / 2][half];
      store<4>(part + ((group * dy.channels + filter) * p.depth.count + quad) * 4,
               {of[0].at[at], of[1].at[at], of[2].at[at], of[3].at[at]});
    }
  }
};

}  // namespace wl::halo
