// output = alpha A∘B + beta C∘D + kept * output, on the elements that the output stores.
//
// With operands that repeat a vector or imply a triangle, this is every rank-1 and rank-2 update,
// geam, dgmm, and the expansion of a symmetric matrix.
#include "array.h"

namespace wl {

template <class Config>
struct Blend {
  using T = typename Config::Element;
  static constexpr int threads = 256, blocks_per_unit = 4;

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
    const Array<T>& output = p.output;
    const i64 per_member = output.rows * p.width;
    for (i64 index = grid_thread(threads); index < p.members * per_member;
         index += grid_threads(threads)) {
      const i64 member = index / per_member, row = index % per_member / p.width;
      const i64 column = larger<i64>(0, row - output.below) + index % per_member % p.width;
      if (column >= output.columns || !output.is_stored(row, column)) continue;

      T& element = output.origin[member][output.offset(row, column)];
      T value = p.keeps_output ? element : T{};
#pragma unroll
      for (const Term& term : p.terms) {
        T product = term.scale.get();
        if (is_zero(product)) continue;
        // Multiplying by one would turn a complex infinity into NaN.
        bool is_one = is_zero(product - from_parts<T>(1));
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          if (i >= term.factor_count) break;
          const T factor = term.factors[i].get(term.factors[i].origin[member], row, column);
          product = is_one ? factor : product * factor;
          is_one = false;
        }
        value += product;
      }
      const bool is_real = row == column && output.symmetry == Symmetry::hermitian;
      element = is_real ? from_parts<T>(real_part(value)) : value;
    }
  }
};

}  // namespace wl
