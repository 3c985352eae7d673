// Sums across lanes, waves and blocks, always in the same order.
#pragma once
#include "prelude.h"

namespace wl {

// A sum whose error does not grow with its length: Kahan's, which here keeps infinities.
template <class T>
class LongSum {
 public:
  WL_DEVICE void operator+=(T term) {
    const T corrected = term - excess, next = sum + corrected, lost = (next - sum) - corrected;
    excess = from_parts<T>(finite_or_zero(real_part(lost)), finite_or_zero(imaginary_part(lost)));
    sum = next;
  }
  WL_DEVICE T value() const { return sum; }

 private:
  static WL_DEVICE RealOf<T> finite_or_zero(RealOf<T> x) { return is_finite(x) ? x : 0; }

  T sum = {}, excess = {};
};

template <>
class LongSum<i32> {
 public:
  WL_DEVICE void operator+=(i32 term) { sum = fma(term, 1, sum); }
  WL_DEVICE i32 value() const { return sum; }

 private:
  i32 sum = 0;
};

// The value that another lane holds. All lanes of the wave must call this together.
template <class T>
WL_DEVICE T shuffle(T value, int lane) {
  struct Words {
    alignas(T) u32 at[sizeof(T) / 4];
  };
  Words parts = bit_cast<Words>(value);
#pragma unroll
  for (u32 i = 0; i < sizeof(T) / 4; ++i) parts.at[i] = shuffle_bits(parts.at[i], lane);
  return bit_cast<T>(parts);
}

// Gives every lane the sum over its aligned group of `lanes`, a power of two.
template <class T>
WL_DEVICE T group_sum(T value, int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = plus(value, shuffle(value, lane_id() ^ distance));
  }
  return value;
}

// Gives every thread the merger of all the block's values.
template <int Threads, class T, class Merge>
WL_DEVICE T block_reduce(T value, Merge merge) {
  struct Waves {
    T of[Threads / wave_size];
  };
  auto& waves = shared<Waves>().of;
  for (int distance = wave_size / 2; distance > 0; distance /= 2) {
    value = merge(value, shuffle(value, lane_id() ^ distance));
  }
  sync_block();
  if (lane_id() == 0) waves[wave_id()] = value;
  sync_block();
  value = waves[0];
#pragma unroll
  for (int wave = 1; wave < Threads / wave_size; ++wave) value = merge(value, waves[wave]);
  return value;
}

template <int Threads, class T>
WL_DEVICE T block_sum(T value) {
  return block_reduce<Threads>(value, [](T a, T b) { return a + b; });
}

// Memory for summing over a grid in one launch. `arrivals` is zero before and after.
template <class T>
struct GridSum {
  u32* arrivals;
  T* partials;

  // Returns true in one thread of the last block to arrive, whose `values` are then the totals.
  template <int Threads, int N>
  WL_DEVICE bool add(T (&values)[N]) const {
    struct Arrival {
      bool is_last;
    };
    auto& arrival = shared<Arrival>();
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const T sum = block_sum<Threads>(values[i]);
      if (thread_id() == 0) partials[block_id() * N + i] = sum;
    }
    if (thread_id() == 0) {
      fence_device();
      arrival.is_last = take_ticket(arrivals) == block_count() - 1;
    }
    sync_block();
    if (!arrival.is_last) return false;

    fence_device();
    const volatile T* others = partials;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      T sum = 0;
      for (u32 block = thread_id(); block < block_count(); block += Threads) {
        sum += others[block * N + i];
      }
      values[i] = block_sum<Threads>(sum);
    }
    if (thread_id() == 0) *arrivals = 0;
    return thread_id() == 0;
  }
};

}  // namespace wl
