// Rotary position embedding.
#include "rows.h"

namespace wl {

// The operands are the two halves of each pair in y and then in x, the cosines, the sines and the
// positions.
template <class T, class S = Wide<T>>
struct Rotate : PointwiseFunction<7> {
  Lookup cosines, sines;
  u64 is_inverse;

  WL_DEVICE void operator()(const Strip<7>& strip) const {
    const auto first = strip.read<T>(2), second = strip.read<T>(3);
    const auto cosine = strip.gather<S>(4, 6, cosines), sine = strip.gather<S>(5, 6, sines);
    const S sign = is_inverse ? -1 : 1;
    strip.write<T>(0, [&](int i) {
      return narrow<T>(widen(first[i]) * cosine[i] - widen(second[i]) * sign * sine[i]);
    });
    strip.write<T>(1, [&](int i) {
      return narrow<T>(widen(second[i]) * cosine[i] + widen(first[i]) * sign * sine[i]);
    });
  }
};

}  // namespace wl
