// Substitution, level by level. The rows of a level depend only on those of earlier levels. A
// launch is one large level, or one block that runs through many small ones.
#include "values.h"

namespace wl::sparse {

template <class Config>
struct Sweep {
  using T = typename Config::Element;
  static constexpr int threads = block_threads, blocks_per_unit = 4;

  // The matrix's rows are in the order of the sweep. x may be y.
  struct Params {
    const u32 *level_starts, *order, *offsets, *columns;
    const T *values, *inverse_diagonal, *x;
    T* y;
    u32 first_level, end_level, lanes;
  };

  static WL_DEVICE void run(const Params& p) {
    const u32 lane = thread_id() % p.lanes, groups = u32(grid_threads(threads) / p.lanes);
    const u32 own_group = u32(grid_thread(threads) / p.lanes), in_wave = lane_id() / p.lanes;
    const u32 run = terms_in_run * p.lanes;
    const auto sum_of = [&](u32 first, u32 end) {
      T sum = {};
      for (u32 entry = first + lane; entry < end; entry += p.lanes) {
        sum = fma(p.values[entry], p.y[p.columns[entry]], sum);
      }
      return sum;
    };
    for (u32 level = p.first_level; level < p.end_level; ++level) {
      if (level > p.first_level) sync_block();
      const u32 end = p.level_starts[level + 1];
      for (u32 i = p.level_starts[level] + own_group; i - in_wave < end; i += groups) {
        T sum = {};
        if (i < end) sum = sum_in_runs<T>(p.offsets[i], p.offsets[i + 1], run, sum_of);
        sum = group_sum(sum, p.lanes);
        if (i < end && lane == 0) p.y[p.order[i]] = (p.x[p.order[i]] - sum) * p.inverse_diagonal[i];
      }
    }
  }
};

}  // namespace wl::sparse
