// Ends a data gradient whose product has given each window a value for each tap. Each pixel adds
// up those that lie over it, for a few channels at once. The host also puts a forward
// convolution in these terms.
#include "counting.h"
#include "epilogue.h"
#include "reduce.h"

namespace wl {

template <class Config>
struct Fold {
  using T = typename Config::Result;
  using Sum = Wide<T>;
  static constexpr int threads = 256, blocks_per_unit = 4, pack = Config::pack;

  // The coordinates count from the first window's corner.
  struct Place {
    int from, into, channel, channels_left, z, y, x;
  };
  // Some values that are evenly spaced in the product.
  struct Terms {
    int first, count;
  };
  struct Axis {
    Divisor step;
    int taps, windows, tap_stride, window_stride;

    // Each next term is a step of taps further on in the window before.
    WL_DEVICE int term_stride() const { return int(step.value) * tap_stride - window_stride; }

    WL_DEVICE Terms over(int pixel) const {
      const Division at = step.divide(pixel);
      const int window = at.quotient, tap = at.remainder;
      const int begin = larger(window + 1 - windows, 0);
      const int end = smaller<int>(window + 1, step.divide(taps - tap + step.value - 1).quotient);
      const i64 first = i64(tap) * tap_stride + i64(window) * window_stride;
      return {int(first + i64(begin) * term_stride()), end - begin};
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
#pragma unroll 1
    for (int plane = 0; plane < deep.count; ++plane) {
      const int first = at.from + deep.first + plane * p.z.term_stride() + across.first;
      for (int i = 0; i < down.count; ++i) {
        Sum* const row = p.from + first + down.first + i * p.y.term_stride();
#pragma unroll 2
        for (int j = 0; j < across.count; ++j) {
          const Run<Sum> run = {row + j * p.x.term_stride(), p.from_stride, at.channels_left};
          const Pack<Sum, pack> terms = run.template read<pack>();
#pragma unroll
          for (int k = 0; k < pack; ++k) sums[0].at[k] = plus(sums[0].at[k], terms.at[k]);
        }
      }
    }
    p.epilogue.write(sums, 1, [&](int) {
      return Outputs<T>{{p.into + at.into, p.into_stride, at.channels_left}, at.channel, 1};
    });
  }
};

}  // namespace wl
