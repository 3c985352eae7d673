// 16 rows of a wave's sums in shared memory, where they change from the lanes that a matrix core
// leaves them in to the lanes that write them.
#pragma once
#include "prelude.h"

namespace wl::tile {

template <class Sum, int Columns>
struct StagedSums {
  static constexpr int rows = 16, columns = Columns, bytes = rows * Columns * sizeof(Sum);

  Sum* memory;

  // The exchange spreads both a column's rows and a row's packs of eight over the banks.
  WL_DEVICE Sum* at(u32 row, u32 column) const {
    const u32 exchange = (row % 4 * 8 ^ (row & 4) ^ (column & 32) / 8) % Columns;
    return memory + row * Columns + (column ^ exchange);
  }

  // `column` is a multiple of N.
  template <int N>
  WL_DEVICE Pack<Sum, N> read(int row, int column) const {
    constexpr int width = N < 4 ? N : 4;
    Pack<Pack<Sum, width>, N / width> parts;
#pragma unroll
    for (int i = 0; i < N / width; ++i) parts.at[i] = load<width>(at(row, column + i * width));
    return bit_cast<Pack<Sum, N>>(parts);
  }
};

}  // namespace wl::tile
