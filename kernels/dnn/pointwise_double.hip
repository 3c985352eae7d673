// A 1 x 1 convolution in f32 on Hopper's f64 tensor cores, with its channels first or last.
#include "hopper_double_loop.h"
#include "hopper_writer.h"

namespace wl::hopper {

template <class Config>
struct PointwiseDouble : DoubleLoop<Config, staging_bytes> {
  using Base = DoubleLoop<Config, staging_bytes>;
  static constexpr int side = Base::step_depth;

  // The lines or the depth may count pixels, in runs of one image each that are padded to whole
  // squares. Any other count is one run.
  struct Runs {
    Divisor of_lines, of_depth;
  };

  struct Params {
    // Their axes are the finer side, the coarser one, the runs and the groups.
    TensorMap maps[2];
    TileGrid grid;
    Output<f32> output;
    Runs runs[2];
  };

  class Loader {
   public:
    WL_DEVICE Loader(const Params& p, const Tile& tile, int first_step)
        : p(p),
          row(u32(tile.row)),
          column(u32(tile.column)),
          group(u32(tile.batch)),
          depth(first_step * side) {}

    WL_DEVICE void load(u8* a, u8* b, Barrier& barrier) {
      squares<Config::tile_rows, Config::a_along_depth>(a, 0, barrier, row);
      squares<Config::tile_columns, Config::b_along_depth>(b, 1, barrier, column);
      depth += side;
    }

   private:
    template <int Lines, bool AlongDepth>
    WL_DEVICE void squares(u8* into, int operand, Barrier& barrier, u32 first) const {
      const Division along = p.runs[operand].of_depth.divide(depth);
#pragma unroll 1
      for (int line = 0; line < Lines; line += side) {
        const Division across = p.runs[operand].of_lines.divide(first + line);
        const int x = AlongDepth ? along.remainder : across.remainder;
        const int y = AlongDepth ? across.remainder : along.remainder;
        load_tile(into + line * line_bytes, p.maps[operand], barrier, x, y,
                  int(along.quotient + across.quotient), int(group));
      }
    }

    const Params& p;
    u32 row, column, group, depth;
  };

  static WL_DEVICE void run(const Params& p) {
    if (thread_id() == wave_size) prefetch(p.maps[0]), prefetch(p.maps[1]);
    Base::template solve<Loader>(
        p, [&](const WorkTile& work, Corner corner, const typename Base::Sums& sums, u8* buffer) {
          f32 rounded[Base::across * 4];
#pragma unroll
          for (int i = 0; i < Base::across * 4; ++i) rounded[i] = f32(sums[0][i / 4][i % 4]);
          const Tile own = p.grid.tile(work.tile, Config::tile_rows, Config::tile_columns)
                               .part(corner.top, corner.left, 16, Base::wave_columns);
          const WaveWriter<f32, Base::wave_columns> writer(p.output, buffer);
          if (work.slot < 0) return writer.write(own, rounded);
          f32* const slot = p.grid.stream_k.template slot<f32>(work.slot);
          writer.set_aside(slot + corner.top * Config::tile_columns + corner.left,
                           Config::tile_columns, own, rounded);
        });
  }
};

}  // namespace wl::hopper
