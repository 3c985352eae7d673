// The patterns of transposes and sums, and sorting rows. device/patterns.rs describes each task.
#include "csr.h"

namespace wl::sparse {

template <class Config>
struct Patterns {
  static constexpr int threads = block_threads, blocks_per_unit = 4;

  enum class Task : u32 { count_columns, place, rows_of, rank, merge, find_extras, unite };

  struct Params {
    Pattern a, b;
    u32 *counts, *offsets, *into;
    u32 run;
    Task task;
  };

  static WL_DEVICE void run(const Params& p) {
    const Pattern &a = p.a, &b = p.b;
    switch (p.task) {
      case Task::count_columns:
        return for_each_index(a.entries, [&](i64 i) { take_ticket(p.counts + a.columns[i]); });
      case Task::place:
        return for_each_index(
            a.entries, [&](i64 i) { p.into[take_ticket(p.counts + a.columns[i])] = u32(i); });
      case Task::rows_of:
        return for_each_index(b.entries, [&](i64 i) { p.into[i] = a.row_of(b.columns[i]); });
      case Task::rank:
        return a.each_entry([&](u32 row, u32 entry) {
          const u32 first = entry - (entry - a.begin(row)) % p.run, key = a.columns[entry];
          const u32 end = first + smaller(p.run, a.end(row) - first);
          u32 place = first;
          for (u32 other = first; other < end; ++other) place += a.columns[other] < key;
          p.into[place] = key;
        });
      case Task::merge:
        return a.each_entry([&](u32 row, u32 entry) {
          const u32 rank = entry - a.begin(row), key = a.columns[entry];
          const u64 sibling = u64(rank / p.run ^ 1) * p.run, length = a.length(row);
          const u32 first = a.begin(row) + u32(smaller(sibling, length));
          const u32 end = a.begin(row) + u32(smaller(sibling + p.run, length));
          const u32 before = first_at_least(a.columns, first, end, key) - first;
          p.into[entry + before - (sibling < rank ? p.run : 0)] = key;
        });
      case Task::find_extras:
        return b.each_entry(
            [&](u32 row, u32 entry) { p.counts[entry] = a.find(row, b.columns[entry]) == absent; });
      default:
        for_each_index(i64(a.rows) + 1, [&](i64 row) {
          p.offsets[row] = a.offsets[row] + p.counts[b.offsets[row]];
        });
        a.each_entry([&](u32 row, u32 entry) {
          p.into[entry + p.counts[b.place(row, a.columns[entry])]] = a.columns[entry];
        });
        b.each_entry([&](u32 row, u32 entry) {
          if (p.counts[entry] == p.counts[entry + 1]) return;
          p.into[a.place(row, b.columns[entry]) + p.counts[entry]] = b.columns[entry];
        });
    }
  }
};

}  // namespace wl::sparse
