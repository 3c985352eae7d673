// y = D x for a diagonal D.
#include "prelude.h"

namespace wl {

template <class Config>
struct Diagonal {
  using T = typename Config::Element;
  static constexpr int threads = 256, blocks_per_unit = 4;

  struct Params {
    const T* diagonal;
    const T* x;
    T* y;
    i64 length;
  };

  static WL_DEVICE void run(const Params& p) {
    for (i64 i = grid_thread(threads); i < p.length; i += grid_threads(threads)) {
      p.y[i] = p.diagonal[i] * p.x[i];
    }
  }
};

}  // namespace wl
