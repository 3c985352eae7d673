// y = alpha A x + beta y for several vectors, in one pass over a matrix in any format. A group of
// lanes takes each row, and keeps a sum for every vector.
#include "placement.h"

namespace wl::sparse {

template <class Config>
struct Batched {
  using T = typename Config::Element;
  static constexpr int threads = block_threads, blocks_per_unit = sizeof(T) > 8 ? 2 : 4;
  static constexpr int most_vectors = 8;

  // A row has at most `terms_in_run` slots for each lane.
  struct Params {
    Placement placement;
    const T* values;
    const T* x[most_vectors];
    T* y[most_vectors];
    c64 alpha, beta;
    u32 vectors, column_count, lanes, is_conjugated;
  };

  static WL_DEVICE void run(const Params& p) {
    const Placement& a = p.placement;
    const u32 row = u32(block_id() * (threads / p.lanes) + thread_id() / p.lanes);
    const u32 lane = thread_id() % p.lanes;
    const auto value_in = [&](u32 slot) {
      return conjugate_if(p.is_conjugated, load_value_once(p.values + slot));
    };
    T sums[most_vectors] = {};
    if (row < a.row_count && a.format == Format::dia) {
      // A column that wraps round below zero is out of range, like one past the end.
      add(p, sums, lane, a.width, [&](u32 rank) {
        return Entry{a.columns[rank] - (a.row_count - 1 - row), value_in(rank * a.row_count + row)};
      });
    } else if (row < a.row_count) {
      add(p, sums, a.pattern_offsets[row] + lane, a.pattern_offsets[row + 1],
          [&](u32 entry) { return Entry{a.pattern_columns[entry], value_in(a.slot(row, entry))}; });
    }
    const Scaling<T> scaling = {rounded<T>(p.alpha), rounded<T>(p.beta)};
#pragma unroll
    for (int v = 0; v < most_vectors; ++v) {
      const T sum = group_sum(sums[v], p.lanes);
      if (u32(v) < p.vectors && row < a.row_count && lane == 0) scaling.write(p.y[v] + row, sum);
    }
  }

 private:
  struct Entry {
    u32 column;
    T value;
  };

  // The matrix comes from far away and x from nearby, so entries are fetched well ahead.
  template <class EntryAt>
  static WL_DEVICE void add(const Params& p, T (&sums)[most_vectors], u32 first, u32 end,
                            EntryAt entry_at) {
    constexpr u32 in_flight = 4;
    const bool has_padding = p.placement.format == Format::dia;
#pragma unroll 1
    for (; first < end; first += in_flight * p.lanes) {
      Entry entries[in_flight];
#pragma unroll
      for (u32 i = 0; i < in_flight; ++i) {
        const u32 at = first + i * p.lanes;
        entries[i] = at < end ? entry_at(at) : Entry{p.column_count, {}};
      }
#pragma unroll
      for (const Entry& entry : entries) {
        if (entry.column >= p.column_count) continue;
        T gathered[most_vectors];
        // The host repeats a vector in the places that are not used.
#pragma unroll
        for (int v = 0; v < most_vectors; ++v) gathered[v] = p.x[v][entry.column];
        const bool is_padding = has_padding && is_zero(entry.value);
#pragma unroll
        for (int v = 0; v < most_vectors; ++v) {
          sums[v] = is_padding ? sums[v] : fma(entry.value, gathered[v], sums[v]);
        }
      }
    }
  }
};

}  // namespace wl::sparse
