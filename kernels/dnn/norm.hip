// Layer, RMS and group norm, and their gradients.
#include "rows.h"

namespace wl {

template <class S>
struct NormSettings {
  f64 epsilon;
  u32 is_centred, has_scale, has_shift, has_residual;

  // The number that is subtracted, and the factor that follows.
  WL_DEVICE Pack<S, 2> statistics(Moments<S> moments) const {
    const S offset = is_centred ? 0 : moments.mean * moments.mean;
    return {is_centred ? moments.mean : 0,
            1 / square_root(moments.squares / moments.count + offset + S(epsilon))};
  }
};

template <class T, class Part>
WL_DEVICE void add_strip(Moments<Wide<T>>& moments, const Part& strip, const Values<T>& x) {
  moments.add([&](auto visit) { strip.each([&](int i) { visit(widen(x[i])); }); });
}

// The operands are y, x, the residual, the scale and the shift.
template <class T, class S = Wide<T>>
struct Normalize : RowFunction<5>, NormSettings<S> {
  // The strips that a thread has in flight at once, and keeps for the second pass.
  static constexpr int kept = is_packed && sizeof(T) < 8 ? 8 / sizeof(T) : 1;

  WL_DEVICE void operator()(const Row<5>& row) const {
    if constexpr (is_packed) {
      const auto is_plain = [&](int operand) { return row.is_plain<T>(operand); };
      if (is_plain(0) && is_plain(1) && is_plain(2) && (!this->has_scale || is_plain(3)) &&
          (!this->has_shift || is_plain(4)))
        return normalize(row.as_plain());
    }
    normalize(row);
  }

  template <class Part>
  WL_DEVICE void normalize(const Row<5, Part>& row) const {
    Values<T> x[kept] = {};
    row.template each_of_first<kept>([&](const Part& strip, int turn) {
      x[turn] = strip.template read<T>(1);
      if (this->has_residual) prefetch(strip.template first<T>(2));
    });
    Moments<S> moments = {};
    row.template each_of_first<kept>(
        [&](const Part& strip, int turn) { take(strip, x[turn], moments); });
    row.each(
        [&](const Part& strip) {
          Values<T> later = strip.template read<T>(1);
          take(strip, later, moments);
        },
        kept);

    const auto statistics = this->statistics(row.over_team(moments));
    row.template each_of_first<kept>(
        [&](const Part& strip, int turn) { write(strip, x[turn], statistics); });
    // Without a residual, that operand is x.
    row.each([&](const Part& strip) { write(strip, strip.template read<T>(2), statistics); }, kept);
  }

  template <class Part>
  WL_DEVICE void take(const Part& strip, Values<T>& x, Moments<S>& moments) const {
    if (this->has_residual) {
      const Values<T> residual = strip.template read<T>(2);
      x = Values<T>::of([&](int i) { return narrow<T>(widen(x[i]) + widen(residual[i])); });
      strip.template write<T>(2, [&](int i) { return x[i]; });
    }
    add_strip<T>(moments, strip, x);
  }

  template <class Part>
  WL_DEVICE void write(const Part& strip, const Values<T>& x, Pack<S, 2> statistics) const {
    Values<T> scale = {}, shift = {};
    if (this->has_scale) scale = strip.template read<T>(3);
    if (this->has_shift) shift = strip.template read<T>(4);
    strip.template write<T>(0, [&](int i) {
      const S normal = (widen(x[i]) - statistics.at[0]) * statistics.at[1];
      return narrow<T>(fma(normal, this->has_scale ? widen(scale[i]) : S(1), widen(shift[i])));
    });
  }
};

// The operands are dx, x, dy, the scale, and each row's two statistics, which it writes.
template <class T, class S = Wide<T>>
struct NormGradient : RowFunction<6>, NormSettings<S> {
  WL_DEVICE void operator()(const Row<6>& row) const {
    Moments<S> moments = {};
    row.each([&](const Strip<6>& strip) { add_strip<T>(moments, strip, strip.read<T>(1)); });
    moments = row.over_team(moments);
    const auto statistics = this->statistics(moments);
    const S mean = statistics.at[0], factor = statistics.at[1];
    if (row.is_leader()) *row.first<S>(4) = mean, *row.first<S>(5) = factor;

    // Passes each element's normalised value, and the gradient of that.
    const auto values = [&](const Strip<6>& strip) {
      const auto x = strip.read<T>(1), dy = strip.read<T>(2), scale = strip.read<T>(3);
      const bool has_scale = this->has_scale;
      return [=](int i) {
        return Pack<S, 2>{(widen(x[i]) - mean) * factor,
                          widen(dy[i]) * (has_scale ? widen(scale[i]) : 1)};
      };
    };
    TwoSums<S> sums = {};
    row.each([&](const Strip<6>& strip) {
      const auto at = values(strip);
      sums.add([&](auto terms) {
        strip.each([&](int i) { terms(at(i).at[1], at(i).at[1] * at(i).at[0]); });
      });
    });
    sums = row.over_team(sums);
    const S drift = this->is_centred ? sums.first / moments.count : 0,
            slope = sums.second / moments.count;
    row.each([&](const Strip<6>& strip) {
      const auto at = values(strip);
      strip.write<T>(0, [&](int i) {
        return narrow<T>(factor * (at(i).at[1] - drift - at(i).at[0] * slope));
      });
    });
  }
};

// A row is all that shares one scale. The operands are x, dy, the two statistics, and the share's
// gradients of the scale and of the shift.
template <class T, class S = Wide<T>>
struct NormParameters : RowFunction<6> {
  u32 unused;

  WL_DEVICE void operator()(const Row<6>& row) const {
    TwoSums<S> sums = {};
    row.each([&](const Strip<6>& strip) {
      const auto x = strip.read<T>(0), dy = strip.read<T>(1);
      const auto mean = strip.read<S>(2), factor = strip.read<S>(3);
      sums.add([&](auto terms) {
        strip.each([&](int i) {
          terms(widen(dy[i]) * (widen(x[i]) - mean[i]) * factor[i], widen(dy[i]));
        });
      });
    });
    sums = row.over_team(sums);
    if (row.is_leader()) *row.first<S>(4) = sums.first, *row.first<S>(5) = sums.second;
  }
};

}  // namespace wl
