// GMRES and its flexible form, as in solver/gmres.rs.
#include "step.h"

namespace wl::sparse {

template <class Config, class T = typename Config::Element>
struct Gmres : Stepper<T, Gmres<Config>> {
  enum Code : u32 {
    begin,
    begin_left,
    extend,
    keep,
    project,
    subtract,
    conclude,
    substitute,
    combine_basis,
    combine_kept,
  };
  enum { Z = Q + 1, Basis };

  struct Scalars {
    f64 inverse_norm, residual_ratio;
  };

  // The small least-squares problem, in rows of restart + 1 numbers.
  struct Table {
    c64 *coefficients, *cosines, *sines, *rhs;
    u32 pitch;

    WL_DEVICE explicit Table(const Step<T>& v) : pitch(v.depth + 1) {
      coefficients = v.table, cosines = coefficients + pitch;
      sines = cosines + pitch, rhs = sines + pitch;
    }
    WL_DEVICE c64* column(int j) const { return rhs + (1 + j) * pitch; }
  };

  static WL_DEVICE int pass(const Step<T>& v) {
    const int j = int(v.state->iterations);
    const auto combination = [&](int first, int count, i64 i) {
      T sum = {};
#pragma unroll 4
      for (int k = 0; k < count; ++k) sum = fma(rounded<T>(v.table[k]), v[first + k][i], sum);
      return sum;
    };
    switch (v.code) {
      case begin:
      case begin_left:
        return v.template sum<1>([&](i64 i, c64* sums) {
          const T q = v[v.code == begin ? R : Q][i];
          add_dot(*sums, q, q);
          v[Q][i] = q;
        });
      case extend:
        return v.each([&, factor = v.template scalars<Scalars>().inverse_norm](i64 i) {
          v[Basis + j][i] = v[R][i] = times(factor, v[Q][i]);
        });
      case keep:
        return v.each([&](i64 i) { v[Basis + v.depth + j][i] = v[Z][i]; });
      case project:
        return project_onto(v, j + 1);
      case subtract:
        return v.each([&](i64 i) { v[Q][i] = v[Q][i] - combination(Basis, j + 1, i); });
      case conclude:
        return v.template sum<1>([&](i64 i, c64* sums) {
          const T q = v[Q][i] - combination(Basis, j + 1, i);
          add_dot(*sums, q, q);
          v[Q][i] = q;
        });
      default:
        const int first = Basis + (v.code == combine_kept ? v.depth : 0);
        return v.each([&](i64 i) { v[D][i] = v[R][i] = combination(first, j, i); });
    }
  }

  static WL_DEVICE void rule(const Step<T>& v, State& state) {
    Scalars& s = v.template scalars<Scalars>();
    const Table table(v);
    const int j = int(state.iterations);
    if (v.code == project) {
      for (int k = 0; k <= j; ++k) table.column(j)[k] += table.coefficients[k] = v.sums[k];
    } else if (v.code == substitute) {
      for (int row = j - 1; row >= 0; --row) {
        c64 rest = table.rhs[row];
        for (int k = row + 1; k < j; ++k)
          rest = rest - table.column(k)[row] * table.coefficients[k];
        table.coefficients[row] = times(1 / table.column(row)[row].re, rest);
      }
    } else {
      const f64 norm = square_root(v.sums[0].re);
      s.inverse_norm = 1 / norm;
      if (v.code == conclude) return rotate(table, j, norm, s, state);
      if (!state.accepts(norm, 0)) return;
      table.rhs[0] = {norm, 0};
      s.residual_ratio = state.first_residual / norm;
    }
  }

 private:
  static constexpr int at_once = 4;

  static WL_DEVICE int project_onto(const Step<T>& v, int count) {
    for (int first = 0; first < count; first += at_once) {
      c64 own[at_once] = {};
      for_each_index(v.length, [&](i64 i) {
#pragma unroll
        for (int k = 0; k < at_once; ++k) {
          add_dot(own[k], v[Basis + smaller(first + k, count - 1)][i], v[Q][i]);
        }
      });
#pragma unroll
      for (int k = 0; k < at_once; ++k) {
        if (first + k < count) v.deposit(first + k, own[k]);
      }
    }
    return count;
  }

  static WL_DEVICE void rotate(const Table& table, int j, f64 below, Scalars& s, State& state) {
    c64* column = table.column(j);
    c64 top = column[0];
    f64 largest = 0;
    for (int k = 0; k < j; ++k) {
      const c64 cosine = table.cosines[k], sine = table.sines[k], next = column[k + 1];
      column[k] = conjugate_if(true, cosine) * top + sine * next;
      largest = larger(largest, magnitude(column[k].re) + magnitude(column[k].im));
      top = cosine * next - sine * top;
    }
    const f64 pivot = hypotenuse(modulus(top), below);
    if (!state.accepts(pivot, state.epsilon * largest)) return;
    const c64 cosine = times(1 / pivot, top), sine = {below / pivot, 0}, rhs = table.rhs[j];
    table.cosines[j] = cosine;
    table.sines[j] = sine;
    column[j] = {pivot, 0};
    table.rhs[j] = conjugate_if(true, cosine) * rhs;
    table.rhs[j + 1] = -sine * rhs;
    state.end_iteration(modulus(sine * rhs) * s.residual_ratio);
  }
};

}  // namespace wl::sparse
