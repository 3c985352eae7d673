// The two ends of a complex product that is computed as a real one of twice the columns and depth.
#include "gemm.h"

namespace wl {

// Turns each element of B into the 2 x 2 reals that the parts of A's are multiplied by. The copy
// lies in the same order as B.
template <class Config>
struct EmbedComplex {
  using T = typename Config::Element;
  static constexpr int threads = 256, blocks_per_unit = 4;

  struct Params {
    Lines<T> b;
    T* into;
    Divisor fine, coarse;
    u32 count, pitch, is_along_depth, a_is_conjugated;
  };

  static WL_DEVICE void run(const Params& p) {
    const u32 index = block_id() * threads + thread_id();
    if (index >= p.count) return;
    const auto [line, fine] = p.fine.divide(index);
    const auto [member, coarse] = p.coarse.divide(line);
    const T* from = p.is_along_depth ? p.b.at(member, coarse, fine) : p.b.at(member, fine, coarse);
    const T by_real = conjugate_if(p.b.is_conjugated, *from);
    const T turned = {-by_real.im, by_real.re}, by_imaginary = p.a_is_conjugated ? -turned : turned;
    T* const into = p.into + 2 * u64(line) * p.pitch + fine;
    into[0] = p.is_along_depth ? T{by_real.re, by_imaginary.re} : by_real;
    into[p.pitch] = p.is_along_depth ? T{by_real.im, by_imaginary.im} : by_imaginary;
  }
};

// Takes packed sums through the epilogue, whose factors are complex.
template <class Config>
struct FinishComplex {
  using T = typename Config::Element;
  static constexpr int threads = 256, blocks_per_unit = 4;

  struct Params {
    Output<T> output;
    const T* sums;
    Divisor columns, rows;
    u32 count, pitch;
  };

  static WL_DEVICE void run(const Params& p) {
    const u32 index = block_id() * threads + thread_id();
    if (index >= p.count) return;
    const auto [line, column] = p.columns.divide(index);
    const auto [member, row] = p.rows.divide(line);
    p.output.write(member, row, column, p.sums[u64(line) * p.pitch + column]);
  }
};

}  // namespace wl
