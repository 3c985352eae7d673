// MFMA, WMMA and mma.sync in the simulator. The places of the elements in lanes and registers are
// those of AMD's ISA guides for CDNA 1 to 4 and RDNA 3 and 4, and of NVIDIA's PTX ISA.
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
  if (U == Unit::rdna_4 && sizeof(T) == 1) return {lane % 16, lane / 16 * 8 + i};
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
    return flushes<U, T> && magnitude(value) < least ? 0 : value;
  }

  __attribute__((noinline)) static void push(Sum* sums, const T* a, const T* b) {
    if (lengths[thread_id()] == longest) sync_wave();
    const int lane = lane_id(), turn = lengths[thread_id()]++;
    auto& own = operands[wave_id()][turn][U == Unit::rdna_3 ? lane / 16 : 0];
    for (int i = 0; i < OfA + OfB; ++i) {
      const bool is_a = i < OfA;
      const Place place = operand_place<U, T>(lane, is_a ? i : i - OfA, is_a ? OfA : OfB, is_a);
      const Sum value = widen(is_a ? a[i] : b[i - OfA]);
      own[!is_a][place.line][place.depth] = flushed(value, is_same<T, bf16> ? 0x1p-126 : 0x1p-14);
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
void instruction(Pack<Sum, Sums>& sums, const Pack<T, OfA>& a, const Pack<T, OfB>& b) {
  Queue<U, T, OfA, OfB, Sums>::push(sums.at, a.at, b.at);
}

template <class Sums>
inline void keep_together(Sums&) {}
inline void settle() { sync_wave(); }

// The place in shared memory that each lane of the wave names.
struct Named {
  const u8* own;
  const u32* lowest_bits = machine->exchange(u32(reinterpret_cast<u64>(own)));

  const u16* operator[](int lane) const {
    return reinterpret_cast<const u16*>(own + int(lowest_bits[lane] - lowest_bits[lane_id()]));
  }
};

template <bool Transposes>
__attribute__((noinline)) Pack<u32, 4> read_squares(const u8* row) {
  expect(is_aligned<16>(row));
  const Named rows = {row};
  Pack<u16, 8> elements;
  for (int i = 0; i < 8; ++i) {
    const int first = i / 2 * 8, line = lane_id() / 4, along = lane_id() % 4 * 2 + i % 2;
    elements.at[i] = Transposes ? rows[first + along][line] : rows[first + line][along];
  }
  return bit_cast<Pack<u32, 4>>(elements);
}

__attribute__((noinline)) inline Pack<u32, 2> read_transposed(const u8* quad) {
  expect(is_aligned<8>(quad));
  const Named quads = {quad};
  const int first = lane_id() / 16 * 16, column = lane_id() % 16;
  Pack<u16, 4> elements;
  for (int row = 0; row < 4; ++row)
    elements.at[row] = quads[first + row * 4 + column / 4][column % 4];
  return bit_cast<Pack<u32, 2>>(elements);
}

inline u32 least_magnitudes(u32 least, u32 pair) {
  const auto half = [&](int shift) {
    return smaller(u16(least >> shift), u16((pair >> shift) * 2 - 1));
  };
  return half(0) | u32(half(16)) << 16;
}

}  // namespace wl::matrix
