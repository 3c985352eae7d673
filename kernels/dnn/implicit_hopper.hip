// Convolutions on Hopper's tensor cores. The copy engine gathers the windows and pads them.
#include "hopper_product.h"
#include "product_output.h"

namespace wl::hopper {

// Each lane takes eight columns. Lanes run along whichever way the output is contiguous.
template <class T>
WL_DEVICE void finish_piece(const ProductOutput<T>& output, const Scaling<T>&, const Tile& piece,
                            const PieceOfSums& sums) {
  if (output.partials) {
    const int column = lane_id() % 16 * 4;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = lane_id() / 16 + i * 2;
      if (row >= piece.rows || column >= piece.columns) break;
      store(output.partial(piece.batch, piece.row + row, piece.column + column),
            load<4>(sums.at(row, column)));
    }
    return;
  }
  if (output.finishing.is_bare && output.column_stride == 1) {
    const int column = lane_id() % 8 * 8;
    // Unrolled, because two waves to a scheduler cannot hide the arithmetic of an address.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = lane_id() / 8 + i * 4;
      Run<T> run = output.across(piece, row, column).run;
      run.count = row < piece.rows ? run.count : 0;
      run.write(load<8>(sums.at(row, column)));
    }
    return;
  }
  const int lanes_across = output.column_stride == 1 ? 8 : 2;
#pragma unroll 1
  for (int column = lane_id() % lanes_across * 8; column < piece.columns;
       column += lanes_across * 8) {
    typename Finishing<T>::template Affine<8> affine = {};
    if (output.finishing.is_fused)
      affine = output.finishing.template affine<8>(output.across(piece, 0, column));
#pragma unroll 1
    for (int row = lane_id() / lanes_across; row < piece.rows; row += wave_size / lanes_across) {
      output.finishing.write(output.across(piece, row, column).run, affine,
                             load<8>(sums.at(row, column)));
    }
  }
}

struct Pair {
  int x, y;
};

template <class T>
struct ImplicitParams {
  // The second is the filter going forward, and dy for a weight gradient.
  TensorMap input, second, output_map;
  TileGrid grid;
  ProductOutput<T> output;
  Counter windows;
  // Counts a group's lines of 64 channels as x, and then the filter's width and height.
  Counter lines;
  Divisor groups;
  // A tap lies `first_tap + tap * dilation` pixels from its window's corner.
  Pair first_corner, step, first_tap, dilation;
  int channels, filters, lines_in_filter;
  // Whether the input has one pixel for each window, and so is mapped as a plain matrix.
  u32 is_matrix;
  u32 output_is_mapped;

  WL_DEVICE WindowCorner corner(u32 window) const {
    const Point<u32> at = windows[window];
    return {0, first_corner.x + int(at.x) * step.x, first_corner.y + int(at.y) * step.y,
            int(at.rest)};
  }

  // Copies 64 channels at one tap of the windows from `window` on, whose corner is `at`.
  WL_DEVICE void load_input(u8* into, Barrier& barrier, int window, WindowCorner at, int group,
                            const Point<u32>& line) const {
    at.channel = group * channels + line.x * line_elements;
    if (is_matrix) return load_tile(into, input, barrier, at.channel, window, 0);
    load_windows(into, input, barrier, at, u16(first_tap.x + line.y * dilation.x),
                 u16(first_tap.y + line.z * dilation.y));
  }
};

// Forward. A step is 64 channels of one tap. A phase of a data gradient has a transposed filter.
template <class Config>
struct ImplicitHopper : Product<Config, false, Config::filter_is_transposed> {
  using Params = ImplicitParams<typename Config::Element>;

  class Loader {
   public:
    WL_DEVICE Loader(const Params& p, const Tile& tile)
        : p(p), window(int(tile.row)), column(int(tile.column)), corner(p.corner(window)) {
      const Division in_share = p.groups.divide(u32(tile.batch));
      group = in_share.remainder;
      step = in_share.quotient * u32(u64(p.grid.depth) / line_elements);
    }

    WL_DEVICE void load(u8* a, u8* b, Barrier& barrier) {
      const Point<u32> line = p.lines[step++];
      const int channel = line.x * line_elements;
      p.load_input(a, barrier, window, corner, group, line);
      if constexpr (Config::filter_is_transposed) {
#pragma unroll
        for (int slab = 0; slab < Config::tile_columns / line_elements; ++slab) {
          load_tile(b + slab * slab_bytes, p.second, barrier, column + slab * line_elements, line.y,
                    line.z, group * p.channels + channel);
        }
      } else {
        load_tile(b, p.second, barrier, channel, line.y, line.z, group * p.filters + column);
      }
    }

   private:
    const Params& p;
    int window, column;
    WindowCorner corner;
    int group;
    u32 step;
  };

  static WL_DEVICE void run(const Params& p) { ImplicitHopper::template solve<Loader>(p); }
};

// The weight gradient. A step is 64 windows, and the columns are the lines of one tap after
// another.
template <class Config>
struct ImplicitHopperWeights : Product<Config, true, true> {
  using Params = ImplicitParams<typename Config::Element>;
  static constexpr int slabs = Config::tile_columns / line_elements;

  class Loader {
   public:
    WL_DEVICE Loader(const Params& p, const Tile& tile) : p(p) {
      const Division in_share = p.groups.divide(u32(tile.batch));
      group = in_share.remainder;
      window = in_share.quotient * int(p.grid.depth);
      filter = group * p.filters + int(tile.row);
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab) {
        // Slabs past the end repeat the last one, which is quicker than filling them with zeros.
        lines[slab] =
            p.lines[smaller(int(tile.column) / line_elements + slab, p.lines_in_filter - 1)];
      }
    }

    WL_DEVICE void load(u8* a, u8* b, Barrier& barrier) {
#pragma unroll
      for (int slab = 0; slab < Config::tile_rows / line_elements; ++slab) {
        load_tile(a + slab * slab_bytes, p.second, barrier, filter + slab * line_elements, window,
                  0);
      }
      const WindowCorner corner = p.corner(window);
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab) {
        p.load_input(b + slab * slab_bytes, barrier, window, corner, group, lines[slab]);
      }
      window += line_elements;
    }

   private:
    const Params& p;
    int group, window, filter;
    Point<u32> lines[slabs];
  };

  static WL_DEVICE void run(const Params& p) { ImplicitHopperWeights::template solve<Loader>(p); }
};

}  // namespace wl::hopper
