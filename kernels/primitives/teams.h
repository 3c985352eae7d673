// Splits a block into teams, which take one task each. engine/teams.rs is the host's side.
#pragma once
#include "reduce.h"

namespace wl {

struct Teams {
  // The most threads in a block whose teams are interleaved.
  static constexpr int usual_threads = 256;

  // The logarithms of a team's members, and of a block's teams.
  u32 size_bits, count_bits;
  // Whether neighbouring threads are in neighbouring teams, and not in one.
  u32 is_interleaved;

  WL_DEVICE int size() const { return 1 << size_bits; }
  WL_DEVICE int count() const { return 1 << count_bits; }
  WL_DEVICE int team() const {
    return is_interleaved ? thread_id() & (count() - 1) : thread_id() >> size_bits;
  }
  WL_DEVICE int member() const {
    return is_interleaved ? thread_id() >> count_bits : thread_id() & (size() - 1);
  }

  // A team that has no task still comes, with `exists` false, since `reduce` needs the whole block.
  template <class Work>
  WL_DEVICE void share(i64 tasks, Work work) const {
#pragma unroll 1
    for (i64 first = i64(block_id()) << count_bits; first < tasks;
         first += i64(block_count()) << count_bits) {
      work(smaller(first + team(), tasks - 1), first + team() < tasks);
    }
  }

  // Gives every member the merger of its team's values, always in one order.
  template <class T, class Merge>
  WL_DEVICE T reduce(T value, Merge merge) const {
    if (size_bits == 0) return value;
    const int step = is_interleaved ? count() : 1, span = step << size_bits;
    value = across_lanes(value, merge, step, smaller(span, wave_size));
    if (span <= wave_size) return value;

    struct Slots {
      T of[usual_threads];
    };
    auto& slots = shared<Slots>().of;
    const int teams_in_wave = smaller(step, wave_size), waves = span / larger(step, wave_size);
    sync_block();
    if (lane_id() < teams_in_wave) slots[wave_id() * teams_in_wave + lane_id()] = value;
    sync_block();
    if (!is_interleaved) {
      return across_lanes(slots[team() * waves + (lane_id() & (waves - 1))], merge, 1, waves);
    }
    value = slots[team()];
#pragma unroll 1
    for (int wave = 1; wave < waves; ++wave) value = merge(value, slots[team() + wave * step]);
    return value;
  }

  // As `reduce` for several values at once, which share its barriers.
  template <class T, int N, class Merge>
  WL_DEVICE void reduce_each(T (&values)[N], Merge merge) const {
    struct All {
      T of[N];
    } all;
#pragma unroll
    for (int i = 0; i < N; ++i) all.of[i] = values[i];
    all = reduce(all, [&](All a, const All& b) {
#pragma unroll
      for (int i = 0; i < N; ++i) a.of[i] = merge(a.of[i], b.of[i]);
      return a;
    });
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = all.of[i];
  }

  template <class T>
  WL_DEVICE T sum(T value) const {
    return reduce(value, [](T a, T b) { return a + b; });
  }

 private:
  template <class T, class Merge>
  static WL_DEVICE T across_lanes(T value, Merge merge, int distance, int end) {
#pragma unroll 1
    for (; distance < end; distance *= 2)
      value = merge(value, shuffle(value, lane_id() ^ distance));
    return value;
  }
};

}  // namespace wl
