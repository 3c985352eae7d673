// A product whose operands Hopper's TMA can address.
#pragma once
#include "hopper.h"
#include "output.h"
#include "scales.h"

namespace wl::hopper {

// A line is a row of A or a column of B.
struct MappedInput {
  // Zero if the whole batch shares it, else one.
  int batch_step;
  // The members between the planes of a split operand.
  int plane_step;
  // What a tile of a transposed operand has.
  int slabs;
};

template <class Config>
struct MappedGemm {
  TensorMap a_map, b_map, output_map;
  TileGrid grid;
  Output<typename Config::Result> output;
  ProductScales scales;
  MappedInput a, b;
  u32 output_is_mapped;

  // Starts fetching the maps, and says whether the block has anything to do. A triangle has a block
  // for each tile.
  WL_DEVICE bool begin(bool has_maps = true) const {
    if (has_maps && thread_id() == wave_size) prefetch(a_map), prefetch(b_map);
    return output.part == Part::whole || block_count() < grid.tiles ||
           !output.skips(grid.tile(block_id(), Config::tile_rows, Config::tile_columns));
  }
};

template <class Config, int StepDepth, int Planes>
class MappedLoader {
  using Params = MappedGemm<Config>;

 public:
  WL_DEVICE MappedLoader(const Params& p, const Tile& tile, int first_step)
      : p(p),
        batch(int(tile.batch)),
        row(int(tile.row)),
        column(int(tile.column)),
        depth(first_step * StepDepth) {}

  WL_DEVICE void load(u8* a, u8* b, Barrier& barrier) {
    lines<Config::tile_rows, Config::a_along_depth>(a, p.a_map, p.a, barrier, row);
    if constexpr (is_paired) {
      columns_for_pair(b, barrier);
    } else {
      lines<Config::tile_columns, Config::b_along_depth>(b, p.b_map, p.b, barrier, column);
    }
    if (Planes == 1 || ++plane == Planes) plane = 0, depth += StepDepth;
  }

 private:
  WL_DEVICE int member_of(const MappedInput& input) const {
    return batch * input.batch_step + plane * input.plane_step;
  }

  template <int Count, bool AlongDepth>
  WL_DEVICE void lines(u8* into, const TensorMap& map, const MappedInput& input, Barrier& barrier,
                       int first) const {
    const int member = member_of(input);
    if constexpr (AlongDepth) {
      load_tile(into, map, barrier, depth, first, member);
    } else {
#pragma unroll
      for (int slab = 0; slab * StepDepth < Count; ++slab) {
        if (slab >= input.slabs) break;
        load_tile(into + slab * StepDepth * line_bytes, map, barrier, first + slab * StepDepth,
                  depth, member);
      }
    }
  }

  // The two blocks have tiles one above the other. Each loads every other 64 columns, for both.
  WL_DEVICE void columns_for_pair(u8* into, Barrier& barrier) const {
#pragma unroll
    for (int first = 0; first < Config::tile_columns; first += line_elements) {
      if (!sends_to_pair(first / line_elements % 2)) continue;
      const int x = Config::b_along_depth ? depth : column + first;
      const int y = Config::b_along_depth ? column + first : depth;
      load_tile_for_pair(into + first * line_bytes, p.b_map, barrier, x, y, member_of(p.b));
    }
  }

  const Params& p;
  int batch, row, column, depth, plane = 0;
};

}  // namespace wl::hopper
