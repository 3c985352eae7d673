// Each channel's mean and variance, or the gradients of its scale and shift. Teams share a
// channel's pixels, and a second launch merges their parts in order.
#include "layer.h"

namespace wl {

template <class Config>
struct Moments {
  using T = typename Config::Element;
  using S = Wide<T>;
  static constexpr int threads = layer_threads, blocks_per_unit = 4;

  // A count, a mean and the squares about it; or the sums of dy and of dy (x - mean).
  struct Part {
    S count, first, second;
  };

  struct Params {
    Walk walk;
    // With dy, the results are gradients.
    Grid<const T> x, dy;
    Statistics<S> statistics;
    Part* parts;
    S *results[2], *running[2];
    i64 shares;
    alignas(8) S momentum;
    // What the variance is multiplied by on its way into the running one.
    alignas(8) S correction;
    alignas(8) Teams teams;
    u32 is_merging;
  };

  static WL_DEVICE Part merged(const Params& p, Part a, Part b) {
    if (p.dy.data) return {0, a.first + b.first, a.second + b.second};
    if (b.count == 0) return a;
    const S count = a.count + b.count, gap = b.first - a.first, step = gap * (b.count / count);
    return {count, a.first + step, a.second + b.second + gap * a.count * step};
  }

  static WL_DEVICE Part sum_share(const Params& p, i64 channel, i64 share) {
    i64 rank = share * p.teams.size + p.teams.member();
    if (rank >= p.walk.pixels()) return {};
    // Sums about a value near the mean do not cancel.
    const S centre =
        p.dy.data ? p.statistics.mean[channel] : widen(p.x[p.walk.pixel(rank, channel)]);
    LongSum<S> firsts, seconds;
    i64 count = 0;
    for (; rank < p.walk.pixels(); rank += p.shares * p.teams.size, ++count) {
      const Index index = p.walk.pixel(rank, channel);
      const S offset = widen(p.x[index]) - centre, weight = p.dy.data ? widen(p.dy[index]) : offset;
      firsts += weight;
      seconds += weight * offset;
    }
    const S first = firsts.value(), second = seconds.value();
    if (p.dy.data) return {0, first, second};
    const S drift = first / S(count);
    return {S(count), centre + drift, larger<S>(second - first * drift, 0)};
  }

  static WL_DEVICE void finish(const Params& p, i64 channel, Part total) {
    const S second =
        total.second * (p.dy.data ? p.statistics.inverse_deviation(channel) : 1 / total.count);
    p.results[0][channel] = total.first;
    p.results[1][channel] = second;
    if (!p.running[0]) return;
    const auto follow = [&](S& running, S value) {
      running = p.momentum == 1 ? value : fma(p.momentum, value - running, running);
    };
    follow(p.running[0][channel], total.first);
    follow(p.running[1][channel], second * p.correction);
  }

  static WL_DEVICE void run(const Params& p) {
    const i64 channels = p.walk.shape[1];
    p.teams.share(channels * (p.is_merging ? 1 : p.shares), [&](i64 task, bool exists) {
      Part part = {};
      if (p.is_merging) {
        for (i64 share = p.teams.member(); share < p.shares; share += p.teams.size) {
          part = merged(p, part, p.parts[share * channels + task]);
        }
      } else {
        part = sum_share(p, task % channels, task / channels);
      }
      part = p.teams.reduce(part, [&](Part a, Part b) { return merged(p, a, b); });
      if (!exists || p.teams.member() != 0) return;
      if (p.is_merging) return finish(p, task, part);
      p.parts[task] = part;
    });
  }
};

}  // namespace wl
