// Y = alpha A X + beta Y in any format and at any strides. Neighbouring threads take neighbouring
// vectors, and so share what they read of the matrix.
#include "placement.h"

namespace wl::sparse {

template <class Config>
struct Several {
  using T = typename Config::Element;
  static constexpr int threads = block_threads, blocks_per_unit = 4;

  struct Params {
    Placement placement;
    const T *values, *x;
    T* y;
    i64 x_strides[2], y_strides[2], vectors;
    c64 alpha, beta;
    u32 is_conjugated;
  };

  static WL_DEVICE void run(const Params& p) {
    const Placement& a = p.placement;
    for_each_index(a.row_count * p.vectors, [&](i64 output) {
      const u32 row = u32(output / p.vectors);
      const i64 vector = output - row * p.vectors;
      const T* x = p.x + vector * p.x_strides[1];
      const auto sum_of = [&](u32 first, u32 end) {
        T sum = {};
        for (u32 entry = first; entry < end; ++entry) {
          const T value = conjugate_if(p.is_conjugated, p.values[a.slot(row, entry)]);
          sum = fma(value, x[a.pattern_columns[entry] * p.x_strides[0]], sum);
        }
        return sum;
      };
      const u32* bounds = a.pattern_offsets + row;
      const T sum = sum_in_runs<T>(bounds[0], bounds[1], terms_in_run, sum_of);
      const Scaling<T> scaling = {rounded<T>(p.alpha), rounded<T>(p.beta)};
      scaling.write(p.y + row * p.y_strides[0] + vector * p.y_strides[1], sum);
    });
  }
};

}  // namespace wl::sparse
