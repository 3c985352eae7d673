// Where the sums of a batch of products go.
//
// For a convolution going forward, a row is a pixel, a column is a filter, and the batch counts
// groups and then phases. For a weight gradient a row is a filter and a column is a channel, and
// the batch may count taps first.
#pragma once
#include "counting.h"
#include "epilogue.h"
#include "tile_grid.h"

namespace wl {

enum class Part : u32 { whole, lower, upper };

// The pixels that one phase writes, as a part of the rows that all the phases count.
struct Lattice {
  i64 offset;
  u32 width, height;
};

template <class T>
struct Output {
  using Sum = Wide<T>;

  Epilogue<T> epilogue;
  Origin<T> origin;
  i64 row_stride, column_stride;
  i64 channels_per_member, channels_per_row, channels_per_column;
  Part part;
  // Whether each row starts on a multiple of 16 bytes, if its member does, and has no gaps.
  u32 has_packs;
  // Whether rows are closer together than columns, and whether each four of them are a pack.
  u32 runs_down, packs_run_down;
  // Unless it is a batch of matrices, members and rows are counted along several axes.
  u32 is_matrix;
  Divisor members_in_phase;
  Counter members, rows;
  Point<i64> member_strides, row_strides;
  Lattice lattices[most_phases];

  // A row from its first column on, or null if its phase lacks it.
  WL_DEVICE T* line(i64 batch, i64 row) const {
    if (is_matrix) return origin[batch] + row * row_stride;
    const auto [phase, member] = members_in_phase.divide(u32(batch));
    const Point<u32> at = rows[u32(row)];
    const Lattice& lattice = lattices[phase];
    if (at.x >= lattice.width || at.y >= lattice.height) return nullptr;
    return in_global_memory(origin.data) + lattice.offset + members[member].offset(member_strides) +
           at.offset(row_strides);
  }

  // Only a forward convolution has both an epilogue and a batch, and it has one phase.
  WL_DEVICE i64 channel(i64 batch, i64 row, i64 column) const {
    return batch * channels_per_member + row * channels_per_row + column * channels_per_column;
  }

  // Whether none of a tile is written, and whether all of it is.
  WL_DEVICE bool skips(const Tile& tile) const {
    return !keeps(tile.row + tile.rows - 1, tile.column) &&
           !keeps(tile.row, tile.column + tile.columns - 1);
  }
  WL_DEVICE bool keeps(const Tile& tile) const {
    return keeps(tile.row + tile.rows - 1, tile.column) &&
           keeps(tile.row, tile.column + tile.columns - 1);
  }

  // Whether a tile's rows are nothing but aligned packs.
  WL_DEVICE bool is_whole_packs(const Tile& tile) const {
    constexpr int pack = 16 / sizeof(T);
    return has_packs && tile.columns % pack == 0 &&
           (!origin.is_listed || is_aligned<pack>(origin[tile.batch]));
  }

  // The outputs of one of a tile's rows, from one of its columns on.
  WL_DEVICE Outputs<T> across(const Tile& tile, int down, int first) const {
    const i64 row = tile.row + down, column = tile.column + first;
    T* const start = down < tile.rows ? line(tile.batch, row) : nullptr;
    const auto before = [&](i64 columns) {
      return larger(capped(larger<i64>(columns, 0), tile.columns - first), 0);
    };
    const int count = !start ? 0 : before(part == Part::lower ? row + 1 - column : tile.columns);
    return {{start + column * column_stride, column_stride, count,
             part == Part::upper ? before(row - column) : 0},
            channel(tile.batch, row, column),
            channels_per_column};
  }

  WL_DEVICE void write(i64 batch, i64 row, i64 column, Sum sum) const {
    Pack<Sum, 1> sums[1] = {{{sum}}};
    epilogue.write(sums, 1, [&](int) { return across({batch, row, column, 1, 1}, 0, 0); });
  }

  // Writes up to four rows of four.
  WL_DEVICE void write(const Tile& patch, Pack<Sum, 4> (&sums)[4]) const {
    if (patch.rows <= 0 || patch.columns <= 0) return;
    const Outputs<T> corner = across(patch, 0, 0);
    if (packs_run_down) transpose(sums);
    epilogue.write(sums, packs_run_down ? patch.columns : patch.rows, [&](int i) -> Outputs<T> {
      if (packs_run_down) {
        return {{corner.run.first + i * column_stride, 1, 4},
                corner.channel + i * corner.channel_step,
                0};
      }
      if (!is_matrix || part != Part::whole) return across(patch, i, 0);
      return {{corner.run.first + i * row_stride, column_stride, patch.columns},
              corner.channel + i * channels_per_row,
              corner.channel_step};
    });
  }

 private:
  WL_DEVICE bool keeps(i64 row, i64 column) const {
    return part == Part::whole || (part == Part::lower ? column <= row : row <= column);
  }

  static WL_DEVICE void transpose(Pack<Sum, 4> (&patch)[4]) {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      if (i / 4 >= i % 4) continue;
      const Sum above = patch[i / 4].at[i % 4];
      patch[i / 4].at[i % 4] = patch[i % 4].at[i / 4];
      patch[i % 4].at[i / 4] = above;
    }
  }
};

}  // namespace wl
