// Where each format keeps an entry. matrix/placement.rs is the same for the CPU.
#pragma once
#include "product.h"

namespace wl::sparse {

// The last position from `first` to before `end` whose number is at most `wanted`.
WL_DEVICE u32 last_at_most(const u32* rising, u32 first, u32 end, u32 wanted) {
  while (end - first > 1) {
    const u32 middle = first + (end - first) / 2;
    if (rising[middle] <= wanted) {
      first = middle;
    } else {
      end = middle;
    }
  }
  return first;
}

// The block's threads share the tile's entries, and `body` gets the row and number of each.
template <class Body>
WL_DEVICE void for_each_entry(const RowTile& tile, const u32* offsets, u32 row_count, Body body) {
  const u32 first_row = tile.rows > 0 ? tile.first_row : 0;
  const u32 end_row = tile.rows > 0 ? tile.first_row + tile.rows : row_count;
  for (u32 i = thread_id(); i < tile.entries; i += block_threads) {
    const u32 entry = tile.first_entry + i;
    body(last_at_most(offsets, first_row, end_row, entry), entry);
  }
}

struct Placement {
  const u32 *pattern_offsets, *pattern_columns, *offsets, *columns;
  Format format;
  u32 row_count, width;

  WL_DEVICE u32 slot(u32 row, u32 entry) const {
    const u32 rank = entry - pattern_offsets[row], column = pattern_columns[entry];
    switch (format) {
      case Format::ell:
      case Format::hyb:
        if (rank < width) return rank * row_count + row;
        return width * row_count + offsets[row] + (rank - width);
      case Format::dia:
        return last_at_most(columns, 0, width, column + (row_count - 1 - row)) * row_count + row;
      case Format::mcsr:
        return column == row ? row : row_count + entry - row - (column > row);
      case Format::bcsr: {
        const u32* blocks = offsets + row / width;
        const u32 block = last_at_most(columns, blocks[0], blocks[1], column / width);
        return (block * width + column % width) * width + row % width;
      }
      case Format::dense:
        return column * row_count + row;
      default:
        return entry;
    }
  }
};

}  // namespace wl::sparse
