// The vector routines that reduce. Blocks leave a partial for each share, and a second launch
// merges them in a fixed order. level1/reduction.rs has the same rules for the CPU.
#include "reduce.h"
#include "vectors.h"

namespace wl {

enum class Measure : u32 { dot, conjugated_dot, absolute_sum, norm, largest, smallest };

// How a result is stored. An ordinal is an index from one.
enum class Format : u32 { usual, narrow, in_double, ordinal32, ordinal64 };

// The two parts of a sum; three sums of squares, each scaled so that it can neither overflow nor
// underflow; or a size, negated for the smallest, and its index.
struct Partial {
  f64 at[3];
};

template <class Config>
struct Reduction {
  using T = typename Config::Element;
  using S = Wide<T>;
  using R = RealOf<S>;
  static constexpr int threads = Sweep<T>::threads, blocks_per_unit = 4;

  struct Params {
    Sweep<T> sweep;
    Partial* partials;
    void* results;
    f64 small_below, small_scale, big_above, big_scale;
    Measure measure;
    Format format;

    WL_DEVICE bool is_search() const { return measure >= Measure::largest; }
    WL_DEVICE Partial empty() const { return {{0, is_search() ? -1.0 : 0.0, 0}}; }

    WL_DEVICE Partial merged(const Partial& a, const Partial& b) const {
      if (!is_search()) return {{a.at[0] + b.at[0], a.at[1] + b.at[1], a.at[2] + b.at[2]}};
      if (a.at[1] < 0 || b.at[1] < 0) return a.at[1] < 0 ? b : a;
      // NaN beats every number, and the lower index breaks a tie.
      const bool a_is_nan = a.at[0] != a.at[0], b_is_nan = b.at[0] != b.at[0];
      const bool is_tie = a.at[0] == b.at[0] || (a_is_nan && b_is_nan);
      return (is_tie ? a.at[1] < b.at[1] : a_is_nan || a.at[0] > b.at[0]) ? a : b;
    }
  };

  static WL_DEVICE Partial over_block(const Params& p, const Partial& own) {
    return block_reduce<threads>(own, [&](Partial a, Partial b) { return p.merged(a, b); });
  }
};

template <class Config, class Base = Reduction<Config>>
struct ReduceShares : Base {
  using S = typename Base::S;
  using R = typename Base::R;
  using Params = typename Base::Params;

  static WL_DEVICE void run(const Params& p) {
    for (i64 share = block_id(); share < p.sweep.members * p.sweep.shares; share += block_count()) {
      const Partial partial = Base::over_block(p, measure(p, share));
      if (thread_id() == 0) p.partials[share] = partial;
    }
  }

 private:
  static WL_DEVICE R size_of(S x) { return magnitude(real_part(x)) + magnitude(imaginary_part(x)); }

  template <bool ReadsY = false, class Body>
  static WL_DEVICE void visit(const Params& p, i64 share, Body body) {
    p.sweep.template visit<ReadsY, false, false>(share, body);
  }

  static WL_DEVICE Partial measure(const Params& p, i64 share) {
    if (p.is_search()) return search(p, share);
    if (p.measure == Measure::norm) return squares(p, share);
    if (p.format == Format::in_double) return products_in_double(p, share);
    S sum = {};
    if (p.measure == Measure::absolute_sum) {
      visit(p, share, [&](i64, S x, S) { sum += from_parts<S>(size_of(x)); });
    } else {
      const bool conjugates = p.measure == Measure::conjugated_dot;
      visit<true>(p, share, [&](i64, S x, S y) { sum = fma(conjugate_if(conjugates, x), y, sum); });
    }
    return {{real_part(sum), imaginary_part(sum), 0}};
  }

  static WL_DEVICE Partial products_in_double(const Params& p, i64 share) {
    f64 sum = 0;
    if constexpr (!is_complex<S>) {
      visit<true>(p, share, [&](i64, S x, S y) { sum = fma(f64(x), f64(y), sum); });
    }
    return {{sum, 0, 0}};
  }

  static WL_DEVICE Partial search(const Params& p, i64 share) {
    Partial best = p.empty();
    visit(p, share, [&](i64 index, S x, S) {
      const f64 size = p.measure == Measure::largest ? size_of(x) : -size_of(x);
      best = p.merged(best, {{size, f64(index), 0}});
    });
    return best;
  }

  static WL_DEVICE Partial squares(const Params& p, i64 share) {
    const R small_below = R(p.small_below), small_scale = R(p.small_scale);
    const R big_above = R(p.big_above), big_scale = R(p.big_scale);
    R small = 0, medium = 0, big = 0;
    const auto add = [&](R size) {
      const bool is_small = size < small_below;
      const bool is_big = size > big_above;
      const R scaled = size * (is_small ? small_scale : is_big ? big_scale : 1);
      if (is_small) small = fma(scaled, scaled, small);
      if (is_big) big = fma(scaled, scaled, big);
      if (!is_small && !is_big) medium = fma(scaled, scaled, medium);
    };
    visit(p, share, [&](i64, S x, S) {
      add(magnitude(real_part(x)));
      if constexpr (is_complex<S>) add(magnitude(imaginary_part(x)));
    });
    return {{small, medium, big}};
  }
};

template <class Config, class Base = Reduction<Config>>
struct MergeShares : Base {
  using T = typename Base::T;
  using S = typename Base::S;
  using R = typename Base::R;
  using Params = typename Base::Params;

  static WL_DEVICE void run(const Params& p) {
    for (i64 member = block_id(); member < p.sweep.members; member += block_count()) {
      Partial partial = p.empty();
      for (i64 share = thread_id(); share < p.sweep.shares; share += Base::threads) {
        partial = p.merged(partial, p.partials[member * p.sweep.shares + share]);
      }
      partial = Base::over_block(p, partial);
      if (thread_id() == 0) store_result(p, member, partial);
    }
  }

 private:
  static WL_DEVICE void store_result(const Params& p, i64 member, const Partial& total) {
    const f64 size = p.measure == Measure::norm ? norm(p, total) : total.at[0];
    if (p.format == Format::ordinal32) {
      static_cast<i32*>(p.results)[member] = i32(total.at[1]) + 1;
    } else if (p.is_search()) {
      static_cast<i64*>(p.results)[member] = i64(total.at[1]) + (p.format == Format::ordinal64);
    } else if (p.format == Format::in_double) {
      static_cast<f64*>(p.results)[member] = size;
    } else if (p.format == Format::narrow) {
      static_cast<T*>(p.results)[member] = narrow<T>(from_parts<S>(R(size)));
    } else if (p.measure <= Measure::conjugated_dot) {
      static_cast<S*>(p.results)[member] = from_parts<S>(R(total.at[0]), R(total.at[1]));
    } else {
      static_cast<R*>(p.results)[member] = R(size);
    }
  }

  static WL_DEVICE f64 norm(const Params& p, const Partial& squares) {
    if (squares.at[1] != squares.at[1]) return squares.at[1];
    return hypotenuse(
        hypotenuse(square_root(squares.at[0]) / p.small_scale, square_root(squares.at[1])),
        square_root(squares.at[2]) / p.big_scale);
  }
};

}  // namespace wl
