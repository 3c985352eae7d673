// The product for ELL, DIA and dense, where every row has `width` slots and neighbouring rows lie
// side by side. One thread takes each row.
#include "product.h"

namespace wl::sparse {

template <class Config>
struct Padded {
  using T = typename Config::Element;
  using Params = Product<T>;
  static constexpr int threads = block_threads, blocks_per_unit = sizeof(T) > 8 ? 4 : 6;

  static WL_DEVICE void run(const Params& a) {
    const u32 row = block_id() * threads + thread_id();
    if (row >= a.row_count) return;
    // A column that wraps round below zero is out of range, like one past the end.
    if (a.format == Format::dia) {
      multiply(a, row, [&](u32 rank, u32) { return a.columns[rank] - (a.row_count - 1 - row); });
    } else if (a.format == Format::dense) {
      multiply(a, row, [&](u32 rank, u32) { return rank; });
    } else {
      multiply(a, row, [&](u32, u32 slot) { return load_once(a.columns + slot) - 1; });
    }
  }

 private:
  static constexpr int in_flight = 4;

  template <class ColumnOf>
  static WL_DEVICE void multiply(const Params& a, u32 row, ColumnOf column_of) {
    const auto sum_of = [&](u32 first, u32 end) {
      return sum_slots(a, row, first, end, column_of);
    };
    a.write(row, sum_in_runs<T>(0, a.width, terms_in_run, sum_of));
  }

  template <class ColumnOf>
  static WL_DEVICE T sum_slots(const Params& a, u32 row, u32 first, u32 end, ColumnOf column_of) {
    T sum = {};
#pragma unroll 1
    for (; first < end; first += in_flight) {
      u32 columns[in_flight];
      T values[in_flight], gathered[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const u32 rank = first + i, slot = rank * a.row_count + row;
        values[i] = rank < end ? a.value(a.values + slot) : T{};
        columns[i] = rank < end ? column_of(rank, slot) : a.column_count;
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
