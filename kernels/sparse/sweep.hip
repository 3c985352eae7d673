// Substitution in one launch. The rows are sorted by level, and each block takes the next run of
// them by a ticket, so it waits only on blocks that started before it. A row waits for the values
// that it needs, and for no level.
#include "values.h"

namespace wl::sparse {

WL_DEVICE u32 bits_of(f32 value) { return bit_cast<u32>(value); }
WL_DEVICE u64 bits_of(f64 value) { return bit_cast<u64>(value); }

// A value that is its own flag, and so needs no fence. Each part is kept as its complement, which
// is zero only for one NaN, and that is passed on as another.
template <class T>
struct Awaited {
  using Word = decltype(bits_of(RealOf<T>{}));
  static constexpr int last = is_complex<T>;

  Word words[last + 1];

  WL_DEVICE void publish(T value) {
    store_coherent(words, larger<Word>(~bits_of(real_part(value)), 1));
    if (last) store_coherent(words + last, larger<Word>(~bits_of(imaginary_part(value)), 1));
  }

  WL_DEVICE Awaited polled() const {
    Awaited copy;
#pragma unroll
    for (int i = 0; i <= last; ++i) copy.words[i] = load_coherent(words + i);
    return copy;
  }

  WL_DEVICE bool has_come() const { return words[0] != 0 && words[last] != 0; }

  WL_DEVICE T value() const {
    return from_parts<T>(bit_cast<RealOf<T>>(~words[0]), bit_cast<RealOf<T>>(~words[last]));
  }
};

template <class Config>
struct Sweep {
  using T = typename Config::Element;
  static constexpr int threads = block_threads, blocks_per_unit = is_complex<T> ? 2 : 3;
  // The entries that a lane holds while it waits, and the lanes that every GPU's waves have.
  static constexpr u32 in_flight = 4, widest_group = 32;

  // Rows and columns are numbered in the order of the sweep, and `order` has their places in x and
  // y. x may be y. `solved` starts as zeros, and ends in the ticket counter.
  struct Params {
    const u32 *run_starts, *order, *offsets, *columns;
    const T *values, *inverse_diagonal, *x;
    T* y;
    Awaited<T>* solved;
    u32 rows, runs;
  };

  static WL_DEVICE void run(const Params& p) {
    auto& memory = shared<Memory>();
    for (;;) {
      if (thread_id() == 0) memory.run = take_ticket(reinterpret_cast<u32*>(p.solved + p.rows));
      memory.solved[thread_id()] = {};
      sync_block();
      if (memory.run >= p.runs) return;
      solve(p, p.run_starts[memory.run], p.run_starts[memory.run + 1], memory);
      sync_block();
    }
  }

 private:
  struct Memory {
    // The block's own rows, which come far sooner from here.
    Awaited<T> solved[threads];
    u32 run;
  };

  struct Batch {
    u32 columns[in_flight];
    T values[in_flight];
    Awaited<T> factors[in_flight];

    WL_DEVICE void load(const Params& p, u32 first, u32 end, u32 lanes) {
#pragma unroll
      for (u32 i = 0; i < in_flight; ++i) {
        const u32 entry = first + i * lanes;
        columns[i] = entry < end ? load_once(p.columns + entry) : 0;
        values[i] = entry < end ? load_value_once(p.values + entry) : T{};
        // The complement of zero.
        for (auto& word : factors[i].words) word = entry < end ? 0 : ~typename Awaited<T>::Word{};
      }
    }

    WL_DEVICE bool poll(const Params& p, const Memory& memory, u32 first_row) {
#pragma unroll
      for (u32 i = 0; i < in_flight; ++i) {
        if (factors[i].has_come()) continue;
        const u32 row = columns[i];
        factors[i] =
            (row < first_row ? p.solved + row : memory.solved + (row - first_row))->polled();
      }
      bool is_whole = true;
#pragma unroll
      for (u32 i = 0; i < in_flight; ++i) is_whole &= factors[i].has_come();
      return is_whole;
    }

    WL_DEVICE T sum() const {
      T sum = {};
#pragma unroll
      for (u32 i = 0; i < in_flight; ++i) sum = fma(values[i], factors[i].value(), sum);
      return sum;
    }
  };

  // No lane ever waits on its own, since the row that it needs may be another's in the same wave.
  static WL_DEVICE void solve(const Params& p, u32 first_row, u32 end_row, Memory& memory) {
    u32 lanes = 1;
    while (lanes < widest_group && 2 * lanes * (end_row - first_row) <= threads) lanes *= 2;
    const u32 lane = thread_id() % lanes, row = first_row + thread_id() / lanes;
    const u64 group = ((1ull << lanes) - 1) << (lane_id() - lane);
    bool is_open = row < end_row, is_summed = !is_open;

    const u32 first = is_open ? p.offsets[row] : 0, end = is_open ? p.offsets[row + 1] : 0;
    const u32 place = is_open ? p.order[row] : 0;
    // The last batch is a full one, so the rows that are solved last are all awaited at once.
    u32 loaded = first == end ? end : first + (end - first - 1) % (in_flight * lanes) + 1;
    Batch batch;
    batch.load(p, first + lane, loaded, lanes);
    const T x = is_open ? p.x[place] : T{}, inverse = is_open ? p.inverse_diagonal[row] : T{};

    LongSum<T> total;
    for (u64 waiting = 1; waiting != 0;) {
      if (!is_summed && batch.poll(p, memory, first_row)) {
        total += batch.sum();
        is_summed = loaded == end;
        if (!is_summed) {
          batch.load(p, loaded + lane, end, lanes);
          loaded += in_flight * lanes;
        }
      }
      waiting = ballot(!is_summed);
      const bool closes = is_open && (waiting & group) == 0;
      if (ballot(closes) == 0) continue;
      const T y = (x - group_sum(total.value(), lanes)) * inverse;
      if (closes && lane == 0) {
        memory.solved[row - first_row].publish(y);
        p.solved[row].publish(y);
        p.y[place] = y;
      }
      is_open &= !closes;
    }
  }
};

}  // namespace wl::sparse
