// GEMM on Hopper's warpgroup products: for 16-bit operands, and for f32 in split precision.
#include "gemm_mapped.h"
#include "hopper_product.h"

namespace wl::hopper {

WL_DEVICE void finish_piece(const GemmOutput<f32>& output, const Scaling<f32>& scaling,
                            const Tile& piece, const PieceOfSums& sums) {
  const bool is_plain = output.is_plain(piece);
  const int column = lane_id() % 16 * 4;
#pragma unroll 2
  for (int row = lane_id() / 16; row < piece.rows; row += 2) {
    write_pack(output, scaling, is_plain, piece, row, column, load<4>(sums.at(row, column)));
  }
}

template <class Config>
struct GemmHopper : Product<Config, !Config::a_along_depth, !Config::b_along_depth> {
  using Params = MappedGemm<typename Config::Element>;
  using Loader = MappedLoader<Config, line_elements, GemmHopper::is_split ? split_planes : 1>;

  static WL_DEVICE void run(const Params& p) {
    if (p.template begin<Config>()) GemmHopper::template solve<Loader>(p);
  }
};

}  // namespace wl::hopper
