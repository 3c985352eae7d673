// Short sums of 16-bit elements, which are bound by memory. Each wave makes a square of the output
// on mma.sync, from operands that go straight to its registers.
#include "gemm_output.h"
#include "matrix.h"

namespace wl {

template <class Config>
struct GemmWave {
  using T = typename Config::Element;
  static constexpr int threads = 128, blocks_per_unit = 4, side = 32;

  // Whatever lies along an operand's unit stride comes in whole, aligned packs of eight.
  struct Params {
    TileGrid grid;
    GemmOutput<T> output;
    // The rows of A, and the columns of B as rows.
    Array<T> lines[2];
  };

  static WL_DEVICE void run(const Params& p) {
    const i64 index = i64(block_id()) * (threads / wave_size) + wave_id();
    if (index >= p.grid.tiles) return;
    const Tile tile = p.grid.template tile<side, side>(index);
    Pack<f32, 4> sums[2][4] = {};
    for (int depth = 0; depth < p.grid.depth; depth += side) {
      const auto a = read<Config::a_along_depth>(p.lines[0], tile.batch, tile.row, depth);
      const auto b = read<Config::b_along_depth>(p.lines[1], tile.batch, tile.column, depth);
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int pair = i / 8 * 2, down = i / 4 % 2, across = i % 4;
        const auto &upper = a.at[down * 2].at, &lower = a.at[down * 2 + 1].at;
        const Pack<u32, 4> left = {{upper[pair], lower[pair], upper[pair + 1], lower[pair + 1]}};
        const Pack<u32, 2> right = {{b.at[across].at[pair], b.at[across].at[pair + 1]}};
        matrix::product<matrix::Unit::ampere>(sums[down][across], bit_cast<Pack<T, 8>>(left),
                                              bit_cast<Pack<T, 4>>(right));
      }
    }
    matrix::settle();
    write(p.output, tile, sums);
  }

 private:
  // A lane's four neighbouring lines, each with four pairs along the depth.
  using Fragment = Pack<Pack<u32, 4>, 4>;

  static WL_DEVICE int own_line() { return lane_id() / 4 * 4; }
  static WL_DEVICE int own_eight() { return lane_id() % 4 * 8; }

  template <bool AlongDepth>
  static WL_DEVICE Fragment read(const Array<T>& input, i64 member, i64 first_line, int first) {
    const i64 line = first_line + own_line(), depth = first + own_eight();
    const T* start = input.origin[member] + line * input.row_stride + depth * input.column_stride;
    Fragment fragment = {};
    if constexpr (AlongDepth) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (line + i < input.rows && depth < input.columns)
          fragment.at[i] = load<4>(reinterpret_cast<const u32*>(start + i * input.row_stride));
      }
    } else {
      Four<T> across[8] = {};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (line < input.rows && depth + i < input.columns)
          across[i] = load_four(start + i * input.column_stride);
      }
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const u32 even = across[i % 4 * 2].at[i / 8], odd = across[i % 4 * 2 + 1].at[i / 8];
        fragment.at[i / 4].at[i % 4] =
            i / 4 % 2 ? even >> 16 | (odd & 0xffff0000) : (even & 0xffff) | odd << 16;
      }
    }
    return fragment;
  }

  // A lane has eight neighbouring columns of four neighbouring rows.
  static WL_DEVICE void write(const GemmOutput<T>& output, const Tile& tile,
                              const Pack<f32, 4> (&sums)[2][4]) {
    const Scaling<T> scaling = output.scaling();
    const bool is_plain = output.is_plain(tile) && output.column_stride == 1;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = own_line() + i, first = own_eight();
      if (row >= tile.rows) break;
      Pack<f32, 8> pack;
#pragma unroll
      for (int j = 0; j < 8; ++j) pack.at[j] = sums[i / 2][j % 4].at[i % 2 * 2 + j / 4];
      T* const start = output.row(tile.batch, tile.row + row) + tile.column + first;
      if (is_plain && first + 8 <= tile.columns && is_aligned<8>(start)) {
        scaling.write(start, pack);
        continue;
      }
#pragma unroll 1
      for (int column = first; column < smaller(first + 8, tile.columns); ++column) {
        output.finish(scaling, tile.batch, tile.row + row, tile.column + column, pack.at[0]);
#pragma unroll
        for (int j = 1; j < 8; ++j) pack.at[j - 1] = pack.at[j];
      }
    }
  }
};

}  // namespace wl
