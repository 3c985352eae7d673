// A weight gradient as dot products along the pixels, for any filter and layout. A wave takes a few
// weights of one filter, and its lanes take turns at the windows of one share.
#include "axes.h"
#include "chunks.h"
#include "counting.h"
#include "epilogue.h"
#include "reduce.h"

namespace wl {

template <class Config>
struct DirectDots {
  using T = typename Config::Element;
  using Sum = Wide<T>;
  static constexpr int threads = 256, blocks_per_unit = 2, together = Config::together;

  // Offsets and coordinates wrap round, and are right whenever they are inside a tensor.
  struct Task {
    u32 input, gradient, output, first_weight, first_window;
  };
  // How far a weight's pixel lies from a window's first, and the weight from its filter's.
  struct Weight {
    u32 input, x, y, z, output;
  };
  struct Params {
    Epilogue<T> epilogue;
    const T *input, *gradient;
    // The sums of shares go to `partials`, if there are several.
    T* output;
    Sum* partials;
    Walk<Task> tasks;
    Walk<Weight> weights;
    Counter windows;
    Point<u32> shape, step, input_strides, gradient_strides;
    u32 window_count, share;
  };

  static WL_DEVICE void run(const Params& p) {
    const u32 index = block_id() * (threads / wave_size) + uniform(wave_id());
    if (index >= p.tasks.count) return;
    const Task task = p.tasks[index];
    const u32 own_index = task.first_weight + lane_id();
    const bool has_weight = lane_id() < together && own_index < p.weights.count;
    Weight own = p.weights[smaller(own_index, p.weights.count - 1)], weights[together];
    if (!has_weight) own.x = absent;
#pragma unroll
    for (int i = 0; i < together; ++i) weights[i] = shuffle(own, i);

    Sum sums[together] = {};
    const u32 end = task.first_window + smaller(p.share, p.window_count - task.first_window);
#pragma unroll 2
    for (u32 window = task.first_window + lane_id(); window < end; window += wave_size)
      add_window(p, task, p.windows[window], weights, sums);

    Pack<Sum, 1> total[1] = {};
#pragma unroll
    for (int i = 0; i < together; ++i) {
      const Sum sum = group_sum(sums[i], wave_size);
      if (i == lane_id()) total[0].at[0] = sum;
    }
    const int place = task.output + own.output;
    if (!p.partials) {
      p.epilogue.write(total, has_weight,
                       [&](int) { return Outputs<T>{{p.output + place, 0, 1}, 0, 0}; });
    } else if (has_weight) {
      p.partials[place] = total[0].at[0];
    }
  }

 private:
  static WL_DEVICE void add_window(const Params& p, const Task& task, const Point<u32>& window,
                                   const Weight (&weights)[together], Sum (&sums)[together]) {
    const Point<u32> at = {window.x * p.step.x, window.y * p.step.y, window.z * p.step.z,
                           window.rest};
    const u32 corner = task.input + at.offset(p.input_strides);
    const T gradient = p.gradient[int(task.gradient + window.offset(p.gradient_strides))];
    // A tap in the padding loads the first pixel, so that no load waits at a branch.
    Loaded<T, 1> pixels[together];
    bool counts[together];
#pragma unroll
    for (int i = 0; i < together; ++i) {
      const Weight& weight = weights[i];
      counts[i] = (at.x + weight.x < p.shape.x) & (at.y + weight.y < p.shape.y) &
                  (at.z + weight.z < p.shape.z);
      pixels[i] = Loaded<T, 1>::from(p.input + int(counts[i] ? corner + weight.input : 0));
    }
#pragma unroll
    for (int i = 0; i < together; ++i)
      sums[i] = counts[i] ? fma(widen(pixels[i][0]), widen(gradient), sums[i]) : sums[i];
  }
};

}  // namespace wl
