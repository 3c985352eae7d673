// Vector operations. Contiguous, aligned vectors move 16 bytes at a time.
#include "reduce.h"

namespace wl {

template <class T>
struct Strided {
  T* data;
  i64 stride;

  static constexpr int pack = 16 / sizeof(T);
  WL_DEVICE bool is_packed() const { return stride == 1 && is_aligned<pack>(data); }
  WL_DEVICE T& operator[](i64 index) const { return data[index * stride]; }
  WL_DEVICE Pack<T, pack> load_pack(i64 index) const { return load<pack>(data + index); }
};

template <class Config>
struct VectorKernel {
  using T = typename Config::Element;
  using Sum = Wide<T>;
  static constexpr int threads = 256, blocks_per_unit = 4;
  static constexpr int pack = Strided<T>::pack;

  // Shares `length` elements over the grid: whole packs if `is_packed`, and then single ones.
  template <class OnPack, class OnElement>
  static WL_DEVICE void sweep(i64 length, bool is_packed, OnPack on_pack, OnElement on_element) {
    const i64 packs = is_packed ? length / pack : 0;
    const i64 first = grid_thread(threads), step = grid_threads(threads);
#pragma unroll 4
    for (i64 i = first; i < packs; i += step) on_pack(i * pack);
    for (i64 i = packs * pack + first; i < length; i += step) on_element(i);
  }

  template <int N>
  static WL_DEVICE void total(const GridSum<Sum>& grid, Sum (&sums)[N], f64* totals) {
    if (!grid.template add<threads>(sums)) return;
    for (int i = 0; i < N; ++i) totals[i] = sums[i];
  }
};

template <class Config, class T = typename Config::Element>
struct Axpy : VectorKernel<Config> {
  struct Params {
    Strided<T> x, y;
    i64 length;
    f64 alpha;
  };

  static WL_DEVICE void run(const Params& p) {
    const Wide<T> alpha = Wide<T>(p.alpha);
    const auto updated = [=](T x, T y) { return narrow<T>(fma(alpha, widen(x), widen(y))); };
    const auto on_pack = [&](i64 index) {
      const auto x = p.x.load_pack(index);
      auto y = p.y.load_pack(index);
#pragma unroll
      for (int i = 0; i < Axpy::pack; ++i) y.at[i] = updated(x.at[i], y.at[i]);
      store(p.y.data + index, y);
    };
    Axpy::sweep(p.length, p.x.is_packed() && p.y.is_packed(), on_pack,
                [&](i64 index) { p.y[index] = updated(p.x[index], p.y[index]); });
  }
};

template <class Config, class T = typename Config::Element>
struct Dot : VectorKernel<Config> {
  struct Params {
    GridSum<Wide<T>> grid;
    f64* totals;
    Strided<T> x, y;
    i64 length;
  };

  static WL_DEVICE void run(const Params& p) {
    Wide<T> sum[1] = {};
    const auto add = [&](T x, T y) { sum[0] = fma(widen(x), widen(y), sum[0]); };
    const auto on_pack = [&](i64 index) {
      const auto x = p.x.load_pack(index), y = p.y.load_pack(index);
#pragma unroll
      for (int i = 0; i < Dot::pack; ++i) add(x.at[i], y.at[i]);
    };
    Dot::sweep(p.length, p.x.is_packed() && p.y.is_packed(), on_pack,
               [&](i64 index) { add(p.x[index], p.y[index]); });
    Dot::total(p.grid, sum, p.totals);
  }
};

// Sums squares in three ranges, each scaled so that it can neither overflow nor underflow.
template <class Config, class T = typename Config::Element>
struct Squares : VectorKernel<Config> {
  using Sum = Wide<T>;
  struct Params {
    GridSum<Sum> grid;
    f64* totals;
    Strided<T> x;
    i64 length;
    f64 small_below, small_scale, big_above, big_scale;
  };

  static WL_DEVICE void run(const Params& p) {
    const Sum small_below = Sum(p.small_below), small_scale = Sum(p.small_scale);
    const Sum big_above = Sum(p.big_above), big_scale = Sum(p.big_scale);
    Sum sums[3] = {};
    const auto add_square = [](Sum& sum, Sum value) { sum = fma(value, value, sum); };
    const auto add = [&](T element) {
      const Sum size = magnitude(widen(element));
      if (size < small_below) {
        add_square(sums[0], size * small_scale);
      } else if (size > big_above) {
        add_square(sums[2], size * big_scale);
      } else {
        add_square(sums[1], size);
      }
    };
    const auto on_pack = [&](i64 index) {
      const auto x = p.x.load_pack(index);
#pragma unroll
      for (T element : x.at) add(element);
    };
    Squares::sweep(p.length, p.x.is_packed(), on_pack, [&](i64 index) { add(p.x[index]); });
    Squares::total(p.grid, sums, p.totals);
  }
};

}  // namespace wl
