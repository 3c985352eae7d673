// MFMA, WMMA and mma.sync in the simulator. The places of the elements in lanes and registers are
// those of AMD's ISA guides for CDNA 2 and 3 and RDNA 3 and 4, and of NVIDIA's PTX ISA.
#pragma once

namespace wl::matrix {

struct Place {
  int line, depth;
};

// Of a lane's ith element of A or B, which has `count` of them.
template <Unit U, class T>
Place operand_place(int lane, int i, int count, bool is_a) {
  if (is_mfma(U)) return {lane % 16, lane / 16 * count + i};
  if (U == Unit::rdna_3) return {lane % 16, i};
  if (U == Unit::rdna_4) return {lane % 16, i / 4 * 8 + lane / 16 * 4 + i % 4};
  const int packed = sizeof(T) < 4 ? 4 / sizeof(T) : 1, reg = i / packed;
  const int depth = lane % 4 * packed + i % packed + (is_a ? reg / 2 : reg) * 4 * packed;
  return {lane / 4 + (is_a ? reg % 2 * 8 : 0), depth};
}

// The row and the column of a lane's ith sum.
template <Unit U, class T>
Place sum_place(int lane, int i) {
  if (is_mfma(U)) return {sizeof(T) == 8 ? lane / 16 + 4 * i : 4 * (lane / 16) + i, lane % 16};
  if (U == Unit::rdna_3) return {2 * i + lane / 16, lane % 16};
  if (U == Unit::rdna_4) return {8 * (lane / 16) + i, lane % 16};
  return {lane / 4 + 8 * (i / 2), 2 * (lane % 4) + i % 2};
}

template <Unit U, class T, class Sum, int OfA, int OfB, int Sums>
__attribute__((noinline)) void product(Pack<Sum, Sums>& sums, const Pack<T, OfA>& a,
                                       const Pack<T, OfB>& b) {
  constexpr int depth = U == Unit::rdna_3 ? 16 : OfA * wave_size / 16;
  // RDNA 3 wants the same operands in both halves of a wave.
  // Instructions take turns at two copies, so that a lane may go on while others still read.
  static Sum waves[2][16][2][2][16][depth];
  static bool turns[1024];
  auto& halves = waves[turns[thread_id()] ^= true][wave_id()];
  const int lane = lane_id(), half = U == Unit::rdna_3 ? lane / 16 : 0;
  for (int i = 0; i < OfA + OfB; ++i) {
    const bool is_a = i < OfA;
    const Place place = operand_place<U, T>(lane, is_a ? i : i - OfA, is_a ? OfA : OfB, is_a);
    halves[half][!is_a][place.line][place.depth] = widen(is_a ? a.at[i] : b.at[i - OfA]);
  }
  sync_wave();
  if (U == Unit::rdna_3 && lane == 0)
    expect(__builtin_memcmp(halves[0], halves[1], sizeof halves[0]) == 0);
  for (int i = 0; i < Sums; ++i) {
    const auto [row, column] = sum_place<U, T>(lane, i);
    for (int k = 0; k < depth; ++k)
      sums.at[i] = fma(halves[0][0][row][k], halves[0][1][column][k], sums.at[i]);
  }
}

}  // namespace wl::matrix
