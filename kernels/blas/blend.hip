// output = alpha A∘B + beta C∘D + kept * output, on the elements that the output stores.
//
// With operands that repeat a vector or imply a triangle, this is every rank-1 and rank-2 update,
// geam, dgmm, and the expansion of a symmetric matrix.
#include "array.h"

namespace wl {

template <class Config>
struct Blend {
  using T = typename Config::Element;
  static constexpr int threads = 256, blocks_per_unit = sizeof(T) > 8 ? 2 : 3;
  // A thread's neighbouring rows, which share their sectors in an operand that lies the other way.
  static constexpr int own_rows = Config::own_rows;

  struct Term {
    Scalar<T> scale;
    Array<T> factors[2];
    i64 factor_count;
  };

  // The output's finer stride is along its rows.
  struct Params {
    Array<T> output;
    Term terms[2];
    i64 members, width;
    // The routine's own. If they are zero and one, not even a Hermitian diagonal changes.
    Scalar<T> alpha, beta;
    u32 keeps_output;
  };

  static WL_DEVICE void run(const Params& p) {
    if (is_zero(p.alpha.get()) && is_zero(p.beta.get() - from_parts<T>(1))) return;
    const i64 bands = (p.output.rows + own_rows - 1) / own_rows;
    for (i64 index = grid_thread(threads); index < p.members * bands * p.width;
         index += grid_threads(threads)) {
      const i64 band = index / p.width, member = p.members > 1 ? band / bands : 0;
      blend(p, member, (band - member * bands) * own_rows, index - band * p.width);
    }
  }

 private:
  static WL_DEVICE void blend(const Params& p, i64 member, i64 top, i64 in_row) {
    const Array<T>& output = p.output;
    const auto each = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < own_rows; ++i) {
        const i64 row = top + i, column = larger<i64>(0, row - output.below) + in_row;
        if ((row < output.rows) & (column < output.columns) & output.is_stored(row, column))
          visit(i, row, column);
      }
    };
    T* const start = output.origin[member];
    T values[own_rows] = {};
    if (p.keeps_output)
      each([&](int i, i64 row, i64 column) { values[i] = start[output.offset(row, column)]; });
#pragma unroll 1
    for (const Term& term : p.terms) {
      const T scale = term.scale.get();
      if (is_zero(scale)) continue;
      // Multiplying by one would turn a complex infinity into NaN.
      const bool is_one = is_zero(scale - from_parts<T>(1));
      T products[own_rows] = {};
#pragma unroll 1
      for (int f = 0; f < term.factor_count; ++f) {
        const Array<T>& array = term.factors[f];
        const T* const first = array.origin[member];
        T factors[own_rows] = {};
        each([&](int i, i64 row, i64 column) { factors[i] = array.read(first, row, column); });
        each([&](int i, i64 row, i64 column) {
          const T factor = array.implied(factors[i], row, column);
          products[i] = f > 0 ? products[i] * factor : is_one ? factor : scale * factor;
        });
      }
#pragma unroll
      for (int i = 0; i < own_rows; ++i) values[i] += products[i];
    }
    each([&](int i, i64 row, i64 column) {
      const bool is_real = row == column && output.symmetry == Symmetry::hermitian;
      start[output.offset(row, column)] = is_real ? from_parts<T>(real_part(values[i])) : values[i];
    });
  }
};

}  // namespace wl
