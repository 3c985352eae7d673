// The functions of a row of logits: a softmax with a scale and a mask, and the cross-entropy.
#include "rows.h"

namespace wl {

// The operands are y, x and the mask.
template <class T, class S = Wide<T>>
struct MaskedSoftmax : RowFunction<3> {
  f64 scale;
  u64 has_mask;

  WL_DEVICE Pack<S, strip_width> logits(const Strip<3>& strip) const {
    Values<T> x = strip.read<T>(1), mask = {};
    if (has_mask) mask = strip.read<T>(2);
    Pack<S, strip_width> logits;
#pragma unroll
    for (int i = 0; i < strip_width; ++i) {
      const S bias = widen(mask[i]);
      logits.at[i] = bias == negative_infinity<S>() ? bias : fma(S(scale), widen(x[i]), bias);
    }
    return logits;
  }

  WL_DEVICE void operator()(const Row<3>& row) const {
    Exponentials<T> total;
    row.each([&](const Strip<3>& strip) {
      const auto x = logits(strip);
      total.add([&](auto visit) { strip.each([&](int i) { visit(x.at[i]); }); });
    });
    total = row.over_team(total);
    const S factor = 1 / total.sum;
    row.each([&](const Strip<3>& strip) {
      const auto x = logits(strip);
      strip.write<T>(0, [&](int i) {
        return narrow<T>(total.sum == 0 ? 0 : exponential_for<T>(x.at[i] - total.largest) * factor);
      });
    });
  }
};

// The operands are the logits, the label, the loss or its gradient, and the logits' gradient.
template <class T, class S = Wide<T>>
struct CrossEntropy : RowFunction<4> {
  i64 classes, class_stride;
  IndexType index_type;
  u32 is_backward;

  WL_DEVICE void operator()(const Row<4>& row) const {
    Exponentials<S> total;
    row.each([&](const Strip<4>& strip) {
      const auto x = strip.read<T>(0);
      total.add([&](auto visit) { strip.each([&](int i) { visit(widen(x[i])); }); });
    });
    total = row.over_team(total);
    const i64 label = read_index(row.first(1), index_type);
    const bool counts = u64(label) < u64(classes);
    if (!is_backward) {
      if (!row.is_leader()) return;
      const S chosen = counts ? widen(*at_byte(row.first<T>(0), label * class_stride)) : 0;
      *row.first<S>(2) = counts ? logarithm(total.sum) + (total.largest - chosen) : 0;
      return;
    }
    const S weight = *row.first<S>(2), factor = 1 / total.sum;
    row.each([&](const Strip<4>& strip) {
      const auto x = strip.read<T>(0);
      strip.write<T>(3, [&](int i) {
        const S chance = exponential(widen(x[i]) - total.largest) * factor;
        return narrow<T>(counts ? weight * (chance - (strip.number(i) == label)) : 0);
      });
    });
  }
};

}  // namespace wl
