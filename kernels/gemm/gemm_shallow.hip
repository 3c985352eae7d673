// Products whose sums are so short that writing them takes longest, on any GPU. A block holds all
// the depth of its lines in shared memory.
//
// Rows that lie eight apart are misaligned alike. So a thread takes such rows, and shifts its
// columns until they are an aligned pack, whatever the output's pitch.
#include "gemm.h"

namespace wl {

template <class Config>
struct GemmShallow {
  using T = typename Config::Element;
  using Result = typename Config::Result;
  using Sum = Wide<T>;
  static constexpr int threads = 256, blocks_per_unit = 3;

  // Some of the block's waves bring `count` of these lines to shared memory, from `start` on.
  struct Input {
    Lines<T> lines;
    Divisor count;
    u32 first_thread, threads, start, pitch, is_along_depth;
  };

  struct Params {
    Output<Result> output;
    Input inputs[2];
    // `lanes` threads share a row of a tile.
    Divisor tiles_across, tiles_down, depth, lanes;
    u32 rows_at_once;
  };

  static WL_DEVICE void run(const Params& p) {
    const auto &a = p.inputs[0], &b = p.inputs[1];
    const auto [band, across] = p.tiles_across.divide(block_id());
    const Division in_batch = p.tiles_down.divide(band), in_block = p.lanes.divide(thread_id());
    const u32 member = in_batch.quotient, own_row = in_block.quotient, lane = in_block.remainder;
    const i64 top = i64(in_batch.remainder) * a.count.value,
              left = i64(across) * p.lanes.value * width;
    const i64 leftmost = left - (width - 1);
    const bool brings_b = thread_id() >= b.first_thread;
    bring(p.inputs[brings_b], p.depth, member, brings_b ? leftmost : top);
    sync_block();

    const u32 rows = capped(a.lines.count - top, a.count.value);
    if (own_row >= smaller(rows, p.rows_at_once)) return;
    Result* const line = p.output.line(member, top + own_row);
    const i64 start =
        left + lane * width - i64(reinterpret_cast<u64>(line) / sizeof(Result) % width);
    const i64 column = larger<i64>(start, 0);
    const int columns = int(smaller(start + width, b.lines.count) - column);
    if (columns <= 0) return;
#pragma unroll 1
    for (u32 row = own_row; row < rows; row += together * p.rows_at_once) {
      Pack<Sum, width> sums[together] = {};
      multiply(p, sums, row, u32(column - leftmost));
      p.output.epilogue.write(sums, together, [&](int i) -> Outputs<Result> {
        const u32 own = row + i * p.rows_at_once;
        const i64 offset = (own - own_row) * p.output.row_stride + column * p.output.column_stride;
        return {{line + offset, p.output.column_stride, own < rows ? columns : 0},
                p.output.channel(member, top + own, column),
                p.output.channels_per_column};
      });
    }
  }

 private:
  static constexpr int width = Config::width, together = Config::together;

  // The gaps spread the lanes' packs over the banks.
  static WL_DEVICE Sum* staged(const Input& input, u32 line) {
    return reinterpret_cast<Sum*>(dynamic_shared()) + input.start + line + line / 32;
  }

  static WL_DEVICE void bring(const Input& input, const Divisor& depth, u32 member, i64 first) {
    constexpr int in_flight = 8;
    const Lines<T>& lines = input.lines;
    const T* const corner = lines.at(member, first);
    const Divisor finer = input.is_along_depth ? depth : input.count;
    const u32 total = input.count.value * depth.value;
#pragma unroll 1
    for (u32 next = thread_id() - input.first_thread; next < total;
         next += in_flight * input.threads) {
      T values[in_flight] = {};
      Sum* places[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const auto [coarse, fine] = finer.divide(smaller(next + i * input.threads, total - 1));
        const u32 line = input.is_along_depth ? coarse : fine,
                  k = input.is_along_depth ? fine : coarse;
        places[i] = staged(input, line) + k * input.pitch;
        if (u64(first + line) < u64(lines.count))
          values[i] = corner[line * lines.line_stride + k * lines.depth_stride];
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (next + i * input.threads < total)
          *places[i] = conjugate_if(lines.is_conjugated, widen(values[i]));
      }
    }
  }

  static WL_DEVICE void multiply(const Params& p, Pack<Sum, width> (&sums)[together], u32 row,
                                 u32 column) {
    const auto &a = p.inputs[0], &b = p.inputs[1];
#pragma unroll 2
    for (u32 k = 0; k < p.depth.value; ++k) {
#pragma unroll
      for (int i = 0; i < together * width; ++i) {
        Sum& sum = sums[i / width].at[i % width];
        sum = fma(staged(a, row + i / width * p.rows_at_once)[k * a.pitch],
                  staged(b, column + i % width)[k * b.pitch], sum);
      }
    }
  }
};

}  // namespace wl
