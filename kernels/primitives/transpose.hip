// A copy between layouts whose finest axes differ. Each thread turns one square of packs over in
// its registers. The block's threads then swap squares, so that both their loads and their stores
// are 16 bytes wide, and side by side.
#include "axes.h"

namespace wl {

template <class Config>
struct Transpose {
  using T = typename Config::Element;
  static constexpr int threads = 256, blocks_per_unit = 1, side = 16 / sizeof(T);

  struct Params {
    InnerAxis<1> axes[middle_axes];
    // A tile is a block's squares. The first two axes are those of the source's and the target's
    // lines.
    AxisGroup<1> tiles;
    Radix tiles_across, tiles_down;
    // The squares along a line of the source, and along one of the target.
    i64 columns, rows;
    const T* source;
    T* target;
    // Bytes between their lines.
    i64 source_pitch, target_pitch;
    // The logarithm of a tile's columns, from 3 to 5.
    u32 column_bits;
  };

  // The packs of each square that are swapped at once.
  static constexpr int batch = side < 4 ? side : 4;
  struct Swapped {
    // A spare row keeps neighbouring columns in different banks.
    Pack<u32, 4> packs[batch][threads + 32];
  };

  static WL_DEVICE void run(const Params& p) {
    auto& swapped = shared<Swapped>().packs;
    const int width = 1 << p.column_bits, height = threads >> p.column_bits, id = thread_id();
    const int read_column = id & (width - 1), read_row = id >> p.column_bits;
    const int written_row = id & (height - 1), written_column = id / height;
    for (i64 tile = block_id(); tile < p.tiles.count; tile += block_count()) {
      const Offsets<1> at = p.tiles.locate(p.axes, tile);
      i64 rest = tile;
      const i64 columns = p.columns - p.tiles_across.take(rest) * width;
      const i64 rows = p.rows - p.tiles_down.take(rest) * height;

      Loaded<T, side> lines[side] = {};
      const T* source =
          at_byte(p.source, at.inputs[0] + 16 * read_column + read_row * side * p.source_pitch);
#pragma unroll
      for (int line = 0; line < side; ++line) {
        if (read_column < columns && read_row < rows)
          lines[line] = Loaded<T, side>::from(at_byte(source, line * p.source_pitch));
      }
      T* target =
          at_byte(p.target, at.output + 16 * written_row + written_column * side * p.target_pitch);
#pragma unroll
      for (int first = 0; first < side; first += batch) {
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          Pack<T, side> turned;
#pragma unroll
          for (int line = 0; line < side; ++line) turned.at[line] = lines[line][first + i];
          swapped[i][read_column * (height + 1) + read_row] = Loaded<T, side>::of(turned).words;
        }
        sync_block();
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          if (written_column >= columns || written_row >= rows) break;
          store(reinterpret_cast<u32*>(at_byte(target, (first + i) * p.target_pitch)),
                swapped[i][written_column * (height + 1) + written_row]);
        }
        sync_block();
      }
    }
  }
};

}  // namespace wl
