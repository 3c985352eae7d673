// Products of a few tokens with weights in any format, on any GPU, and those weights as floats.
#include "reduce.h"
#include "weights.h"

namespace wl {

// A wave takes one row of the weights and a few tokens, and its lanes take the chunks in turn.
template <class Config>
struct LinearPortable {
  using T = typename Config::Element;
  using Params = LinearParams<T>;
  using Weights = WeightChunk<Config>;
  static constexpr int threads = 256, blocks_per_unit = 2, tokens = 4;

  static WL_DEVICE void run(const Params& p) {
    const u32 groups = (p.tokens + tokens - 1) / tokens;
    const int row = block_id() / groups * (threads / wave_size) + wave_id();
    const int first = block_id() % groups * tokens, count = smaller(p.tokens - first, +tokens);
    if (row >= p.weights.rows) return;
    f32 sums[tokens] = {};
#pragma unroll 2
    for (int index = lane_id(); index < p.weights.depth / Weights::count; index += wave_size) {
      const Weights weights = Weights::read(p.weights, row, index);
#pragma unroll
      for (int token = 0; token < tokens; ++token) {
        if (token >= count) break;
        const T* const x = p.x.data + (first + token) * p.x.row_stride + index * Weights::count;
        f32 sum = 0;
#pragma unroll
        for (int i = 0; i < Weights::count; i += 4) {
          const auto four = bit_cast<Pack<T, 4>>(load_four(x + i));
#pragma unroll
          for (int j = 0; j < 4; ++j) sum = fma(weights[i + j], widen(four.at[j]), sum);
        }
        sums[token] += sum;
      }
    }
#pragma unroll
    for (int token = 0; token < tokens; ++token) {
      if (token >= count) break;
      const f32 sum = group_sum(sums[token], wave_size) * p.weights.row_scale(row);
      if (lane_id() == 0)
        p.y.data[(first + token) * p.y.row_stride + row * p.y.column_stride] = narrow<T>(sum);
    }
  }
};

// Writes the weights to y. A thread takes one chunk.
template <class Config>
struct Dequantize {
  using T = typename Config::Element;
  using Params = LinearParams<T>;
  using Weights = WeightChunk<Config>;
  static constexpr int threads = 256, blocks_per_unit = 2, width = chunk_bytes / sizeof(T);

  static WL_DEVICE void run(const Params& p) {
    const u32 in_row = p.weights.depth / Weights::count;
#pragma unroll 1
    for (i64 task = grid_thread(threads); task < i64(in_row) * p.weights.rows;
         task += grid_threads(threads)) {
      const u32 row = u64(task) / in_row, index = u32(task) - row * in_row;
      const Weights weights = Weights::read(p.weights, row, index);
      const f32 scale = p.weights.row_scale(row);
      T* const y = p.y.data + row * p.y.row_stride + index * Weights::count * p.y.column_stride;
#pragma unroll
      for (int i = 0; i < Weights::count; i += width) {
        Pack<T, width> pack;
#pragma unroll
        for (int j = 0; j < width; ++j) pack.at[j] = narrow<T>(scale * weights[i + j]);
        if (p.y.column_stride == 1 && is_aligned<width>(y)) {
          store(reinterpret_cast<u32*>(y + i), bit_cast<Chunk>(pack));
        } else {
#pragma unroll
          for (int j = 0; j < width; ++j) y[(i + j) * p.y.column_stride] = pack.at[j];
        }
      }
    }
  }
};

}  // namespace wl
