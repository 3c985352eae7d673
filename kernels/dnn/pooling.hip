// Max and average pooling. A gradient gathers from the windows over it, so its sums have one order.
#include "layer.h"

namespace wl {

template <class Config>
struct Pool {
  using T = typename Config::Element;
  using S = Wide<T>;
  static constexpr int threads = layer_threads, blocks_per_unit = 4;
  static constexpr u32 nowhere = ~0u;
  static constexpr int pack = 16 / sizeof(T);

  enum class Kind : u32 { max, average, padded_average };

  // The taps of a window that lie from `low` up to `high`.
  struct Taps {
    i64 first, count;
  };

  struct Axis {
    i64 pixels, windows, taps, stride, dilation, before, after;

    WL_DEVICE Taps within(i64 window, i64 low, i64 high) const {
      const i64 start = window * stride - before;
      const auto up_to = [&](i64 limit) {
        const i64 reach = larger<i64>(limit - start, 0);
        return smaller(taps, dilation == 1 ? reach : (reach + dilation - 1) / dilation);
      };
      const i64 skipped = up_to(low);
      return {start + skipped * dilation, up_to(high) - skipped};
    }

    WL_DEVICE i64 divisor(Kind kind, i64 window) const {
      const bool is_padded = kind == Kind::padded_average;
      return within(window, is_padded ? -before : 0, pixels + (is_padded ? after : 0)).count;
    }

    // Visits the windows that have a tap on this pixel.
    template <class Visit>
    WL_DEVICE void over(i64 pixel, Visit visit) const {
      const i64 padded = pixel + before, reach = (taps - 1) * dilation;
      for (i64 window = smaller(padded / stride, windows - 1);
           window >= 0 && padded - window * stride <= reach; --window) {
        if (dilation == 1 || (padded - window * stride) % dilation == 0) visit(window);
      }
    }
  };

  struct Params {
    // Over the target.
    Walk walk;
    Grid<const T> source;
    Grid<T> target;
    Grid<u32> indices;
    Axis axes[3];
    Teams teams;
    Kind kind;
    u32 is_backward;
    // Whether the walk counts whole, aligned packs of channels. There are then no indices.
    u32 has_packs;
  };

  struct Largest {
    S value;
    u32 index;

    // NaN wins, and the earlier wins a tie.
    static WL_DEVICE Largest of(Largest a, Largest b) {
      const bool is_tie = a.value == b.value || (a.value != a.value && b.value != b.value);
      return (is_tie ? b.index < a.index : b.value > a.value || b.value != b.value) ? b : a;
    }
  };

  static WL_DEVICE S divisor(const Params& p, i64 z, i64 y, i64 x) {
    return S(p.axes[0].divisor(p.kind, z) * p.axes[1].divisor(p.kind, y) *
             p.axes[2].divisor(p.kind, x));
  }

  static WL_DEVICE u32 flat_index(const Params& p, i64 z, i64 y, i64 x) {
    return u32((z * p.axes[1].pixels + y) * p.axes[2].pixels + x);
  }

  // The members of a team take turns at the rows of a window.
  static WL_DEVICE void forward(const Params& p, const Index& window, bool exists) {
    Taps taps[3];
#pragma unroll
    for (int i = 0; i < 3; ++i) taps[i] = p.axes[i].within(window.at[2 + i], 0, p.axes[i].pixels);
    Largest largest = {negative_infinity<S>(), nowhere};
    LongSum<S> sum;
    for (i64 row = p.teams.member(); row < taps[0].count * taps[1].count; row += p.teams.size) {
      const i64 plane = taps[0].count == 1 ? 0 : row / taps[1].count;
      const i64 z = taps[0].first + plane * p.axes[0].dilation;
      const i64 y = taps[1].first + (row - plane * taps[1].count) * p.axes[1].dilation;
      const T* line = &p.source[{{window.at[0], window.at[1], z, y, 0}}];
      for (i64 tap = 0; tap < taps[2].count; ++tap) {
        const i64 x = taps[2].first + tap * p.axes[2].dilation;
        const S value = widen(line[x * p.source.strides[4]]);
        sum += value;
        largest = Largest::of(largest, {value, flat_index(p, z, y, x)});
      }
    }

    S result;
    if (p.kind == Kind::max) {
      largest = p.teams.reduce(largest, [](Largest a, Largest b) { return Largest::of(a, b); });
      result = largest.value;
    } else {
      result = p.teams.sum(sum.value()) /
               larger<S>(divisor(p, window.at[2], window.at[3], window.at[4]), 1);
    }
    if (!exists || p.teams.member() != 0) return;
    p.target[window] = narrow<T>(result);
    if (p.indices.data) p.indices[window] = largest.index;
  }

  // NaN wins a maximum.
  static WL_DEVICE Pack<S, pack> merged(Kind kind, Pack<S, pack> a, const Pack<S, pack>& b) {
#pragma unroll
    for (int i = 0; i < pack; ++i) {
      const S largest = b.at[i] > a.at[i] || b.at[i] != b.at[i] ? b.at[i] : a.at[i];
      a.at[i] = kind == Kind::max ? largest : a.at[i] + b.at[i];
    }
    return a;
  }

  // As `forward`, for flat images. A few of a row's loads are in flight at once.
  template <Kind Merging>
  static WL_DEVICE void forward_packs(const Params& p, Index window, bool exists) {
    constexpr int at_once = 4;
    window.at[1] *= pack;
    const Axis &down = p.axes[1], &across = p.axes[2];
    const Taps rows = down.within(window.at[3], 0, down.pixels);
    const Taps columns = across.within(window.at[4], 0, across.pixels);
    const T* corner = &p.source[{{window.at[0], window.at[1], 0, rows.first, columns.first}}];
    const i64 step = across.dilation * p.source.strides[4];
    Pack<S, pack> result;
#pragma unroll
    for (S& value : result.at) value = Merging == Kind::max ? negative_infinity<S>() : 0;
#pragma unroll 1
    for (int row = p.teams.member(); row < int(rows.count); row += p.teams.size) {
      const T* line = corner + row * down.dilation * p.source.strides[3];
#pragma unroll 1
      for (int left = int(columns.count); left > 0; left -= at_once, line += at_once * step) {
        Pack<u32, 4> words[at_once] = {};
#pragma unroll
        for (int i = 0; i < at_once; ++i) {
          if (i < left) words[i] = load<4>(reinterpret_cast<const u32*>(line + i * step));
        }
#pragma unroll
        for (int i = 0; i < at_once; ++i) {
          if (i < left)
            result = merged(Merging, result, widened(bit_cast<Pack<T, pack>>(words[i])));
        }
      }
    }
    result = p.teams.reduce(result, [](auto a, auto b) { return merged(Merging, a, b); });
    if (!exists || p.teams.member() != 0) return;
    if constexpr (Merging != Kind::max) {
      const S count = larger<S>(divisor(p, 0, window.at[3], window.at[4]), 1);
#pragma unroll
      for (S& sum : result.at) sum /= count;
    }
    store(&p.target[window], narrowed<T>(result));
  }

  static WL_DEVICE void backward(const Params& p, const Index& pixel) {
    const u32 own = flat_index(p, pixel.at[2], pixel.at[3], pixel.at[4]);
    LongSum<S> sum;
    p.axes[0].over(pixel.at[2], [&](i64 z) {
      p.axes[1].over(pixel.at[3], [&](i64 y) {
        p.axes[2].over(pixel.at[4], [&](i64 x) {
          const Index window = {{pixel.at[0], pixel.at[1], z, y, x}};
          if (p.kind != Kind::max) {
            sum += widen(p.source[window]) / divisor(p, z, y, x);
          } else if (p.indices[window] == own) {
            sum += widen(p.source[window]);
          }
        });
      });
    });
    p.target[pixel] = narrow<T>(sum.value());
  }

  static WL_DEVICE void run(const Params& p) {
    p.teams.share(p.walk.count(), [&](i64 rank, bool exists) {
      const Index index = p.walk[rank];
      if (p.has_packs && p.kind == Kind::max) return forward_packs<Kind::max>(p, index, exists);
      if (p.has_packs) return forward_packs<Kind::average>(p, index, exists);
      if (!p.is_backward) return forward(p, index, exists);
      if (exists) backward(p, index);
    });
  }
};

}  // namespace wl
