// Max and average pooling. A gradient gathers from the windows over it, so its sums have one order.
//
// A team takes one place of the target in a few channels, which share the work of finding its
// sources. The members take turns at their rows and columns.
#include "elementary.h"
#include "image.h"
#include "teams.h"

namespace wl {

enum class PoolingKind : u32 { max, average, padded_average };

// Evenly spaced places along an axis.
struct Span {
  i64 first, count, step;
};

struct PoolingAxis {
  i64 pixels, windows, taps, before, after;
  Radix stride, dilation;

  // The taps of a window that lie from `low` up to `high`.
  WL_DEVICE Span within(i64 window, i64 low, i64 high) const {
    const i64 start = window * stride.value - before, step = dilation.value;
    const auto up_to = [&](i64 limit) {
      const i64 reach = larger<i64>(limit - start, 0);
      return smaller(taps, step == 1 ? reach : dilation.quotient(reach + step - 1));
    };
    const i64 skipped = up_to(low);
    return {start + skipped * step, up_to(high) - skipped, step};
  }

  WL_DEVICE i64 divisor(PoolingKind kind, i64 window) const {
    const bool is_padded = kind == PoolingKind::padded_average;
    return within(window, is_padded ? -before : 0, pixels + (is_padded ? after : 0)).count;
  }

  // The windows that reach over a pixel.
  WL_DEVICE Span over(i64 pixel) const {
    const i64 padded = pixel + before, short_by = padded - (taps - 1) * dilation.value;
    const i64 first = short_by <= 0 ? 0 : stride.quotient(short_by + stride.value - 1);
    return {first, larger<i64>(smaller(stride.quotient(padded) + 1, windows) - first, 0), 1};
  }

  // Whether one of those has a tap on it.
  WL_DEVICE bool touches(i64 window, i64 pixel) const {
    i64 distance = pixel + before - window * stride.value;
    return dilation.take(distance) == 0;
  }
};

template <class S>
struct ShortSum {
  S sum = 0;
  WL_DEVICE void operator+=(S term) { sum += term; }
  WL_DEVICE S value() const { return sum; }
};

template <class Config>
struct Pool {
  using T = typename Config::Element;
  using S = Wide<T>;
  static constexpr int threads = Teams::usual_threads, blocks_per_unit = 2;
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
    u32 has_long_sums, is_dilated;
  };

  // One value of each channel. Past the last channel, that one is repeated.
  template <class U>
  static WL_DEVICE Loaded<U, lanes> read(const U* address, i64 stride, int last) {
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
    if (Config::is_packed) return store(address, values);
#pragma unroll
    for (int i = 0; i < lanes; ++i) {
      if (i <= last) address[i * grid.strides[1]] = values.at[i];
    }
  }

  // Passes `use` this member's places in a box of the source, with their values. A few of a row's
  // loads are in flight at once.
  template <int AtOnce, class Use>
  static WL_DEVICE void each(const Params& p, Index at, int last, const Span (&box)[3], Use use) {
    const int abreast = 1 << p.column_bits, member = p.teams.member();
    const i64 step = abreast * box[2].step, jump = step * p.source.strides[4];
#pragma unroll 1
    for (i64 row = member >> p.column_bits; row < box[0].count * box[1].count;
         row += p.teams.size() >> p.column_bits) {
      const i64 plane = box[0].count == 1 ? 0 : u64(row) / u64(box[1].count);
      at.at[2] = box[0].first + plane * box[0].step;
      at.at[3] = box[1].first + (row - plane * box[1].count) * box[1].step;
      at.at[4] = box[2].first + (member & (abreast - 1)) * box[2].step;
      const T* address = &p.source[at];
#pragma unroll 1
      for (i64 left = box[2].count - (member & (abreast - 1)); left > 0; left -= AtOnce * abreast) {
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
    i64 count = p.divisor != 0 ? p.divisor : 1;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      if (p.divisor == 0) count *= p.axes[i].divisor(p.kind, window.at[2 + i]);
    }
    return S(larger<i64>(count, 1));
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
  template <class Sum>
  static WL_DEVICE void sum(const Params& p, const Index& at, int last, const Span (&box)[3],
                            bool writes) {
    Sum sums[lanes];
    const auto add = [&](const Index& source, const Loaded<T, lanes>& values) {
      if (Config::is_backward && p.is_dilated) {
#pragma unroll
        for (int i = 0; i < 3; ++i) {
          if (!p.axes[i].touches(source.at[2 + i], at.at[2 + i])) return;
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
      const S weight = Config::is_backward && p.divisor == 0 ? 1 / divisor(p, source) : 1;
#pragma unroll
      for (int i = 0; i < lanes; ++i) sums[i] += weight * widen(values[i]);
    };
    each<Config::is_backward ? 1 : 3>(p, at, last, box, add);
    const bool is_weighted = p.kind == PoolingKind::max || (Config::is_backward && p.divisor == 0);
    const S weight = is_weighted ? 1 : 1 / divisor(p, at);
    Pack<T, lanes> results;
#pragma unroll
    for (int i = 0; i < lanes; ++i)
      results.at[i] = narrow<T>(weight * p.teams.sum(sums[i].value()));
    if (writes) write(p.target, at, last, results);
  }

  static WL_DEVICE void run(const Params& p) {
    p.teams.share(p.walk.count, [&](i64 rank, bool exists) {
      Index at = p.walk[rank];
      at.at[1] *= lanes;
      const int last = capped(p.channels - 1 - at.at[1], lanes);
      Span box[3] = {{0, 1, 1}};
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        const PoolingAxis& axis = p.axes[i];
        if (i == 0 && axis.pixels == 1 && axis.windows == 1 && axis.before == 0) continue;
        const i64 place = at.at[2 + i];
        box[i] = Config::is_backward ? axis.over(place) : axis.within(place, 0, axis.pixels);
      }
      const bool writes = exists && p.teams.member() == 0;
      if constexpr (!Config::is_backward) {
        if (p.indices.data) return maximum<true>(p, at, last, box, writes);
        if (p.kind == PoolingKind::max) return maximum<false>(p, at, last, box, writes);
      }
      if (p.has_long_sums) return sum<LongSum<S>>(p, at, last, box, writes);
      sum<ShortSum<S>>(p, at, last, box, writes);
    });
  }
};

}  // namespace wl
