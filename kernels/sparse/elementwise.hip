// The vector operations of preconditioners. elementwise.rs describes each.
#include "values.h"

namespace wl::sparse {

template <class Config>
struct Elementwise {
  using T = typename Config::Element;
  static constexpr int threads = block_threads, blocks_per_unit = 4;

  enum class Task : u32 { scale, gather, scatter, relax };

  struct Params {
    const T *x, *diagonal, *product;
    const u32* indices;
    T *y, *step;
    i64 length;
    f64 momentum, gain;
    Task task;
  };

  static WL_DEVICE void run(const Params& p) {
    for_each_index(p.length, [&](i64 i) {
      if (p.task == Task::scale) {
        p.y[i] = p.diagonal[i] * p.x[i];
      } else if (p.task == Task::gather) {
        p.y[i] = p.x[p.indices[i]];
      } else if (p.task == Task::scatter) {
        p.y[p.indices[i]] = p.x[i];
      } else {
        const T residual = p.product ? p.x[i] - p.product[i] : p.x[i];
        const T last = p.momentum != 0 ? p.step[i] : T{}, y = p.product ? p.y[i] : T{};
        const T step = rounded<T>({p.momentum, 0}) * last +
                       rounded<T>({p.gain, 0}) * (p.diagonal[i] * residual);
        p.step[i] = step;
        p.y[i] = y + step;
      }
    });
  }
};

}  // namespace wl::sparse
