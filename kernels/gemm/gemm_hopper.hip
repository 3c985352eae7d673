// GEMM on Hopper's warpgroup products: for 16-bit operands, and for f32 in split precision.
#include "gemm_mapped.h"
#include "hopper_loop.h"

namespace wl::hopper {

template <class Config>
struct GemmHopper : WarpgroupLoop<Config, !Config::a_along_depth, !Config::b_along_depth> {
  using Params = MappedGemm<Config>;
  using Loader = MappedLoader<Config, line_elements, GemmHopper::is_split ? split_planes : 1>;

  static WL_DEVICE void run(const Params& p) {
    if (p.begin()) GemmHopper::template solve<Loader>(p);
  }
};

}  // namespace wl::hopper
