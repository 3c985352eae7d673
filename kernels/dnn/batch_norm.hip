// Batch normalisation. Each channel is one line, and its number is the channel's.
#include "engine.h"

namespace wl {

template <class S>
struct Channels {
  const S *scale, *shift, *mean, *variance;
  S epsilon;

  WL_DEVICE S inverse_deviation(i64 channel) const {
    return 1 / square_root(variance[channel] + epsilon);
  }
};

template <class T, class S = Wide<T>>
struct BatchStatistics : LineFunction<S> {
  static constexpr bool reduces = true, maps = false;
  using Total = Moments<S>;

  // The running ones may be null.
  S *mean, *variance, *running_mean, *running_variance;
  // The correction is what the variance is multiplied by on its way into the running one.
  S momentum, correction;

  template <class Each>
  WL_DEVICE void add(Total& total, S, Each each) const {
    total.add(each);
  }
  WL_DEVICE void publish(i64 channel, Total total) const {
    const S spread = total.squares / total.count;
    mean[channel] = total.mean, variance[channel] = spread;
    if (!running_mean) return;
    const auto follow = [&](S& running, S value) {
      running = momentum == 1 ? value : fma(momentum, value - running, running);
    };
    follow(running_mean[channel], total.mean);
    follow(running_variance[channel], spread * correction);
  }
};

template <class T, class S = Wide<T>>
struct Normalize : LineFunction<S> {
  static constexpr bool reduces = false, maps = true;
  struct Constants {
    S mean, gain, shift;
  };

  Channels<S> channels;

  WL_DEVICE Constants constants(i64 channel, typename LineFunction<S>::Total) const {
    const S gain = channels.scale[channel] * channels.inverse_deviation(channel);
    return {channels.mean[channel], gain, channels.shift[channel]};
  }
  WL_DEVICE S operator()(Constants line, S x) const {
    return fma(x - line.mean, line.gain, line.shift);
  }
};

template <class T, class S = Wide<T>>
struct NormalizeGradient : LineFunction<S> {
  static constexpr bool reduces = true, maps = true;
  // Of dy, and of dy (x - mean).
  using Total = TwoSums<S>;
  struct Constants {
    S mean, gain, through_mean, through_variance;
  };

  Channels<S> channels;
  S *scale_gradient, *shift_gradient;
  // One over the elements of a channel, or zero if the statistics do not depend on x.
  S weight;

  WL_DEVICE S centre(i64 channel) const { return channels.mean[channel]; }
  template <class Each>
  WL_DEVICE void add(Total& total, S mean, Each each) const {
    total.add([&](auto terms) { each([&](S x, S dy) { terms(dy, dy * (x - mean)); }); });
  }
  WL_DEVICE void publish(i64 channel, Total total) const {
    shift_gradient[channel] = total.first;
    scale_gradient[channel] = total.second * channels.inverse_deviation(channel);
  }
  WL_DEVICE Constants constants(i64 channel, Total total) const {
    const S inverse = channels.inverse_deviation(channel);
    return {centre(channel), channels.scale[channel] * inverse, weight * total.first,
            weight * total.second * inverse * inverse};
  }
  WL_DEVICE S operator()(Constants line, S x, S dy) const {
    const S through_statistics = fma(x - line.mean, line.through_variance, line.through_mean);
    return line.gain * (weight == 0 ? dy : dy - through_statistics);
  }
};

}  // namespace wl
