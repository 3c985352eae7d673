// A copy between layouts whose finest axes differ. Each thread turns one square of packs over in
// its registers, so that both its loads and its stores are 16 bytes wide.
#include "axes.h"

namespace wl {

template <class Config>
struct Transpose {
  using T = typename Config::Element;
  static constexpr int threads = 256, blocks_per_unit = 1, side = 16 / sizeof(T);

  struct Params {
    InnerAxis<1> axes[most_axes];
    // Counts squares. Its `line` is a square's place along the target's finest axis.
    AxisGroup<1> squares;
    i64 squares_in_line;
    const T* source;
    T* target;
    // Between the packs of a square.
    i64 source_pitch, target_pitch;
  };

  static WL_DEVICE void run(const Params& p) {
    for (i64 index = grid_thread(threads); index < p.squares.count;
         index += grid_threads(threads)) {
      const Offsets<1> at = p.squares.locate(p.axes, index);
      if (at.line >= p.squares_in_line) continue;
      Loaded<T, side> rows[side];
#pragma unroll
      for (int row = 0; row < side; ++row) {
        rows[row] = Loaded<T, side>::from(p.source + at.inputs[0] + row * p.source_pitch);
      }
#pragma unroll
      for (int column = 0; column < side; ++column) {
        Pack<T, side> turned;
#pragma unroll
        for (int row = 0; row < side; ++row) turned.at[row] = rows[row][column];
        store(p.target + at.output + column * p.target_pitch, turned);
      }
    }
  }
};

}  // namespace wl
