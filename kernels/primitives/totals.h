// What a line can be reduced to. engine/total.rs is the CPU's twin.
//
// `add(each)` takes in a chunk of the line, whose values `each(visit)` passes to `visit`. A chunk
// is summed by itself first, which keeps long sums accurate.
#pragma once
#include "elementary.h"
#include "teams.h"

namespace wl {

// The sums of two terms.
template <class S>
struct TwoSums {
  S first, second;

  template <class Each>
  WL_DEVICE void add(Each each) {
    TwoSums own = {};
    each([&](S a, S b) { own.first += a, own.second += b; });
    merge(own);
  }
  WL_DEVICE void merge(TwoSums other) { first += other.first, second += other.second; }
  WL_DEVICE TwoSums over(const Teams& teams) const {
    return teams.reduce(*this, [](TwoSums a, TwoSums b) { return a.merge(b), a; });
  }
};

// The mean, and the sum of the squares about it.
template <class S>
struct Moments {
  S count, mean, squares;

  template <class Each>
  WL_DEVICE void add(Each each) {
    // Sums about a value near the mean do not cancel.
    if (count == 0) each([&](S x) { mean = x; });
    S added = 0, first = 0, second = 0;
    each([&](S x) { added += 1, first += x - mean, second = fma(x - mean, x - mean, second); });
    count += added;
    const S drift = first * (1 / count);
    mean += drift;
    squares += larger<S>(second - first * drift, 0);
  }
  WL_DEVICE void merge(Moments other) {
    if (other.count == 0) return;
    const S gap = other.mean - mean, drift = gap * (other.count / (count + other.count));
    squares += other.squares + gap * count * drift;
    count += other.count, mean += drift;
  }
  WL_DEVICE Moments over(const Teams& teams) const {
    return teams.reduce(*this, [](Moments a, Moments b) { return a.merge(b), a; });
  }
};

// The largest value, and the sum of e^(x - largest), for results of type T.
template <class T, class S = Wide<T>>
struct Exponentials {
  S largest = negative_infinity<S>(), sum = 0;

  template <class Each>
  WL_DEVICE void add(Each each) {
    S top = largest, own = 0;
    each([&](S x) { top = larger(top, x); });
    const S base = finite_base(top);
    each([&](S x) { own += exponential_for<T>(x - base); });
    sum = sum_about(top) + own, largest = top;
  }
  WL_DEVICE void merge(Exponentials other) {
    const S top = larger(largest, other.largest);
    sum = sum_about(top) + other.sum_about(top), largest = top;
  }
  WL_DEVICE Exponentials over(const Teams& teams) const {
    const S top = teams.reduce(largest, [](S a, S b) { return larger(a, b); });
    return {top, teams.sum(sum_about(top))};
  }

 private:
  // A chunk that is wholly masked adds zero, not NaN.
  static WL_DEVICE S finite_base(S top) { return top == negative_infinity<S>() ? 0 : top; }
  WL_DEVICE S sum_about(S top) const { return sum * exponential(largest - finite_base(top)); }
};

}  // namespace wl
