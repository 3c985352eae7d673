// IDR(s), as in solver/idr.rs.
#include "step.h"

namespace wl::sparse {

template <class Config, class T = typename Config::Element>
struct Idr : Stepper<T, Idr<Config>> {
  enum Code : u32 { begin, reduce, direction, project, advance };
  enum { V = Q + 1, W, G };
  static constexpr int most_shadows = 8;
  static constexpr f64 least_cosine = 0.7;

  struct Table {
    c64 m[most_shadows][most_shadows], f[most_shadows], c[most_shadows], alpha[most_shadows];
    c64 beta, omega;
  };

  static WL_DEVICE int column(const Step<T>& v) { return int(v.state->iterations % (v.depth + 1)); }

  // Adds one element's terms to its products with the shadow vectors, which follow the first sum.
  static WL_DEVICE void shadows(c64* sums, int s, i64 index, T element) {
    u32 bits = u32(index);
#pragma unroll
    for (int j = 0; j < most_shadows; ++j) {
      if (j >= s) continue;
      if (j % 4 == 0) {
        bits += 0x9e3779b1u;
        for (int turn = 0; turn < 2; ++turn) bits = (bits ^ bits >> 16) * 0x85ebca6bu;
        bits ^= bits >> 16;
      }
      const f64 shadow = f64(bits >> j % 4 * 8 & 255) / 128 - 255.0 / 256;
      add_dot(sums[1 + j], rounded<T>({shadow, 0}), element);
    }
  }

  static WL_DEVICE int pass(const Step<T>& v) {
    const Table& t = *reinterpret_cast<const Table*>(v.table);
    const int s = int(v.depth), k = column(v), U = G + s;
    // Only the differences before column k have an alpha, and only the others a c.
    const c64* weights = v.code == advance ? t.alpha : t.c;
    const int from = v.code == advance ? 0 : k, end = v.code != advance ? s : k < s ? k : 0;
    const auto blend = [&](int first, i64 i) {
      T sum = {};
#pragma unroll 4
      for (int j = from; j < end; ++j) sum = fma(rounded<T>(weights[j]), v[first + j][i], sum);
      return sum;
    };
    const auto sum = [&](auto body) {
      return v.template sum_some<most_shadows + 1>(0, s + 1, body);
    };
    switch (v.code) {
      case begin:
        return sum([&](i64 i, c64* sums) {
          shadows(sums, s, i, v[R][i]);
          for (int j = 0; j < 2 * s; ++j) v[G + j][i] = T{};
        });
      case reduce:
        return v.each([&](i64 i) { v[V][i] = v[R][i] - blend(G, i); });
      case direction: {
        const T omega = rounded<T>({k == s ? 1 : t.omega.re, k == s ? 0 : t.omega.im});
        const T* z = v[v.is_preconditioned() ? int(W) : int(V)];
        return v.each([&](i64 i) { v[W][i] = fma(omega, z[i], blend(U, i)); });
      }
      case project:
        return sum([&](i64 i, c64* sums) {
          if (k < s) return shadows(sums, s, i, v[Q][i]);
          add_dot(sums[0], v[Q][i], v[R][i]);
          add_dot(sums[1], v[Q][i], v[Q][i]);
        });
      default:
        return sum([&, beta = rounded<T>(t.beta)](i64 i, c64* sums) {
          const T g = v[Q][i] - blend(G, i), u = v[W][i] - blend(U, i);
          const T d = fma(beta, u, v[D][i]), r = fma(-beta, g, v[R][i]);
          add_dot(sums[0], r, r);
          shadows(sums, s, i, r);
          if (k < s) v[G + k][i] = g, v[U + k][i] = u;
          v[D][i] = d;
          v[R][i] = r;
        });
    }
  }

  // Takes f, and solves m c = f from column k on.
  static WL_DEVICE void prepare(Table& t, const c64* projections, int s, int k) {
    for (int i = k; i < s; ++i) {
      c64 rest = t.f[i] = projections[i];
      for (int j = k; j < i; ++j) rest = rest - t.m[i][j] * t.c[j];
      t.c[i] = divide(rest, t.m[i][i]);
    }
  }

  static WL_DEVICE void rule(const Step<T>& v, State& state) {
    Table& t = *reinterpret_cast<Table*>(v.table);
    const int s = int(v.depth), k = column(v);
    const c64* projections = v.sums + 1;
    if (v.code == begin) {
      for (int j = 0; j < s; ++j) t.m[j][j] = {1, 0};
      t.omega = {1, 0};
      return prepare(t, projections, s, 0);
    }
    if (v.code == advance) {
      state.end_iteration(square_root(v.sums[0].re));
      if (state.halt == Halt::no) prepare(t, projections, s, column(v));
      return;
    }
    if (k < s) {
      for (int i = 0; i < s; ++i) {
        c64 rest = projections[i];
        for (int j = 0; j < i && j < k; ++j) rest = rest - t.m[i][j] * t.alpha[j];
        if (i < k) t.alpha[i] = divide(rest, t.m[i][i]);
        if (i >= k) t.m[i][k] = rest;
      }
      if (state.accepts(modulus(t.m[k][k]), 0)) t.beta = divide(t.f[k], t.m[k][k]);
      return;
    }
    const c64 dot = v.sums[0];
    const f64 size = modulus(dot), image = square_root(v.sums[1].re);
    if (!state.accepts(image, 0)) return;
    const f64 least = least_cosine * state.history[(state.iterations - 1) % State::history_length];
    const c64 phase = size > 0 ? c64{dot.re / size, dot.im / size} : c64{1, 0};
    t.beta = t.omega = times((size / image > least ? size / image : least) / image, phase);
  }
};

}  // namespace wl::sparse
