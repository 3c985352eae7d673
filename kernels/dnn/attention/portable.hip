// Attention on any GPU, with a wave for each row or key, and the steps around the tiled kernels.
#include "by_wave.h"

namespace wl {

template <class T>
struct InWaves {
  static constexpr int threads = 256, blocks_per_unit = 2;

  // Visits `count` tasks of each sequence.
  template <class Visit>
  static WL_DEVICE void each(const Problem<T>& p, i64 count, Visit visit) {
#pragma unroll 1
    for (i64 task = grid_thread(threads) / wave_size; task < count * p.batch * p.kv_heads;
         task += grid_threads(threads) / wave_size) {
      const Sequence<T> sequence(p, u32(task) / u32(count));
      visit(ByWave<T>{sequence}, int(u32(task) % u32(count)));
    }
  }
};

template <class Config, class T = typename Config::Element>
struct AttentionPortable : InWaves<T> {
  using Params = Forward<T>;

  static WL_DEVICE void run(const Params& p) {
    InWaves<T>::each(p.problem, p.problem.rows() * p.splits, [&](const ByWave<T>& wave, int task) {
      const int row = task / p.splits, split = task % p.splits;
      wave.attend(p, row, split, p.part(wave.sequence.keys_of(row), split, 1));
    });
  }
};

// Weighs each row's splits by their log-sums. A thread takes one column.
template <class Config, class T = typename Config::Element>
struct AttentionMerge : InWaves<T> {
  using Params = Forward<T>;

  static WL_DEVICE void run(const Params& p) {
    const int size = p.problem.value_size, waves = (size + wave_size - 1) / wave_size;
    InWaves<T>::each(p.problem, p.problem.rows() * waves, [&](const ByWave<T>& wave, int task) {
      const int row = task / waves, column = task % waves * wave_size + lane_id();
      if (column >= size) return;
      const f32* outputs = p.split_output(wave.sequence, row, 0) + column;
      const f32* log_sums = p.split_log_sums + wave.sequence.number(row) * p.splits;
      f32 largest = negative_infinity<f32>(), total = 0, sum = 0;
#pragma unroll 8
      for (int split = 0; split < p.splits; ++split) {
        const f32 top = larger(largest, log_sums[split]);
        const f32 base = top == negative_infinity<f32>() ? 0 : top;
        const f32 kept = exponential(largest - base), weight = exponential(log_sums[split] - base);
        sum = fma(sum, kept, weight * outputs[split * size]);
        total = fma(total, kept, weight), largest = top;
      }
      wave.sequence.at_row(p.o, row)[column * p.o.column] = narrow<T>(total == 0 ? 0 : sum / total);
      if (column == 0 && p.log_sums.data)
        *wave.sequence.at_row(p.log_sums, row) = largest + logarithm(total);
    });
  }
};

template <class Config, class T = typename Config::Element>
struct AttentionTotals : InWaves<T> {
  using Params = Backward<T>;

  static WL_DEVICE void run(const Params& p) {
    InWaves<T>::each(p.problem, p.problem.rows(),
                     [&](const ByWave<T>& wave, int row) { wave.total_row(p, row); });
  }
};

template <class Config, class T = typename Config::Element>
struct AttentionPortableGradient : InWaves<T> {
  using Params = Backward<T>;

  static WL_DEVICE void run(const Params& p) {
    const int rows = p.problem.rows();
    InWaves<T>::each(p.problem, i64(rows) + p.problem.keys, [&](const ByWave<T>& wave, int task) {
      task < rows ? wave.query_gradient(p, task) : wave.key_gradients(p, task - rows);
    });
  }
};

}  // namespace wl
