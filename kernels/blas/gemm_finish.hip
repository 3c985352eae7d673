// Turns sums in scratch memory into outputs, with any activation.
#include "gemm_output.h"

namespace wl {

template <class Config>
struct GemmFinish {
  using T = typename Config::Element;
  static constexpr int threads = 256, blocks_per_unit = 4;

  struct Params {
    GemmOutput<T> output;
    // Row-major, one member after another.
    const Wide<T>* sums;
    i64 members, rows, columns;
  };

  static WL_DEVICE void run(const Params& p) {
    const i64 count = p.members * p.rows * p.columns;
    for (i64 index = grid_thread(threads); index < count; index += grid_threads(threads)) {
      const i64 line = index / p.columns;
      p.output.template finish<true>(p.output.scaling(), line / p.rows, line % p.rows,
                                     index % p.columns, p.sums[index]);
    }
  }
};

}  // namespace wl
