// Dropout. An element's fate depends only on the seed and its number.
#include "rows.h"

namespace wl {

// The operands are y and x.
template <class T, class S = Wide<T>>
struct Dropout : PointwiseFunction<2> {
  u64 start, threshold;
  f64 factor;

  WL_DEVICE void operator()(const Strip<2>& strip) const {
    const auto x = strip.read<T>(1);
    strip.write<T>(0, [&](int i) {
      // SplitMix64.
      u64 bits = start + (u64(strip.number(i)) + 1) * 0x9e3779b97f4a7c15;
      bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
      bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
      return narrow<T>((bits ^ bits >> 31) >> 11 < threshold ? 0 : S(factor) * widen(x[i]));
    });
  }
};

}  // namespace wl
