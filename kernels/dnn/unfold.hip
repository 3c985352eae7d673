// im2col: copies each window into a row of a matrix, and pads the rows with zeros.
#include "counting.h"

namespace wl {

template <class Config>
struct Unfold {
  using T = typename Config::Element;
  static constexpr int threads = 256, blocks_per_unit = 4;
  static constexpr int pack = sizeof(T) < 4 ? 8 : 4;

  // A window's corner, or how far a column lies from it.
  struct Place {
    u32 offset, z, y, x;
  };
  struct Params {
    const T* input;
    T* matrix;
    Walk<Place> rows, columns;
    Place shape;
    Divisor packs_in_row;
    // A thread keeps to one pack of columns, and goes down the rows in steps of this many.
    u32 row_step;
  };

  static WL_DEVICE void run(const Params& p) {
    const Division own = p.packs_in_row.divide(block_id() * threads + thread_id());
    if (own.quotient >= p.row_step) return;
    Place columns[pack];
#pragma unroll
    for (int i = 0; i < pack; ++i) columns[i] = p.columns[own.remainder * pack + i];
    const int count = int(p.columns.count - own.remainder * pack);
#pragma unroll 2
    for (u32 row = own.quotient; row < p.rows.count; row += p.row_step) {
      const Place corner = p.rows[row];
      Pack<T, pack> values = {};
#pragma unroll
      for (int i = 0; i < pack; ++i) {
        const Place& at = columns[i];
        const bool is_inside = (i < count) & (corner.z + at.z < p.shape.z) &
                               (corner.y + at.y < p.shape.y) & (corner.x + at.x < p.shape.x);
        if (is_inside) values.at[i] = p.input[int(corner.offset + at.offset)];
      }
      store(p.matrix + (u64(row) * p.packs_in_row.value + own.remainder) * pack, values);
    }
  }
};

}  // namespace wl
