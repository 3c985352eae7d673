// MFMA, WMMA and mma.sync in the simulator. The places of the elements in lanes and registers are
// those of AMD's ISA guides for CDNA 2 and 3 and RDNA 3 and 4, and of NVIDIA's PTX ISA.
#pragma once

namespace wl::matrix {

struct Place {
  int line, depth;
};

// Of a lane's ith element of A or B, which has `count` of them.
template <Unit U, class T>
__attribute__((always_inline)) inline Place operand_place(int lane, int i, int count, bool is_a) {
  if (is_mfma(U)) return {lane % 16, lane / 16 * count + i};
  if (U == Unit::rdna_3) return {lane % 16, i};
  if (U == Unit::rdna_4) return {lane % 16, i / 4 * 8 + lane / 16 * 4 + i % 4};
  const int packed = sizeof(T) < 4 ? 4 / sizeof(T) : 1, reg = i / packed;
  const int depth = lane % 4 * packed + i % packed + (is_a ? reg / 2 : reg) * 4 * packed;
  return {lane / 4 + (is_a ? reg % 2 * 8 : 0), depth};
}

// The row and the column of a lane's ith sum.
template <Unit U, class T>
__attribute__((always_inline)) inline Place sum_place(int lane, int i) {
  if (is_mfma(U)) return {sizeof(T) == 8 ? lane / 16 + 4 * i : 4 * (lane / 16) + i, lane % 16};
  if (U == Unit::rdna_3) return {2 * i + lane / 16, lane % 16};
  if (U == Unit::rdna_4) return {8 * (lane / 16) + i, lane % 16};
  return {lane / 4 + 8 * (i / 2), 2 * (lane % 4) + i % 2};
}

// A wave's instructions are queued, and run at its next barrier: passing from lane to lane
// for each would take most of a test's time. Sums that are read before that barrier are stale.
template <Unit U, class T, int OfA, int OfB, int Sums>
struct Queue {
  using Sum = Wide<T>;
  static constexpr int longest = 64, depth = U == Unit::rdna_3 ? 16 : OfA * wave_size / 16;

  // RDNA 3 wants the same operands in both halves of a wave.
  static inline Sum operands[16][longest][U == Unit::rdna_3 ? 2 : 1][2][16][depth];
  static inline Sum* targets[1024][longest];
  static inline int lengths[1024];

  // As MIOpen's and PyTorch's notes on the MI200 say.
  static Sum flushed(Sum value, f64 least) {
    return U == Unit::cdna_2 && sizeof(T) == 2 && magnitude(value) < least ? 0 : value;
  }

  __attribute__((noinline)) static void push(Sum* sums, const T* a, const T* b) {
    if (lengths[thread_id()] == longest) sync_wave();
    const int lane = lane_id(), turn = lengths[thread_id()]++;
    auto& own = operands[wave_id()][turn][U == Unit::rdna_3 ? lane / 16 : 0];
    for (int i = 0; i < OfA + OfB; ++i) {
      const bool is_a = i < OfA;
      const Place place = operand_place<U, T>(lane, is_a ? i : i - OfA, is_a ? OfA : OfB, is_a);
      const Sum value = widen(is_a ? a[i] : b[i - OfA]);
      own[!is_a][place.line][place.depth] = flushed(value, IsBf16<T>::value ? 0x1p-126 : 0x1p-14);
    }
    targets[thread_id()][turn] = sums;
    before_barrier[thread_id()] = run;
  }

  static void run() {
    const int thread = thread_id(), lane = lane_id(), length = lengths[thread];
    lengths[thread] = 0;
    if (length > 0) machine->exchange(0);
    for (int turn = 0; turn < length; ++turn) {
      const auto& halves = operands[thread / wave_size][turn];
      if constexpr (U == Unit::rdna_3) {
        expect(lane > 0 || __builtin_memcmp(halves[0], halves[1], sizeof halves[0]) == 0);
      }
      for (int i = 0; i < Sums; ++i) {
        const auto [row, column] = sum_place<U, T>(lane, i);
        Sum sum = targets[thread][turn][i];
        for (int k = 0; k < depth; ++k)
          sum = fma(halves[0][0][row][k], halves[0][1][column][k], sum);
        targets[thread][turn][i] = flushed(sum, 0x1p-126);
      }
    }
  }
};

template <Unit U, class T, class Sum, int OfA, int OfB, int Sums>
void product(Pack<Sum, Sums>& sums, const Pack<T, OfA>& a, const Pack<T, OfB>& b) {
  Queue<U, T, OfA, OfB, Sums>::push(sums.at, a.at, b.at);
}

}  // namespace wl::matrix
