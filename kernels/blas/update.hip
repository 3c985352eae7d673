// The vector routines that work element by element.
#include "vectors.h"

namespace wl {

enum class Change : u32 { axpy, axpby, scale, copy, swap, rotate, rotate_modified };

template <class Config>
struct Update {
  using T = typename Config::Element;
  using S = Wide<T>;
  static constexpr int threads = Sweep<T>::threads, blocks_per_unit = 2;

  struct Params {
    Sweep<T> sweep;
    Scalar<S> factors[5];
    // Five factors for each member of a modified rotation, unless its data is null.
    Origin<S> rotations;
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
      case Change::axpby: {
        const S second = p.factors[1].get();
        return sweep.template visit<true, false, true>(share, [&](i64, S& x, S& y) {
          const S old = is_zero(second) ? S{} : second * y;
          y = is_zero(first) ? old : fma(first, x, old);
        });
      }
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
        return rotate(p, share);
    }
  }

  static WL_DEVICE void rotate(const Params& p, i64 share) {
    const auto factor = [&](int index) {
      return p.rotations.data ? p.rotations[share / p.sweep.shares][index] : p.factors[index].get();
    };
    const S one = from_parts<S>(1), first = factor(0), second = factor(1);
    S xx = first, xy = second, yx = -conjugate_if(true, second), yy = first;
    if (p.change == Change::rotate_modified) {
      // The first factor says which of the other four are implied.
      const auto flag = real_part(first);
      if (flag == -2) return;
      xx = flag == 0 ? one : second;
      yx = flag > 0 ? -one : factor(2);
      xy = flag > 0 ? one : factor(3);
      yy = flag == 0 ? one : factor(4);
    }
    p.sweep.template visit<true, true, true>(share, [&](i64, S& x, S& y) {
      const S held = x;
      x = fma(xx, held, xy * y), y = fma(yx, held, yy * y);
    });
  }
};

}  // namespace wl
