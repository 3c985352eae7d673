// Converts between double and single precision. A complex number is two real ones.
#include "values.h"

namespace wl::sparse {

template <class Config>
struct Precision {
  static constexpr int threads = block_threads, blocks_per_unit = 8;

  struct Params {
    f64* wide;
    f32* narrow;
    i64 length;
    u32 widens;
  };

  static WL_DEVICE void run(const Params& p) {
    for_each_index(p.length, [&](i64 i) {
      if (p.widens) {
        p.wide[i] = p.narrow[i];
      } else {
        p.narrow[i] = f32(p.wide[i]);
      }
    });
  }
};

}  // namespace wl::sparse
