// IDR(4), as in solver/idr.rs.
#include "step.h"

namespace wl::sparse {

template <class Config, class T = typename Config::Element>
struct Idr : Stepper<T, Idr<Config>> {
  enum Code : u32 { begin, reduce, direction, project, advance };
  enum { S = 4, V = Q + 1, W, G, U = G + S };
  static constexpr f64 least_cosine = 0.7;

  struct Table {
    c64 m[S][S], f[S], c[S], alpha[S], beta, omega;
  };

  static WL_DEVICE int column(const State& state) { return int(state.iterations % (S + 1)); }

  // Adds one element's terms to its products with the shadow vectors.
  static WL_DEVICE void shadows(c64* sums, i64 index, T element) {
    u32 bits = u32(index) + 0x9e3779b1u;
    for (int turn = 0; turn < 2; ++turn) bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    bits ^= bits >> 16;
#pragma unroll
    for (int j = 0; j < S; ++j) {
      add_dot(sums[j], rounded<T>({f64(bits >> 8 * j & 255) / 128 - 255.0 / 256, 0}), element);
    }
  }

  static WL_DEVICE int pass(const Step<T>& v) {
    const Table& t = *reinterpret_cast<const Table*>(v.table);
    const int k = column(*v.state);
    T weights[S];
#pragma unroll
    for (int j = 0; j < S; ++j) weights[j] = rounded<T>(v.code == advance ? t.alpha[j] : t.c[j]);
    // Only the differences before column k have an alpha, and only the others a c.
    const auto blend = [&](int first, i64 i) {
      T sum = {};
#pragma unroll
      for (int j = 0; j < S; ++j) {
        if (k < S && (j < k) == (v.code == advance)) sum = fma(weights[j], v[first + j][i], sum);
      }
      return sum;
    };
    switch (v.code) {
      case begin:
        return v.template sum<S>([&](i64 i, c64* sums) {
          shadows(sums, i, v[R][i]);
          for (int j = 0; j < 2 * S; ++j) v[G + j][i] = T{};
        });
      case reduce:
        return v.each([&](i64 i) { v[V][i] = v[R][i] - blend(G, i); });
      case direction: {
        const T omega = rounded<T>({k == S ? 1 : t.omega.re, k == S ? 0 : t.omega.im});
        const T* z = v[v.is_preconditioned() ? int(W) : int(V)];
        return v.each([&](i64 i) { v[W][i] = fma(omega, z[i], blend(U, i)); });
      }
      case project:
        return v.template sum<S>([&](i64 i, c64* sums) {
          if (k < S) return shadows(sums, i, v[Q][i]);
          add_dot(sums[0], v[Q][i], v[R][i]);
          add_dot(sums[1], v[Q][i], v[Q][i]);
        });
      default:
        return v.template sum<S + 1>([&, beta = rounded<T>(t.beta)](i64 i, c64* sums) {
          const T g = v[Q][i] - blend(G, i), u = v[W][i] - blend(U, i);
          const T d = fma(beta, u, v[D][i]), r = fma(-beta, g, v[R][i]);
          shadows(sums, i, r);
          add_dot(sums[S], r, r);
          if (k < S) v[G + k][i] = g, v[U + k][i] = u;
          v[D][i] = d;
          v[R][i] = r;
        });
    }
  }

  // Takes f, and solves m c = f from column k on.
  static WL_DEVICE void prepare(Table& t, const c64* sums, int k) {
    for (int i = 0; i < S; ++i) {
      c64 rest = t.f[i] = sums[i];
      for (int j = k; j < i; ++j) rest = rest - t.m[i][j] * t.c[j];
      t.c[i] = i < k ? c64{} : divide(rest, t.m[i][i]);
    }
  }

  static WL_DEVICE void rule(const Step<T>& v, State& state) {
    Table& t = *reinterpret_cast<Table*>(v.table);
    const int k = column(state);
    if (v.code == begin) {
      for (int j = 0; j < S; ++j) t.m[j][j] = {1, 0};
      t.omega = {1, 0};
      return prepare(t, v.sums, 0);
    }
    if (v.code == advance) {
      state.end_iteration(square_root(v.sums[S].re));
      if (state.halt == Halt::no) prepare(t, v.sums, column(state));
      return;
    }
    for (int j = 0; j < S; ++j) t.alpha[j] = {};
    if (k < S) {
      for (int i = 0; i < S; ++i) {
        c64 rest = v.sums[i];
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
