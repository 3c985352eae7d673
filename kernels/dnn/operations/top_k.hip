// The first k elements of each row. The operands are x, the values, the indices and scratch memory.
//
// A team finds the k-th element by counting, two bits at a time. It then collects those up to it,
// in any order, and sorts them.
#include "rows.h"

namespace wl {

template <class T, class S = Computed<T>>
struct TopK : RowFunction<4> {
  // `slots` is k, rounded up to a power of two.
  i64 length, k, slots;
  i64 x_stride, value_stride, index_stride;
  enum class Order : u32 { descending, ascending } order;
  IndexType index_type;

  // The lower comes first.
  struct Entry {
    u64 key, index;

    WL_DEVICE bool precedes(Entry other) const {
      return key < other.key || (key == other.key && index < other.index);
    }
  };

  WL_DEVICE void operator()(const Row<4>& row) const {
    const Teams& teams = row.teams();
    u32* const counter = row.first<u32>(3);
    Entry* const entries = row.first<Entry>(3) + 1;
    if (row.is_leader()) *counter = 0;

    Entry last = {search(row, key_bits, [](Entry entry) { return entry.key; }), ~0ull};
    i64 excess = 0;
    each(row, [&](Entry entry) { excess += entry.key <= last.key; });
    const bool has_ties = teams.sum(excess) > k;
    if (Teams{teams.size_bits + teams.count_bits, 0, 0}.sum(u32(has_ties)) > 0) {
      int bits = 0;
      while (length >> bits != 0) bits += 2;
      last.index = search(row, bits, [&](Entry entry) {
        return entry.key < last.key ? 0 : entry.key == last.key ? entry.index : ~0ull;
      });
    }

    sync_block();
    each(row, [&](Entry entry) {
      if (last.precedes(entry)) return;
      // There are just k, unless x changes meanwhile.
      const u32 slot = take_ticket(counter);
      if (slot < k) entries[slot] = entry;
    });
    const auto each_slot = [&](i64 first, i64 end, auto visit) {
      for (i64 i = first + teams.member(); i < end && row.exists; i += teams.size()) visit(i);
      sync_block();
    };
    each_slot(k, slots, [&](i64 i) { entries[i] = {~0ull, ~0ull}; });
    // Batcher's bitonic sort.
    for (i64 span = 2; span <= slots; span *= 2) {
      for (i64 gap = span / 2; gap > 0; gap /= 2) {
        each_slot(0, slots / 2, [&](i64 pair) {
          const i64 low = 2 * pair - (pair & (gap - 1));
          const Entry a = entries[low], b = entries[low + gap];
          if (b.precedes(a) == ((low & span) == 0)) entries[low] = b, entries[low + gap] = a;
        });
      }
    }
    each_slot(0, k, [&](i64 i) {
      const i64 index = smaller<u64>(entries[i].index, length - 1);
      *at_byte(row.first<T>(1), i * value_stride) = *at_byte(row.first<T>(0), index * x_stride);
      write_index(row.first(2) + i * index_stride, index_type, index);
    });
  }

  static constexpr int key_bits = 8 * sizeof(S);

  WL_DEVICE u64 key_of(S x) const {
    constexpr u64 top = 1ull << (key_bits - 1), all = top - 1 + top;
    u64 rising;
    if constexpr (is_integer<T>) {
      rising = u64(x) ^ top;
    } else {
      using Words = Pack<u32, sizeof(S) / 4>;
      const Words words = bit_cast<Words>(x == 0 ? 0 : x);
      const u64 bits =
          sizeof(S) == 4 ? words.at[0] : u64(words.at[sizeof(S) / 4 - 1]) << 32 | words.at[0];
      rising = x != x ? all : x < 0 ? bits ^ all : bits | top;
    }
    return order == Order::ascending ? rising : rising ^ all;
  }

  template <class Visit>
  WL_DEVICE void each(const Row<4>& row, Visit visit) const {
    row.each([&](const Strip<4>& strip) {
      const auto x = strip.read<T>(0);
      strip.each([&](int i) { visit(Entry{key_of(widen(x[i])), u64(strip.number(i))}); });
    });
  }

  // The k-th lowest of a number that each entry has, which must fit these bits.
  template <class Number>
  WL_DEVICE u64 search(const Row<4>& row, int bits, Number number) const {
    u64 found = 0;
#pragma unroll 1
    for (int shift = bits - 2; shift >= 0; shift -= 2) {
      i64 below[3] = {};
      each(row, [&](Entry entry) {
#pragma unroll
        for (int i = 0; i < 3; ++i) below[i] += number(entry) < found + (u64(i + 1) << shift);
      });
      row.teams().reduce_each(below, [](i64 a, i64 b) { return a + b; });
      found += u64((below[0] < k) + (below[1] < k) + (below[2] < k)) << shift;
    }
    return found;
  }
};

}  // namespace wl
