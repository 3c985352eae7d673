// GEMM on Hopper's warpgroup products: for operands of 8 and 16 bits, and for f32 in split
// precision.
#include "gemm_mapped.h"
#include "hopper_loop.h"

namespace wl::hopper {

template <class Config>
struct GemmHopper : WarpgroupLoop<Config, !Config::a_along_depth, !Config::b_along_depth> {
  using Params = MappedGemm<Config>;
  using Loader = MappedLoader<Config, Config::tile_depth, GemmHopper::is_split ? split_planes : 1>;

  static WL_DEVICE void run(const Params& p) {
    if (p.begin()) GemmHopper::template solve<Loader>(p);
  }
};

}  // namespace wl::hopper
