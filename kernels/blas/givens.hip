// Constructing plane rotations, each in one thread. level1/givens.rs has the same steps for the
// host.
#include "operands.h"

namespace wl {

// Calls `Rotation::make` on each member's numbers, which are in the order of BLAS's arguments.
template <class T, class Rotation>
struct EachRotation {
  static constexpr int threads = 64, blocks_per_unit = 1;

  struct Params {
    Origin<T> numbers[5];
    i64 members;
  };

  static WL_DEVICE void run(const Params& p) {
    for (i64 member = grid_thread(threads); member < p.members; member += grid_threads(threads)) {
      Rotation::make(p.numbers, member);
    }
  }
};

template <class Config>
struct Givens : EachRotation<typename Config::Element, Givens<Config>> {
  using T = typename Config::Element;
  using R = RealOf<T>;

  static WL_DEVICE void make(const Origin<T> (&numbers)[5], i64 member) {
    const Origin<R> cosines = {reinterpret_cast<R*>(numbers[2].data), numbers[2].step,
                               numbers[2].is_listed};
    const struct {
      T *a, *b;
      R* c;
      T* s;
    } p = {numbers[0][member], numbers[1][member], cosines[member], numbers[3][member]};
    const c64 a = {real_part(*p.a), imaginary_part(*p.a)},
              b = {real_part(*p.b), imaginary_part(*p.b)};
    const f64 size_a = hypotenuse(a.re, a.im), size_b = hypotenuse(b.re, b.im);
    const f64 length = hypotenuse(size_a, size_b);
    const auto over = [](c64 z, f64 divisor) { return c64{z.re / divisor, z.im / divisor}; };
    const auto rounded = [](c64 z) { return from_parts<T>(R(z.re), R(z.im)); };

    c64 phase = size_a == 0 ? c64{1, 0} : over(a, size_a);
    f64 c = size_b == 0 ? 1 : size_a / length;
    if (!is_complex<T> && size_b >= size_a && size_b != 0) {
      c = c * phase.re * (b.re / size_b);
      phase = over(b, size_b);
    }
    const c64 s = size_b == 0 ? c64{} : phase * conjugate_if(true, over(b, length));
    *p.a = rounded(phase * c64{length, 0});
    *p.c = R(c);
    *p.s = rounded(s);
    if (!is_complex<T>)
      *p.b = rounded({size_a > size_b || size_b == 0 ? s.re : c != 0 ? 1 / c : 1, 0});
  }
};

template <class Config>
struct ModifiedGivens : EachRotation<typename Config::Element, ModifiedGivens<Config>> {
  using R = typename Config::Element;

  static WL_DEVICE void make(const Origin<R> (&numbers)[5], i64 member) {
    const struct {
      R *d1, *d2, *x1, *y1, *rotation;
    } p = {numbers[0][member], numbers[1][member], numbers[2][member], numbers[3][member],
           numbers[4][member]};
    f64 d[2] = {*p.d1, *p.d2}, x1 = *p.x1, flag = -1, h[2][2] = {};
    const f64 y1 = *p.y1, p1 = d[0] * x1, p2 = d[1] * y1;
    if (d[0] >= 0 && p2 == 0) {
      p.rotation[0] = -2;
      return;
    }
    const bool x_leads = magnitude(p1 * x1) > magnitude(p2 * y1);
    const f64 u = x_leads ? 1 + p2 / p1 * (y1 / x1) : 1 + p1 / p2 * (x1 / y1);
    if (d[0] < 0 || (x_leads ? u <= 0 : p2 * y1 < 0)) {
      d[0] = d[1] = x1 = 0;
    } else if (x_leads) {
      flag = 0, h[0][0] = h[1][1] = 1, h[0][1] = p2 / p1, h[1][0] = -y1 / x1;
      d[0] /= u, d[1] /= u, x1 *= u;
    } else {
      flag = 1, h[0][0] = p1 / p2, h[0][1] = 1, h[1][0] = -1, h[1][1] = x1 / y1;
      const f64 held = d[0];
      d[0] = d[1] / u, d[1] = held / u, x1 = y1 * u;
    }

    constexpr f64 step = 4096;
    for (int row = 0; row < 2; ++row) {
      while (d[row] != 0 && is_finite(d[row]) &&
             (magnitude(d[row]) <= 1 / (step * step) || magnitude(d[row]) >= step * step)) {
        const f64 factor = magnitude(d[row]) < 1 ? 1 / step : step;
        flag = -1, d[row] /= factor * factor, h[row][0] *= factor, h[row][1] *= factor;
        if (row == 0) x1 *= factor;
      }
    }
    *p.d1 = R(d[0]), *p.d2 = R(d[1]), *p.x1 = R(x1), p.rotation[0] = R(flag);
    if (flag != 0) p.rotation[1] = R(h[0][0]), p.rotation[4] = R(h[1][1]);
    if (flag != 1) p.rotation[2] = R(h[1][0]), p.rotation[3] = R(h[0][1]);
  }
};

}  // namespace wl
