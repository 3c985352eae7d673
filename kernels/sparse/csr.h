// A pattern in compressed rows, for the kernels that set matrices and preconditioners up.
#pragma once
#include "placement.h"

namespace wl::sparse {

constexpr u32 absent = ~0u;

// The first position from `first` on whose number is at least `wanted`, or else `end`.
WL_DEVICE u32 first_at_least(const u32* rising, u32 first, u32 end, u32 wanted) {
  while (first < end) {
    const u32 middle = first + (end - first) / 2;
    if (rising[middle] < wanted) {
      first = middle + 1;
    } else {
      end = middle;
    }
  }
  return first;
}

struct Pattern {
  const u32 *offsets, *columns;
  u32 rows, entries;

  WL_DEVICE u32 begin(u32 row) const { return offsets[row]; }
  WL_DEVICE u32 end(u32 row) const { return offsets[row + 1]; }
  WL_DEVICE u32 length(u32 row) const { return end(row) - begin(row); }
  WL_DEVICE u32 row_of(u32 entry) const { return last_at_most(offsets, 0, rows, entry); }

  // Where the column is in the row, or would be.
  WL_DEVICE u32 place(u32 row, u32 column) const {
    return first_at_least(columns, begin(row), end(row), column);
  }

  WL_DEVICE u32 find(u32 row, u32 column) const {
    if (length(row) == 0) return absent;
    const u32 entry = last_at_most(columns, begin(row), end(row), column);
    return columns[entry] == column ? entry : absent;
  }

  template <class Body>
  WL_DEVICE void each_row(Body body) const {
    for_each_index(rows, [&](i64 row) { body(u32(row)); });
  }

  // `body` gets the row and the number of each entry.
  template <class Body>
  WL_DEVICE void each_entry(Body body) const {
    for_each_index(entries, [&](i64 entry) { body(row_of(u32(entry)), u32(entry)); });
  }
};

template <class T>
struct Csr {
  Pattern pattern;
  const T* values;

  WL_DEVICE T at(u32 row, u32 column) const {
    const u32 entry = pattern.find(row, column);
    return entry == absent ? T{} : values[entry];
  }
};

// Adds up a count of every thread of the grid. All of a block's threads must call this together.
WL_DEVICE void add_to(u32* total, u32 own) {
  own = block_sum<block_threads>(own);
  if (thread_id() == 0 && own != 0) atomic_add(total, own);
}

// Keeps the complement of the least index, so that zero stands for none.
WL_DEVICE void note_first(u32* figure, u32 index) { atomic_max(figure, ~index); }

// One-to-one on the numbers below 2^31.
WL_DEVICE u32 scrambled(u32 bits) {
  for (int turn = 0; turn < 2; ++turn) bits = (bits ^ bits >> 15) * 0x85ebca6bu & 0x7fffffffu;
  return bits ^ bits >> 15;
}

// What multigrid knows of an entry, as bits of a byte.
enum Link : u8 { coupled = 1, strong = 2, interpolated = 4 };

}  // namespace wl::sparse
