// The BCSR product. A row of blocks is a run of strips, each one column of `width` values. A group
// of lanes reads as many whole strips at once as fit it, so each lane stays in one row.
#include "product.h"

namespace wl::sparse {

template <class Config>
struct Blocked {
  using T = typename Config::Element;
  using Params = Product<T>;
  static constexpr int threads = block_threads, blocks_per_unit = sizeof(T) > 8 ? 3 : 4;

  static WL_DEVICE void run(const Params& a) {
    const u32 side = a.width, lane = thread_id() & (a.lanes - 1);
    const u32 strips_at_once = quotient(a.lanes, a), own_strip = quotient(lane, a);
    const u32 groups = threads >> lowest_set_bit(a.lanes);
    const u32 own_group = thread_id() >> lowest_set_bit(a.lanes);
    for (u32 base = block_id() * groups; u64(base) * side < a.row_count;
         base += block_count() * groups) {
      const u32 block_row = base + own_group, row = block_row * side + lane;
      const bool has_work = block_row * side < a.row_count && own_strip < strips_at_once;
      const auto sum_of = [&](u32 first, u32 end) {
        return sum_strips(a, first, end, lane, own_strip, strips_at_once);
      };
      const u32 run = terms_in_run * strips_at_once * a.inverse_width >> 16;
      T sum = {};
      if (has_work)
        sum = sum_in_runs<T>(a.offsets[block_row], a.offsets[block_row + 1], run, sum_of);
      for (u32 apart = 1; apart < strips_at_once; apart *= 2) {
        const T other = shuffle(sum, (lane_id() + apart * side) % wave_size);
        if (own_strip + apart < strips_at_once) sum += other;
      }
      if (lane < side && row < a.row_count) a.write(row, sum);
    }
  }

 private:
  static constexpr int in_flight = sizeof(T) > 8 ? 5 : 9;

  // Over the side of a block, exactly for any count of lanes.
  static WL_DEVICE u32 quotient(u32 dividend, const Params& a) {
    return dividend * a.inverse_width >> 16;
  }

  static WL_DEVICE T sum_strips(const Params& a, u32 first, u32 end, u32 lane, u32 own_strip,
                                u32 step) {
    const u32 side = a.width;
    const u32 block_step = quotient(step, a), strip_step = step - block_step * side;
    u32 block = first + quotient(own_strip, a), strip = own_strip - (block - first) * side;
    u32 slot = first * side * side + lane;
    T sum = {};
    while (block < end) {
      u32 columns[in_flight];
      T values[in_flight], gathered[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        values[i] = block < end ? a.value(a.values + slot) : T{};
        columns[i] = block < end ? a.columns[block] * side + strip : a.column_count;
        slot += step * side, block += block_step, strip += strip_step;
        if (strip >= side) strip -= side, ++block;
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        gathered[i] = columns[i] < a.column_count ? a.x[columns[i]] : T{};
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) sum = add_unless_padding(sum, values[i], gathered[i]);
    }
    return sum;
  }
};

}  // namespace wl::sparse
