// GEMM on Hopper's tensor cores, for 16-bit operands that the copy engine can address.
#include "gemm_output.h"
#include "hopper_product.h"

namespace wl::hopper {

template <class Config>
struct GemmHopper : Product<Config, !Config::a_along_depth, !Config::b_along_depth> {
  struct Params {
    TensorMap a, b, output_map;
    TileGrid grid;
    GemmOutput<typename Config::Element> output;
    // Zero for an operand that the whole batch shares, else one.
    int a_batch_step, b_batch_step;
    u32 output_is_mapped;
  };

  class Loader {
   public:
    WL_DEVICE Loader(const Params& p, const Tile& tile)
        : p(p), batch(int(tile.batch)), row(int(tile.row)), column(int(tile.column)) {}

    WL_DEVICE void load(u8* a, u8* b, Barrier& barrier) {
      lines<Config::tile_rows, Config::a_along_depth>(a, p.a, barrier, row, p.a_batch_step);
      lines<Config::tile_columns, Config::b_along_depth>(b, p.b, barrier, column, p.b_batch_step);
      depth += line_elements;
    }

   private:
    template <int Count, bool AlongDepth>
    WL_DEVICE void lines(u8* into, const TensorMap& map, Barrier& barrier, int first, int step) {
      if constexpr (AlongDepth) {
        load_tile(into, map, barrier, depth, first, batch * step);
      } else {
#pragma unroll
        for (int slab = 0; slab < Count / line_elements; ++slab) {
          load_tile(into + slab * slab_bytes, map, barrier, first + slab * line_elements, depth,
                    batch * step);
        }
      }
    }

    const Params& p;
    int batch, row, column, depth = 0;
  };

  static WL_DEVICE void run(const Params& p) { GemmHopper::template solve<Loader>(p); }
};

}  // namespace wl::hopper
