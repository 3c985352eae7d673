// Implicit GEMM on Hopper's tensor cores. The copy engine gathers the windows and pads them.
#include "convolution.h"
#include "hopper_product.h"

namespace wl::hopper {

template <class Config>
struct ImplicitHopper : Product<Config, false, false> {
  struct Params {
    TensorMap input, filter, output_map;
    TileGrid grid;
    ImageOutput<typename Config::Element> output;
    Windows windows;
    // The channels are those of one group.
    int channels, filter_width;
    u32 output_is_mapped;
  };

  // A step is 64 channels of one tap.
  class Loader {
   public:
    WL_DEVICE Loader(const Params& p, const Tile& tile)
        : p(p),
          corner(p.windows.corner(u32(tile.row))),
          first_channel(int(tile.batch) * p.channels),
          first_output(int(tile.batch * p.grid.columns + tile.column)) {}

    WL_DEVICE void load(u8* a, u8* b, Barrier& barrier) {
      load_windows(a, p.input, barrier, {first_channel + channel, corner.x, corner.y, corner.image},
                   u16(tap_x * p.windows.dilation_x), u16(tap_y * p.windows.dilation_y));
      load_tile(b, p.filter, barrier, channel, tap_x, tap_y, first_output);
      channel += line_elements;
      if (channel >= p.channels) channel = 0, ++tap_x;
      if (tap_x == p.filter_width) tap_x = 0, ++tap_y;
    }

   private:
    const Params& p;
    Pixel corner;
    int first_channel, first_output;
    int channel = 0, tap_x = 0, tap_y = 0;
  };

  static WL_DEVICE void run(const Params& p) { ImplicitHopper::template solve<Loader>(p); }
};

}  // namespace wl::hopper
