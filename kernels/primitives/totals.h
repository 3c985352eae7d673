// What a line can be reduced to. engine/total.rs is the CPU's twin.
//
// `add(each)` takes in a chunk of the line, whose values `each(visit)` passes to `visit`. A chunk
// is summed by itself first, which keeps long sums accurate. `over(teams, totals)` gives each
// member its team's totals of a few lines.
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
  template <int N>
  static WL_DEVICE void over(const Teams& teams, TwoSums (&totals)[N]) {
    teams.reduce_each(totals, [](TwoSums a, TwoSums b) { return a.merge(b), a; });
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
    const S drift = first * reciprocal(count);
    mean += drift;
    squares += larger<S>(second - first * drift, 0);
  }
  WL_DEVICE void merge(Moments other) {
    // The first part's mean is taken as it is.
    const S gap = other.count == 0 ? 0 : other.mean - mean;
    const S drift = count == 0 ? gap : gap * (other.count * reciprocal(count + other.count));
    squares += other.squares + gap * count * drift;
    count += other.count, mean += drift;
  }
  template <int N>
  static WL_DEVICE void over(const Teams& teams, Moments (&totals)[N]) {
    teams.reduce_each(totals, [](Moments a, Moments b) { return a.merge(b), a; });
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
  template <int N>
  static WL_DEVICE void over(const Teams& teams, Exponentials (&totals)[N]) {
    S tops[N], sums[N];
#pragma unroll
    for (int i = 0; i < N; ++i) tops[i] = totals[i].largest;
    teams.reduce_each(tops, [](S a, S b) { return larger(a, b); });
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] = totals[i].sum_about(tops[i]);
    teams.reduce_each(sums, [](S a, S b) { return a + b; });
#pragma unroll
    for (int i = 0; i < N; ++i) totals[i] = {tops[i], sums[i]};
  }

 private:
  // A chunk that is wholly masked adds zero, not NaN.
  static WL_DEVICE S finite_base(S top) { return top == negative_infinity<S>() ? 0 : top; }
  WL_DEVICE S sum_about(S top) const { return sum * exponential(largest - finite_base(top)); }
};

}  // namespace wl
