// Ends a data gradient whose product has given each window a value for each tap. Each pixel adds
// up those that lie over it, for one channel or a few. The host also puts a forward
// convolution in these terms.
#include "counting.h"
#include "epilogue.h"
#include "reduce.h"

namespace wl {

template <class Config>
struct Fold {
  using T = typename Config::Result;
  using Sum = Wide<T>;
  static constexpr int threads = 256, blocks_per_unit = 4;
  static constexpr int pack = Config::pack, at_once = Config::terms_at_once;

  // The coordinates count from the first window's corner.
  struct Place {
    int from, into, channel, channels_left, z, y, x;
  };
  // Some values that are evenly spaced in the product. Offsets wrap round as unsigned numbers, and
  // are right for every term that exists.
  struct Terms {
    u32 first;
    int count;
  };
  struct Axis {
    Divisor step;
    int taps, windows, tap_stride, window_stride;

    // Each next term is a step of taps further on in the window before.
    WL_DEVICE u32 term_stride() const { return step.value * tap_stride - window_stride; }

    WL_DEVICE Terms over(int pixel) const {
      const Division at = step.divide(pixel);
      const int window = at.quotient, tap = at.remainder;
      const int begin = larger(window + 1 - windows, 0);
      const int end = smaller<int>(window + 1, step.divide(taps - tap + step.value - 1).quotient);
      const u32 first = at.remainder * tap_stride + at.quotient * window_stride;
      return {first + begin * term_stride(), larger(end - begin, 0)};
    }
  };
  struct Params {
    Epilogue<T> epilogue;
    Sum* from;
    T* into;
    Walk<Place> packs;
    Axis z, y, x;
    int from_stride, into_stride;
  };

  static WL_DEVICE void run(const Params& p) {
    const u32 index = block_id() * threads + thread_id();
    if (index >= p.packs.count) return;
    const Place at = p.packs[index];
    const Terms deep = p.z.over(at.z), down = p.y.over(at.y), across = p.x.over(at.x);
    Pack<Sum, pack> sums[1] = {};
    // The terms are read as one list, so that several are in flight however short its rows are.
    const u32 next_row = p.y.term_stride() - across.count * p.x.term_stride();
    const u32 next_plane = p.z.term_stride() - down.count * p.y.term_stride();
    u32 place = at.from + deep.first + down.first + across.first;
    int column = 0, row = 0;
#pragma unroll 1
    for (int left = deep.count * down.count * across.count; left > 0; left -= at_once) {
      Pack<Sum, pack> terms[at_once];
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        // With no stride a lone element's load has no branch.
        const Run<Sum> run = {p.from + place, pack == 1 ? 0 : p.from_stride,
                              i < left ? at.channels_left : 0};
        terms[i] = run.template read<pack>();
        place += p.x.term_stride();
        if (++column == across.count) column = 0, ++row, place += next_row;
        if (row == down.count) row = 0, place += next_plane;
      }
#pragma unroll
      for (int i = 0; i < at_once * pack; ++i) {
        sums[0].at[i % pack] = plus(sums[0].at[i % pack], terms[i / pack].at[i % pack]);
      }
    }
    p.epilogue.write(sums, 1, [&](int) {
      return Outputs<T>{{p.into + at.into, p.into_stride, at.channels_left}, at.channel, 1};
    });
  }
};

}  // namespace wl
