// The vector routines that work element by element.
#include "vectors.h"

namespace wl {

enum class Change : u32 { axpy, scale, copy, swap, rotate, rotate_modified };

template <class Config>
struct Update {
  using T = typename Config::Element;
  using S = Wide<T>;
  static constexpr int threads = Sweep<T>::threads, blocks_per_unit = 2;

  struct Params {
    Sweep<T> sweep;
    Scalar<S> factors[5];
    Change change;
  };

  static WL_DEVICE void run(const Params& p) {
    for (i64 share = block_id(); share < p.sweep.members * p.sweep.shares; share += block_count()) {
      run_share(p, share);
    }
  }

 private:
  static WL_DEVICE void run_share(const Params& p, i64 share) {
    const Sweep<T>& sweep = p.sweep;
    const S first = p.factors[0].get();
    switch (p.change) {
      case Change::axpy:
        if (is_zero(first)) return;
        return sweep.template visit<true, false, true>(
            share, [&](i64, S& x, S& y) { y = fma(first, x, y); });
      case Change::scale:
        return sweep.template visit<false, true, false>(share, [&](i64, S& x, S&) {
          // A real factor must not turn one part's infinity into the other's NaN.
          const auto real = real_part(first);
          x = p.factors[0].width != Width::whole
                  ? from_parts<S>(real * real_part(x), real * imaginary_part(x))
                  : first * x;
        });
      case Change::copy:
        return sweep.template visit<false, false, true>(share, [](i64, S& x, S& y) { y = x; });
      case Change::swap:
        return sweep.template visit<true, true, true>(share, [](i64, S& x, S& y) {
          const S held = x;
          x = y, y = held;
        });
      default:
        return rotate(p, share, first);
    }
  }

  static WL_DEVICE void rotate(const Params& p, i64 share, S first) {
    const S one = from_parts<S>(1), second = p.factors[1].get();
    S xx = first, xy = second, yx = -conjugate_if(true, second), yy = first;
    if (p.change == Change::rotate_modified) {
      // The first factor says which of the other four are implied.
      const auto flag = real_part(first);
      if (flag == -2) return;
      xx = flag == 0 ? one : second;
      yx = flag > 0 ? -one : p.factors[2].get();
      xy = flag > 0 ? one : p.factors[3].get();
      yy = flag == 0 ? one : p.factors[4].get();
    }
    p.sweep.template visit<true, true, true>(share, [&](i64, S& x, S& y) {
      const S held = x;
      x = fma(xx, held, xy * y), y = fma(yx, held, yy * y);
    });
  }
};

}  // namespace wl
