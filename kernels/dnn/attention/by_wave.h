// Attention for one row, or one key, by one wave. It takes any type and strides, and touches
// nothing that is masked, so the tiled kernels also use it to redo what came out as NaN.
#pragma once
#include "attention.h"

namespace wl {

// A head, dealt out to a wave's lanes.
struct WaveVector {
  static constexpr int own = largest_head / wave_size;
  f32 at[own];

  template <class T>
  static WL_DEVICE WaveVector read(const T* first, i64 stride, int size) {
    WaveVector vector = {};
    each(size, [&](int i, int column) { vector.at[i] = widen(first[column * stride]); });
    return vector;
  }

  template <class T>
  WL_DEVICE void write(T* first, i64 stride, int size, f32 factor) const {
    each(size, [&](int i, int column) { first[column * stride] = narrow<T>(factor * at[i]); });
  }

  WL_DEVICE f32 dot(const WaveVector& other) const {
    f32 sum = 0;
#pragma unroll
    for (int i = 0; i < own; ++i) sum = fma(at[i], other.at[i], sum);
    return group_sum(sum, wave_size);
  }

  // This times `kept`, plus the other times `weight`.
  WL_DEVICE void blend(f32 kept, const WaveVector& other, f32 weight) {
#pragma unroll
    for (int i = 0; i < own; ++i) at[i] = fma(weight, other.at[i], kept * at[i]);
  }

  template <class Visit>
  static WL_DEVICE void each(int size, Visit visit) {
#pragma unroll
    for (int i = 0; i < own; ++i) {
      if (i * wave_size + lane_id() < size) visit(i, i * wave_size + lane_id());
    }
  }
};

template <class T>
struct ByWave {
  const Sequence<T>& sequence;
  const Problem<T>& p = sequence.p;

  WL_DEVICE WaveVector of_row(const Heads<const T>& heads, int row, int size) const {
    return WaveVector::read(sequence.at_row(heads, row), heads.column, size);
  }
  WL_DEVICE WaveVector of_key(const Heads<const T>& heads, int key, int size) const {
    return WaveVector::read(sequence.at_key(heads, key), heads.column, size);
  }

  WL_DEVICE void attend(const Forward<T>& call, int row, int split, Span keys) const {
    const WaveVector q = of_row(p.q, row, p.head_size);
    const f32 none = negative_infinity<f32>();
    WaveVector sums = {};
    f32 largest = none, total = 0;
    keys = keys.within(sequence.keys_of(row));
#pragma unroll 1
    for (int key = keys.begin; key < keys.end; ++key) {
      const f32 bias = sequence.bias(row, key);
      if (bias == none) continue;
      const WaveVector k = of_key(p.k, key, p.head_size), v = of_key(p.v, key, p.value_size);
      const f32 score = fma(p.scale, q.dot(k), bias), top = larger(largest, score);
      const f32 base = top == none ? 0 : top;
      const f32 kept = exponential(largest - base), weight = exponential(score - base);
      sums.blend(kept, v, weight);
      total = fma(total, kept, weight), largest = top;
    }
    const f32 factor = total == 0 ? 0 : 1 / total;
    if (call.splits > 1) {
      sums.write(call.split_output(sequence, row, split), 1, p.value_size, factor);
    } else {
      sums.write(sequence.at_row(call.o, row), call.o.column, p.value_size, factor);
    }
    if (lane_id() == 0) call.write_log_sum(sequence, row, split, largest + logarithm(total));
  }

  WL_DEVICE void total_row(const Backward<T>& call, int row) const {
    const f32 drift = of_row(call.o, row, p.value_size).dot(of_row(call.d_o, row, p.value_size));
    if (lane_id() == 0)
      call.totals[sequence.number(row)] = {*sequence.at_row(call.log_sums, row), drift};
  }

  WL_DEVICE void query_gradient(const Backward<T>& call, int row) const {
    const WaveVector q = of_row(p.q, row, p.head_size), d_o = of_row(call.d_o, row, p.value_size);
    const Span keys = sequence.keys_of(row);
    WaveVector dq = {};
#pragma unroll 1
    for (int key = keys.begin; key < keys.end; ++key) {
      const WaveVector k = of_key(p.k, key, p.head_size), v = of_key(p.v, key, p.value_size);
      meet(call, row, key, q.dot(k), d_o.dot(v), [&](f32, f32 slope) { dq.blend(1, k, slope); });
    }
    dq.write(sequence.at_row(call.dq, row), call.dq.column, p.head_size, p.scale);
  }

  WL_DEVICE void key_gradients(const Backward<T>& call, int key) const {
    const WaveVector k = of_key(p.k, key, p.head_size), v = of_key(p.v, key, p.value_size);
    const Span rows = sequence.rows_of_any({key, key + 1});
    WaveVector dk = {}, dv = {};
#pragma unroll 1
    for (int row = rows.begin; row < rows.end; ++row) {
      const WaveVector q = of_row(p.q, row, p.head_size), d_o = of_row(call.d_o, row, p.value_size);
      meet(call, row, key, q.dot(k), d_o.dot(v),
           [&](f32 weight, f32 slope) { dk.blend(1, q, slope), dv.blend(1, d_o, weight); });
    }
    dk.write(sequence.at_key(call.dk, key), call.dk.column, p.head_size, p.scale);
    dv.write(sequence.at_key(call.dv, key), call.dv.column, p.value_size, 1);
  }

  // Passes on a key's weight in a row and its score's gradient, unless the mask hides it.
  template <class Visit>
  WL_DEVICE void meet(const Backward<T>& call, int row, int key, f32 product, f32 weight_gradient,
                      Visit visit) const {
    const RowTotals totals = call.totals[sequence.number(row)];
    const f32 bias = sequence.bias(row, key);
    if (bias == negative_infinity<f32>()) return;
    const f32 weight = exponential(fma(p.scale, product, bias) - totals.log_sum);
    visit(weight, weight * (weight_gradient - totals.drift));
  }
};

// Visits, with all the wave, each of its rows whose bit some lane has set.
template <class Visit>
WL_DEVICE void each_marked_row(u32 marks, Visit visit) {
  if (ballot(marks != 0) == 0) return;
#pragma unroll 1
  for (int row = 0; row < 32; ++row) {
    if (ballot(marks >> row & 1) != 0) visit(row);
  }
}

}  // namespace wl
