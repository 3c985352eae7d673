// The matrix instructions that one wave runs on its registers: MFMA, WMMA and mma.sync.
//
// The platform header supplies wl::matrix::product<Unit>(sums, a, b), which takes each operand's
// elements in the order of the instruction's registers. The sums may be read after the block's next
// barrier, or after `settle()`.
#pragma once
#include "prelude.h"

namespace wl::matrix {

// Mirrors `MatrixUnit` in tiling/matrix.rs.
enum class Unit : u32 { none, cdna_2, cdna_3, rdna_3, rdna_4, ampere, hopper };

constexpr bool is_mfma(Unit unit) { return unit == Unit::cdna_2 || unit == Unit::cdna_3; }
constexpr bool is_wmma(Unit unit) { return unit == Unit::rdna_3 || unit == Unit::rdna_4; }
constexpr bool is_mma(Unit unit) { return unit == Unit::ampere || unit == Unit::hopper; }

// Which lane holds what. A line is a row of A or a column of B, and the lanes of one line form
// groups that hold different parts of its depth. Which part does not matter, since it is the same
// for both operands and the parts are summed.
template <Unit U, class T>
struct Layout {
  static constexpr int rows = 16, columns = is_mma(U) ? 8 : 16;
  static constexpr int groups = U == Unit::rdna_3 ? 1 : U == Unit::rdna_4 ? 2 : 4;
  // What a lane holds of one line's depth.
  static constexpr int items = U == Unit::rdna_3                     ? 16
                               : U == Unit::rdna_4                   ? 8
                               : sizeof(T) == 1 && U != Unit::cdna_2 ? 8
                               : sizeof(T) <= 2                      ? 4
                                                                     : 1;
  // A lane holds one column, and this many rows, eight apart.
  static constexpr int own_rows = is_mma(U) ? 2 : 1;
  static constexpr int sums = rows * columns / (is_mfma(U) ? 64 : 32);

  static constexpr int line(int lane) { return is_mma(U) ? lane / 4 : lane % 16; }
  static constexpr int group(int lane) { return is_mma(U) ? lane % 4 : lane / 16 % groups; }

  // The 32-bit registers of A take turns at the lane's rows.
  static constexpr int per_register = sizeof(T) < 4 ? 4 / sizeof(T) : 1;
  static constexpr int own_row_of(int i) { return i / per_register % own_rows; }
  static constexpr int item_of(int i) {
    return i / per_register / own_rows * per_register + i % per_register;
  }

  static constexpr int sum_row(int lane, int i) {
    if (is_mma(U)) return lane / 4 + i / 2 * 8;
    if (U == Unit::rdna_3) return 2 * i + lane / 16;
    return sizeof(T) == 8 ? 4 * i + lane / 16 : lane / 16 * sums + i;
  }
  static constexpr int sum_column(int lane, int i) {
    return is_mma(U) ? lane % 4 * 2 + i % 2 : lane % 16;
  }

  // A wave works on four instruction tiles across, and these down: RDNA has no registers for more.
  static constexpr int tiles_down = is_wmma(U) ? 2 : 4;

  // The rows of the output that an instruction's row stands for start here, one for each tile.
  // They are dealt out so that a lane's sums form 4 x 4 patches, as the columns 4 l + tile do.
  static constexpr int first_row(int row) {
    return U == Unit::rdna_3 ? row / 4 * 8 + row % 2 * 4 + row / 2 % 2 * 2 : row * tiles_down;
  }
};

WL_DEVICE void settle() {
#if defined(__HIPSIM__)
  catch_up();
#endif
}

// CDNA 2 takes subnormal 16-bit inputs for zero, and flushes subnormal sums of them.
template <Unit U, class T>
constexpr bool flushes = U == Unit::cdna_2 && sizeof(T) == 2;

template <class T>
struct IsBf16 {
  static constexpr bool value = false;
};
template <>
struct IsBf16<bf16> {
  static constexpr bool value = true;
};

// Whether flushing could change a product of any of these. In bf16 that takes in all numbers under
// 2^-51, since sums of their products can be subnormal.
template <class T, class Fragment>
WL_DEVICE bool has_tiny(const Fragment& fragment) {
  constexpr u32 least = IsBf16<T>::value ? (127 - 51) << 7 : 1 << 10, halves = 0x00010001;
  u32 tiny = 0;
#pragma unroll
  for (const u32 pair : bit_cast<Pack<u32, sizeof(Fragment) / 4>>(fragment).at) {
    // Each half carries into its top bit if it is not zero, and if it is at least the least.
    const u32 sizes = pair & 0x7fff * halves;
    tiny |= (sizes + 0x7fff * halves) & ~(sizes + (0x8000 - least) * halves);
  }
  return tiny & 0x8000 * halves;
}

}  // namespace wl::matrix

#if defined(__HIPSIM__)
#include <hipsim/matrix.h>
#elif defined(__CUDACC__)
#include "matrix_nvidia.h"
#else
#include "matrix_amd.h"
#endif
