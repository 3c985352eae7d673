// The pattern of a product. A group of lanes collects a row's columns in a hash table in shared
// memory, and defers a row that is too much for it to a launch with wider groups. The last launch
// has a mark for every column in place of a table.
#include "csr.h"

namespace wl::sparse {

template <class Config>
struct ProductPattern {
  static constexpr int threads = block_threads, blocks_per_unit = 4;
  static constexpr u32 slots_per_lane = 16, most_terms_per_lane = 64, budget_unit = 1024;

  struct Params {
    Pattern a, b;
    // If given, only the entries of a that are interpolated along count.
    const u8* links;
    // The rows to do. Without it, they are all.
    const u32* listed;
    // Without `columns`, each row's length goes to `offsets`. They are listed in no order.
    u32 *offsets, *columns, *deferred;
    // The deferred rows. With `marks`, it is the entries so far, and work ends past the `budget`.
    u32* figure;
    u32* marks;
    u32 count, lanes, width, budget;
  };

  static WL_DEVICE void run(const Params& p) {
    struct Memory {
      u32 slots[threads * slots_per_lane], lengths[threads];
    };
    auto& memory = shared<Memory>();
    const u32 groups = threads / p.lanes, group = thread_id() / p.lanes;
    const u32 lane = thread_id() % p.lanes, slots = p.lanes * slots_per_lane;
    // Every lane may add one more, and the table still has a gap.
    const u32 most = p.marks ? absent : slots / 4 * 3;
    u32 *table = memory.slots + group * slots, *length = memory.lengths + group;

    for (u32 first = block_id() * groups; first < p.count; first += block_count() * groups) {
      for (u32 i = 0; i < slots_per_lane; ++i) memory.slots[i * threads + thread_id()] = absent;
      memory.lengths[thread_id()] = 0;
      sync_block();
      const u32 item = first + group;
      const u32 row = item >= p.count ? absent : p.listed ? p.listed[item] : item;
      const bool is_taken = row != absent && takes(p, row, most);
      if (is_taken) {
        for_each_term(p, row, lane, [&](u32 column) {
          if (load_coherent(length) > most) return false;
          const bool is_new =
              p.marks ? atomic_max(p.marks + u64(block_id()) * p.width + column, item + 1) <= item
                      : insert(table, slots, column);
          if (is_new) {
            const u32 rank = take_ticket(length);
            if (p.columns) p.columns[p.offsets[row] + rank] = column;
          }
          return true;
        });
      }
      sync_block();
      if (!p.columns && row != absent && lane == 0) {
        if (p.marks) atomic_add(p.figure, *length / budget_unit);
        if (p.marks || (is_taken && *length <= most)) {
          p.offsets[row] = *length;
        } else {
          p.deferred[take_ticket(p.figure)] = row;
        }
      }
      sync_block();
    }
  }

 private:
  static WL_DEVICE bool takes(const Params& p, u32 row, u32 most) {
    if (p.lanes < threads && p.a.length(row) > most_terms_per_lane * p.lanes) return false;
    if (p.columns) return p.offsets[row + 1] - p.offsets[row] <= most;
    return !p.marks || load_coherent(p.figure) <= p.budget;
  }

  // The lanes share both the row of a and the rows of b. It ends when `body` returns false.
  template <class Body>
  static WL_DEVICE void for_each_term(const Params& p, u32 row, u32 lane, Body body) {
    const u32 inner = smaller(p.lanes / 4, 16u), outer = p.lanes / inner;
    for (u32 left = p.a.begin(row) + lane / inner, end = p.a.end(row); left < end; left += outer) {
      if (p.links && !(p.links[left] & Link::interpolated)) continue;
      const u32 middle = p.a.columns[left], last = p.b.end(middle);
      for (u32 right = p.b.begin(middle) + lane % inner; right < last; right += inner) {
        if (!body(p.b.columns[right])) return;
      }
    }
  }

  static WL_DEVICE bool insert(u32* table, u32 slots, u32 column) {
    for (u32 probe = column * 0x9e3779b1u >> 16;; ++probe) {
      u32* slot = table + (probe & (slots - 1));
      u32 found = load_coherent(slot);
      if (found == absent) found = atomic_cas(slot, absent, column);
      if (found == absent || found == column) return found == absent;
    }
  }
};

}  // namespace wl::sparse
