// The CSR product for any row lengths. The host cuts the matrix into tiles of nearly equal work:
// runs of whole rows, or pieces of one long row. No sum depends on the order in which blocks run.
#include "epilogue.h"
#include "reduce.h"

namespace wl {

// y = alpha A x + beta y.
template <class T>
struct CsrProduct {
  const u32* offsets;
  const u32* columns;
  const T* values;
  const T* x;
  T* y;
  Scaling<T> scaling;
};

struct RowTile {
  // A piece of a long row has no `rows`, and `first_row` is where its partial sum goes.
  u32 first_row, rows;
  u32 first_entry, entries;
};

struct LongRow {
  u32 row, first_partial, partials;
};

template <class T>
struct BalancedParams {
  CsrProduct<T> product;
  const RowTile* tiles;
  const LongRow* long_rows;
  T* partials;
};

template <class Config>
struct CsrBalanced {
  using T = typename Config::Element;
  using Params = BalancedParams<T>;
  static constexpr int threads = Config::threads, blocks_per_unit = 8;
  static constexpr int capacity = Config::capacity, per_thread = capacity / threads;

  static WL_DEVICE void run(const Params& p) {
    const CsrProduct<T>& a = p.product;
    const auto words = load<4>(&p.tiles[block_id()].first_row);
    const RowTile tile = {words.at[0], words.at[1], words.at[2], words.at[3]};

    // All of a thread's loads are in flight before the first is needed.
    const u32* own_columns = a.columns + (tile.first_entry + thread_id());
    const T* own_values = a.values + (tile.first_entry + thread_id());
    const u32* offsets = a.offsets + tile.first_row;
    const int own_entries = int(tile.entries - thread_id());
    u32 columns[per_thread];
    T terms[per_thread], gathered[per_thread];
#pragma unroll
    for (int i = 0; i < per_thread; ++i) {
      columns[i] = i * threads < own_entries ? load_once(own_columns + i * threads) : 0;
      terms[i] = i * threads < own_entries ? load_once(own_values + i * threads) : 0;
    }
    const u32 own_start = thread_id() < tile.rows ? load_once(offsets + thread_id()) : 0;
#pragma unroll
    for (int i = 0; i < per_thread; ++i) {
      gathered[i] = i * threads < own_entries ? a.x[columns[i]] : 0;
    }
    auto& memory = shared<Memory>();
    if (thread_id() < tile.rows) memory.starts[thread_id()] = u16(own_start - tile.first_entry);
#pragma unroll 1
    for (u32 row = thread_id() + threads; row < tile.rows; row += threads) {
      memory.starts[row] = u16(load_once(offsets + row) - tile.first_entry);
    }
    if (thread_id() == 0) memory.starts[tile.rows] = u16(tile.entries);
#pragma unroll
    for (int i = 0; i < per_thread; ++i) terms[i] *= gathered[i];

    if (tile.rows == 0) {
      T sum = 0;
#pragma unroll
      for (T term : terms) sum += term;
      sum = block_sum<threads>(sum);
      if (thread_id() == 0) p.partials[tile.first_row] = sum;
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

  static WL_DEVICE T sum_terms(const Memory& memory, int first, int end, int step) {
    T sum = 0;
#pragma unroll 1
    for (int entry = first; entry < end; entry += step) sum += memory.terms[entry];
    return sum;
  }

  // Each row gets a group of lanes, as wide as the threads allow and the mean length deserves.
  static WL_DEVICE void sum_rows(const CsrProduct<T>& a, const RowTile& tile,
                                 const Memory& memory) {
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
      T sum = group_sum(is_long ? 0 : sum_terms(memory, start + lane, end, lanes), lanes);

      // The whole wave helps with each row that is far longer than its neighbours.
      for (u64 owners = ballot(is_long && lane == 0); owners != 0; owners &= owners - 1) {
        const int owner = lowest_set_bit(owners);
        const int first = shuffle(start, owner) + lane_id();
        const T whole =
            group_sum(sum_terms(memory, first, shuffle(end, owner), wave_size), wave_size);
        if (lane_id() == owner) sum = whole;
      }
      if (is_inside && lane == 0) a.scaling.write(a.y + tile.first_row + row, sum);
    }
  }
};

// Adds up the pieces of each long row, one row to a block.
template <class Config>
struct CsrLongRows {
  using T = typename Config::Element;
  using Params = BalancedParams<T>;
  static constexpr int threads = 64, blocks_per_unit = 8;

  static WL_DEVICE void run(const Params& p) {
    const LongRow row = p.long_rows[block_id()];
    T sum = 0;
    for (u32 i = thread_id(); i < row.partials; i += threads)
      sum += p.partials[row.first_partial + i];
    sum = block_sum<threads>(sum);
    if (thread_id() == 0) p.product.scaling.write(p.product.y + row.row, sum);
  }
};

}  // namespace wl
