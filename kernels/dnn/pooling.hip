// Max and average pooling. A gradient gathers from the windows over it, so its sums have one order.
//
// A team takes one place of the target in a few channels, which share the work of finding its
// sources. The members take turns at their rows and columns.
#include "elementary.h"
#include "image.h"
#include "teams.h"

namespace wl {

enum class PoolingKind : u32 { max, average, padded_average };

struct PoolingAxis {
  i64 pixels, windows, taps, before, after;
  Radix stride, dilation;
};

// Evenly spaced places along an axis.
template <class Place>
struct SpanOf {
  Place first, count, step;
};

template <class Place>
struct Sliding {
  const PoolingAxis& axis;
  const Place pixels = axis.pixels, taps = axis.taps, before = axis.before;
  const Place stride = axis.stride.value, dilation = axis.dilation.value;

  // The taps of a window that lie from `low` up to `high`.
  WL_DEVICE SpanOf<Place> within(Place window, Place low, Place high) const {
    const Place start = window * stride - before;
    const auto up_to = [&](Place limit) {
      return smaller(taps, axis.dilation.quotient(larger<Place>(limit - start, 0) + dilation - 1));
    };
    const Place skipped = up_to(low);
    return {start + skipped * dilation, up_to(high) - skipped, dilation};
  }

  WL_DEVICE Place divisor(PoolingKind kind, Place window) const {
    const bool is_padded = kind == PoolingKind::padded_average;
    return within(window, is_padded ? -before : 0, pixels + Place(is_padded ? axis.after : 0))
        .count;
  }

  // The windows that reach over a pixel.
  WL_DEVICE SpanOf<Place> over(Place pixel) const {
    const Place padded = pixel + before,
                short_by = larger<Place>(padded - (taps - 1) * dilation, 0);
    const Place first = axis.stride.quotient(short_by + stride - 1);
    const Place end = smaller<Place>(axis.stride.quotient(padded) + 1, axis.windows);
    return {first, larger<Place>(end - first, 0), 1};
  }

  // Whether one of those has a tap on it.
  WL_DEVICE bool touches(Place window, Place pixel) const {
    Place distance = pixel + before - window * stride;
    return axis.dilation.take(distance) == 0;
  }
};

template <class S>
struct ShortSum {
  S sum = 0;
  WL_DEVICE void operator+=(S term) { sum += term; }
  WL_DEVICE S value() const { return sum; }
};

// Most problems have 32-bit places and short sums.
template <bool IsLarge, class S>
struct PoolingTypes {
  using Place = i32;
  using Sum = ShortSum<S>;
};
template <class S>
struct PoolingTypes<true, S> {
  using Place = i64;
  using Sum = LongSum<S>;
};

template <class Config>
struct Pool {
  using T = typename Config::Element;
  using S = Wide<T>;
  using Place = typename PoolingTypes<Config::is_large, S>::Place;
  using Sum = typename PoolingTypes<Config::is_large, S>::Sum;
  using Index = IndexOf<Place>;
  using Span = SpanOf<Place>;
  static constexpr int threads = Teams::usual_threads, blocks_per_unit = Config::is_large ? 1 : 3;
  static constexpr int lanes = Config::is_packed ? 16 / sizeof(T) : 4;
  static constexpr u32 nowhere = ~0u;

  struct Params {
    // Over the target, with the channels in groups of `lanes`.
    Walk walk;
    Grid<const T> source;
    Grid<T> target;
    Grid<u32> indices;
    PoolingAxis axes[3];
    i64 channels;
    // What every average is divided by, or zero if that varies.
    i64 divisor;
    Teams teams;
    // The logarithm of the members that share a row.
    u32 column_bits;
    PoolingKind kind;
    // A flat image has no depth to slide along.
    u32 is_dilated, is_flat;
  };

  // One value of each channel. Past the last channel, that one is repeated.
  template <class U>
  static WL_DEVICE Loaded<U, lanes> read(const U* address, Place stride, int last) {
    if constexpr (Config::is_packed) {
      return Loaded<U, lanes>::from(address);
    } else {
      Pack<U, lanes> values;
#pragma unroll
      for (int i = 0; i < lanes; ++i) values.at[i] = address[smaller(i, last) * stride];
      return Loaded<U, lanes>::of(values);
    }
  }

  template <class U>
  static WL_DEVICE void write(const Grid<U>& grid, const Index& at, int last,
                              const Pack<U, lanes>& values) {
    U* address = &grid[at];
    if constexpr (Config::is_packed) {
      store(address, values);
    } else {
#pragma unroll
      for (int i = 0; i < lanes; ++i) {
        if (i <= last) address[i * Place(grid.strides[1])] = values.at[i];
      }
    }
  }

  // Passes `use` this member's places in a box of the source, with their values. A few of a row's
  // loads are in flight at once.
  template <int AtOnce, class Use>
  static WL_DEVICE void each(const Params& p, Index at, int last, const Span (&box)[3], Use use) {
    const int abreast = 1 << p.column_bits, member = p.teams.member();
    const Place step = abreast * box[2].step;
    const i64 jump = step * p.source.strides[4];
#pragma unroll 1
    for (Place row = member >> p.column_bits; row < box[0].count * box[1].count;
         row += p.teams.size() >> p.column_bits) {
      const Place plane = box[0].count == 1 ? 0 : row / box[1].count;
      at.at[2] = box[0].first + plane * box[0].step;
      at.at[3] = box[1].first + (row - plane * box[1].count) * box[1].step;
      at.at[4] = box[2].first + (member & (abreast - 1)) * box[2].step;
      const T* address = &p.source[at];
#pragma unroll 1
      for (Place left = box[2].count - (member & (abreast - 1)); left > 0;
           left -= AtOnce * abreast) {
        Loaded<T, lanes> values[AtOnce] = {};
#pragma unroll
        for (int i = 0; i < AtOnce; ++i, address += jump) {
          if (i * abreast < left) values[i] = read(address, p.source.strides[1], last);
        }
#pragma unroll
        for (int i = 0; i < AtOnce; ++i, at.at[4] += step) {
          if (i * abreast < left) use(at, values[i]);
        }
      }
    }
  }

  static WL_DEVICE u32 flat_index(const Params& p, const Index& pixel) {
    const u32 row = u32(pixel.at[2]) * u32(p.axes[1].pixels) + u32(pixel.at[3]);
    return row * u32(p.axes[2].pixels) + u32(pixel.at[4]);
  }

  static WL_DEVICE S divisor(const Params& p, const Index& window) {
    if (p.divisor != 0) return S(Place(p.divisor));
    S count = 1;
#pragma unroll
    for (int i = 0; i < 3; ++i)
      count *= S(Sliding<Place>{p.axes[i]}.divisor(p.kind, window.at[2 + i]));
    return larger<S>(count, 1);
  }

  struct Largest {
    S value;
    u32 index;

    // NaN wins, and the earlier wins a tie.
    static WL_DEVICE Largest of(Largest a, Largest b) {
      const bool is_tie = a.value == b.value || (a.value != a.value && b.value != b.value);
      return (is_tie ? b.index < a.index : b.value > a.value || b.value != b.value) ? b : a;
    }
  };

  template <bool HasIndices>
  static WL_DEVICE void maximum(const Params& p, const Index& window, int last,
                                const Span (&box)[3], bool writes) {
    const Index corner = {{0, 0, box[0].first, box[1].first, box[2].first}};
    const bool is_empty = box[0].count == 0 || box[1].count == 0 || box[2].count == 0;
    Largest largest[lanes];
#pragma unroll
    for (Largest& own : largest) {
      own = {negative_infinity<S>(), is_empty ? nowhere : flat_index(p, corner)};
    }
    each<3>(p, window, last, box, [&](const Index& pixel, const Loaded<T, lanes>& values) {
#pragma unroll
      for (int i = 0; i < lanes; ++i) {
        const S value = widen(values[i]), best = largest[i].value;
        if (!(value <= best) && best == best) {
          largest[i] = {value, HasIndices ? flat_index(p, pixel) : largest[i].index};
        }
      }
    });
    Pack<T, lanes> values;
    Pack<u32, lanes> indices;
#pragma unroll
    for (int i = 0; i < lanes; ++i) {
      const Largest total =
          p.teams.reduce(largest[i], [](Largest a, Largest b) { return Largest::of(a, b); });
      values.at[i] = narrow<T>(total.value), indices.at[i] = total.index;
    }
    if (writes) write(p.target, window, last, values);
    if (writes && HasIndices) write(p.indices, window, last, indices);
  }

  // An average, or either kind's gradient.
  static WL_DEVICE void sum(const Params& p, const Index& at, int last, const Span (&box)[3],
                            bool writes) {
    Sum sums[lanes];
    const auto add = [&](const Index& source, const Loaded<T, lanes>& values) {
      if (Config::is_backward && p.is_dilated) {
#pragma unroll
        for (int i = 0; i < 3; ++i) {
          if (!Sliding<Place>{p.axes[i]}.touches(source.at[2 + i], at.at[2 + i])) return;
        }
      }
      if (Config::is_backward && p.kind == PoolingKind::max) {
        const auto winners = read<u32>(&p.indices[source], p.indices.strides[1], last);
#pragma unroll
        for (int i = 0; i < lanes; ++i) {
          sums[i] += winners[i] == flat_index(p, at) ? widen(values[i]) : 0;
        }
        return;
      }
      const S weight = Config::is_backward && p.divisor == 0 ? reciprocal(divisor(p, source)) : 1;
#pragma unroll
      for (int i = 0; i < lanes; ++i) sums[i] += weight * widen(values[i]);
    };
    each<Config::is_backward ? 1 : 3>(p, at, last, box, add);
    const bool is_weighted = p.kind == PoolingKind::max || (Config::is_backward && p.divisor == 0);
    const S weight = is_weighted ? 1 : reciprocal(divisor(p, at));
    Pack<T, lanes> results;
#pragma unroll
    for (int i = 0; i < lanes; ++i)
      results.at[i] = narrow<T>(weight * p.teams.sum(sums[i].value()));
    if (writes) write(p.target, at, last, results);
  }

  static WL_DEVICE void run(const Params& p) {
    p.teams.share(p.walk.count, [&](i64 rank, bool exists) {
      Index at = p.walk[Place(rank)];
      at.at[1] *= lanes;
      const int last = smaller<Place>(Place(p.channels) - 1 - at.at[1], lanes);
      Span box[3] = {{0, 1, 1}};
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        const Sliding<Place> axis = {p.axes[i]};
        if (i == 0 && p.is_flat) continue;
        const Place place = at.at[2 + i];
        box[i] = Config::is_backward ? axis.over(place) : axis.within(place, 0, axis.pixels);
      }
      const bool writes = exists && p.teams.member() == 0;
      if constexpr (!Config::is_backward) {
        if (p.indices.data) return maximum<true>(p, at, last, box, writes);
        if (p.kind == PoolingKind::max) return maximum<false>(p, at, last, box, writes);
      }
      sum(p, at, last, box, writes);
    });
  }
};

}  // namespace wl
