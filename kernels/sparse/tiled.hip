// The product for CSR, COO and MCSR, at any row lengths. The host cuts the matrix into tiles of
// nearly equal work. No sum depends on the order in which blocks run.
#include "product.h"

namespace wl::sparse {

template <class Config>
struct Tiled {
  using T = typename Config::Element;
  using Params = Product<T>;
  static constexpr int threads = block_threads, blocks_per_unit = sizeof(T) > 8 ? 4 : 8;
  static constexpr int capacity = Config::capacity, per_thread = capacity / threads;

  static WL_DEVICE void run(const Params& a) {
    if (a.long_rows) return add_pieces(a);
    const auto tile = bit_cast<RowTile>(load<4>(&a.tiles[block_id()].first_row));

    // All of a thread's loads are in flight before the first is needed.
    const u32 own_first = tile.first_entry + thread_id();
    const int own_entries = int(tile.entries - thread_id());
    const bool is_near = a.near_columns && tile.first_column != RowTile::far;
    u32 columns[per_thread];
    T terms[per_thread], gathered[per_thread];
    const T* own_values = a.values + own_first;
#pragma unroll
    for (int i = 0; i < per_thread; ++i) {
      terms[i] = i * threads < own_entries ? a.value(own_values + i * threads) : T{};
    }
    const bool has_start = !Config::lists_rows && thread_id() < tile.rows;
    const u32 own_start = has_start ? load_once(a.offsets + tile.first_row + thread_id()) : 0;
    if (is_near) {
      load_columns(columns, a.near_columns + own_first, own_entries);
    } else {
      load_columns(columns, a.columns + own_first, own_entries);
    }
    const T* x = a.x + (is_near ? tile.first_column : 0);
#pragma unroll
    for (int i = 0; i < per_thread; ++i) {
      gathered[i] = i * threads < own_entries ? x[columns[i]] : T{};
    }
    auto& memory = shared<Memory>();
    if constexpr (Config::lists_rows) {
      if (tile.rows > 0) find_starts(a.rows + tile.first_entry, tile, memory);
    } else {
      if (has_start) memory.starts[thread_id()] = u16(own_start - tile.first_entry);
      load_later_starts(a.offsets + tile.first_row, tile, memory);
    }
#pragma unroll
    for (int i = 0; i < per_thread; ++i) terms[i] = terms[i] * gathered[i];

    if (tile.rows == 0) {
      T sum = {};
#pragma unroll
      for (T term : terms) sum += term;
      sum = block_sum<threads>(sum);
      if (thread_id() == 0) a.partials[tile.first_row] = sum;
      return;
    }
#pragma unroll
    for (int i = 0; i < per_thread; ++i) memory.terms[thread_id() + i * threads] = terms[i];
    sync_block();
    sum_rows(a, tile, memory);
  }

 private:
  struct Memory {
    T terms[capacity];
    u16 starts[capacity + 1];
  };

  // A lane adds at most this many terms on its own.
  static constexpr int longest_run = 32;

  template <class Column>
  static WL_DEVICE void load_columns(u32 (&columns)[per_thread], const Column* own, int entries) {
#pragma unroll
    for (int i = 0; i < per_thread; ++i) {
      columns[i] = i * threads < entries ? load_once(own + i * threads) : 0;
    }
  }

  static WL_DEVICE void load_later_starts(const u32* offsets, const RowTile& tile, Memory& memory) {
#pragma unroll 1
    for (u32 row = thread_id() + threads; row < tile.rows; row += threads) {
      memory.starts[row] = u16(load_once(offsets + row) - tile.first_entry);
    }
    if (thread_id() == 0) memory.starts[tile.rows] = tile.entries;
  }

  // An entry starts its row, and the empty rows before it, if the last entry had another.
  static WL_DEVICE void find_starts(const u32* rows, const RowTile& tile, Memory& memory) {
    for (u32 entry = thread_id(); entry <= tile.entries; entry += threads) {
      const u32 last = entry < tile.entries ? rows[entry] - tile.first_row : tile.rows;
      for (u32 row = entry > 0 ? rows[entry - 1] - tile.first_row + 1 : 0; row <= last; ++row) {
        memory.starts[row] = u16(entry);
      }
    }
  }

  static WL_DEVICE T sum_terms(const Memory& memory, int first, int end, int step) {
    T sum = {};
#pragma unroll 1
    for (int entry = first; entry < end; entry += step) sum += memory.terms[entry];
    return sum;
  }

  // Each row gets a group of lanes, as wide as the threads allow and the mean length deserves.
  static WL_DEVICE void sum_rows(const Params& a, const RowTile& tile, const Memory& memory) {
    int shift = 0;
    while ((2 << shift) <= wave_size && (tile.rows << shift) * 2 <= threads &&
           (tile.rows << shift) * 8 <= tile.entries) {
      ++shift;
    }
    const int lanes = 1 << shift, lane = thread_id() % lanes;
    const u32 wave_first = (wave_id() * wave_size) >> shift;
    for (u32 base = 0; base + wave_first < tile.rows; base += threads >> shift) {
      const u32 row = base + (thread_id() >> shift);
      const bool is_inside = row < tile.rows;
      const int start = is_inside ? memory.starts[row] : 0;
      const int end = is_inside ? memory.starts[row + 1] : 0;
      const bool is_long = end - start > longest_run * lanes;
      T sum = group_sum(is_long ? T{} : sum_terms(memory, start + lane, end, lanes), lanes);

      // The whole wave helps with each row that is far longer than its neighbours.
      for (u64 owners = ballot(is_long && lane == 0); owners != 0; owners &= owners - 1) {
        const int owner = lowest_set_bit(owners);
        const int first = shuffle(start, owner) + lane_id();
        const T whole =
            group_sum(sum_terms(memory, first, shuffle(end, owner), wave_size), wave_size);
        if (lane_id() == owner) sum = whole;
      }
      if (is_inside && lane == 0) finish_row(a, tile.first_row + row, sum);
    }
  }

  // One wave to each long row.
  static WL_DEVICE void add_pieces(const Params& a) {
    const i64 index = grid_thread(threads) / wave_size;
    if (index >= a.long_row_count) return;
    const LongRow row = a.long_rows[index];
    T sum = {};
    for (u32 i = lane_id(); i < row.partials; i += wave_size) {
      sum += a.partials[row.first_partial + i];
    }
    sum = group_sum(sum, wave_size);
    if (lane_id() == 0) finish_row(a, row.row, sum);
  }

  static WL_DEVICE void finish_row(const Params& a, u32 row, T sum) {
    a.write(row, a.diagonal ? fma(a.value(a.diagonal + row), a.x[row], sum) : sum);
  }
};

}  // namespace wl::sparse
