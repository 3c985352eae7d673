// What attention's kernels share: the operands, and which keys a query sees. attention/problem.rs
// is the host's side.
//
// The heads that share their keys are taken together: a row is a query of one of them, and rows
// count the heads first.
#pragma once
#include "elementary.h"
#include "reduce.h"

namespace wl {

constexpr int largest_head = 256;
constexpr f32 log2_e = 1.44269504f;

template <class T>
struct Heads {
  T* data;
  i64 batch, head, token, column;

  WL_DEVICE T* at(u32 member, u32 own_head, u32 own_token) const {
    return in_global_memory(data + member * batch + own_head * head + own_token * token);
  }
};

struct Span {
  int begin, end;

  WL_DEVICE bool has(int index) const { return begin <= index && index < end; }
  WL_DEVICE bool is_empty() const { return end <= begin; }
  WL_DEVICE Span within(Span other) const {
    return {larger(begin, other.begin), smaller(end, other.end)};
  }
};

template <class T>
struct Problem {
  Heads<const T> q, k, v;
  // Its columns are the keys. It, the lengths and the pages may be null.
  Heads<const T> mask;
  const u32 *query_lengths, *key_lengths, *pages;
  i64 page_strides[2];
  // `keys` is the room for them, and `window` is huge if there is none.
  i32 batch, kv_heads, queries, keys, head_size, value_size, page_count, window;
  Divisor group, page_size;
  u32 is_causal;
  f32 scale;

  WL_DEVICE int rows() const { return queries * group.value; }
};

// One key head of one member of the batch. Lengths and pages from memory are kept in bounds here.
template <class T>
struct Sequence {
  const Problem<T>& p;
  u32 member, kv_head;
  int queries, keys;

  WL_DEVICE Sequence(const Problem<T>& p, u32 index)
      : p(p),
        member(index / p.kv_heads),
        kv_head(index % p.kv_heads),
        queries(length(p.query_lengths, p.queries)),
        keys(length(p.key_lengths, p.keys)) {}

  WL_DEVICE int rows() const { return queries * p.group.value; }
  // A row's place among those of all the sequences.
  WL_DEVICE i64 number(int row) const {
    return i64(member * p.kv_heads + kv_head) * p.rows() + row;
  }

  template <class U>
  WL_DEVICE U* at_row(const Heads<U>& heads, int row) const {
    const auto [query, head] = p.group.divide(row);
    return heads.at(member, kv_head * p.group.value + head, query);
  }

  template <class U>
  WL_DEVICE U* at_key(const Heads<U>& heads, int key) const {
    if (!p.pages) return heads.at(member, kv_head, key);
    const auto [entry, slot] = p.page_size.divide(key);
    const u32 page = p.pages[member * p.page_strides[0] + entry * p.page_strides[1]];
    return heads.at(smaller<u32>(page, p.page_count - 1), kv_head, slot);
  }

  WL_DEVICE Span keys_of(int row) const {
    const int query = p.group.divide(row).quotient;
    const int end = query >= queries ? 0 : p.is_causal ? query + keys - queries + 1 : keys;
    return {larger(end - p.window, 0), end};
  }

  // The keys that any of some rows sees, and those that all do.
  WL_DEVICE Span keys_of_any(Span some) const {
    some.end = smaller(some.end, rows());
    return some.is_empty() ? Span{} : Span{keys_of(some.begin).begin, keys_of(some.end - 1).end};
  }
  WL_DEVICE Span keys_of_all(Span some) const {
    some.end = smaller(some.end, rows());
    if (some.is_empty() || p.mask.data) return {};
    return {keys_of(some.end - 1).begin, keys_of(some.begin).end};
  }

  // The rows that see any of some keys.
  WL_DEVICE Span rows_of_any(Span some) const {
    some.end = smaller(some.end, keys);
    if (some.is_empty()) return {};
    if (!p.is_causal) return {0, rows()};
    const i64 lead = keys - queries, end = some.end - 1 - lead + p.window;
    const int group = p.group.value;
    return {int(larger<i64>(some.begin - lead, 0)) * group,
            capped(larger<i64>(end, 0), queries) * group};
  }

  WL_DEVICE f32 bias(int row, int key) const {
    return p.mask.data ? widen(at_row(p.mask, row)[key * p.mask.column]) : 0;
  }

 private:
  WL_DEVICE int length(const u32* lengths, u32 room) const {
    return lengths ? smaller(lengths[member], room) : room;
  }
};

template <class T>
struct Forward {
  Problem<T> problem;
  Heads<T> o;
  // It may be null.
  Heads<f32> log_sums;
  // With several splits of the keys, these take each row's results of each split instead.
  f32 *split_outputs, *split_log_sums;
  i32 splits;
  // For the tiled kernel: those of one sequence.
  i32 tiles;

  // One split of some keys, in whole steps.
  WL_DEVICE Span part(Span keys, int split, int step) const {
    const int size =
        ((larger(keys.end - keys.begin, 0) + step - 1) / step + splits - 1) / splits * step;
    return keys.within({keys.begin + split * size, keys.begin + (split + 1) * size});
  }

  WL_DEVICE void write_log_sum(const Sequence<T>& sequence, int row, int split, f32 value) const {
    if (splits > 1) {
      split_log_sums[sequence.number(row) * splits + split] = value;
    } else if (log_sums.data) {
      *sequence.at_row(log_sums, row) = value;
    }
  }

  WL_DEVICE f32* split_output(const Sequence<T>& sequence, int row, int split) const {
    return split_outputs + (sequence.number(row) * splits + split) * problem.value_size;
  }
};

// What the gradients need to know of a row: its log-sum, and the product of o with its gradient.
struct alignas(8) RowTotals {
  f32 log_sum, drift;
};

template <class T>
struct Backward {
  Problem<T> problem;
  Heads<const T> o, d_o;
  Heads<const f32> log_sums;
  Heads<T> dq, dk, dv;
  RowTotals* totals;
  // For the tiled kernel: those of one sequence.
  i64 tiles;
};

}  // namespace wl
