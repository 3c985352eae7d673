// The operands of BLAS routines. array.rs is the host's side.
#pragma once
#include "operands.h"

namespace wl {

enum class Symmetry : u32 { none, symmetric, hermitian };

// A batch of matrices in full, band or packed storage. A vector is one column.
template <class T>
struct Array {
  Origin<T> origin;
  // Whether every element is stored, at plain strides.
  u32 is_dense;
  i64 rows, columns;
  // Element (i, j) is at i row_stride + j column_stride + i (i - 1) / 2 row_curve + likewise for j.
  i64 row_stride, column_stride, row_curve, column_curve;
  // It is stored if -below <= j - i <= above.
  i64 below, above;
  Symmetry symmetry;
  u32 has_unit_diagonal, is_conjugated;

  WL_DEVICE bool is_stored(i64 i, i64 j) const { return -below <= j - i && j - i <= above; }

  WL_DEVICE i64 offset(i64 i, i64 j) const {
    const i64 straight = i * row_stride + j * column_stride;
    if (row_curve == 0 && column_curve == 0) return straight;
    return straight + (i * (i - 1) >> 1) * row_curve + (j * (j - 1) >> 1) * column_curve;
  }

  // The value that the matrix has, whether it is stored or implied.
  WL_DEVICE T get(const T* member, i64 i, i64 j) const { return implied(read(member, i, j), i, j); }

  // The two halves of `get`, so that several loads can be in flight before any is used.
  WL_DEVICE T read(const T* member, i64 i, i64 j) const {
    const bool mirrors = is_mirrored(i, j);
    const i64 row = mirrors ? j : i, column = mirrors ? i : j;
    const T* const place = member + offset(row, column);
    const bool exists = is_stored(row, column) & !(i == j && has_unit_diagonal);
    return exists ? *place : T{};
  }

  WL_DEVICE T implied(T value, i64 i, i64 j) const {
    const bool is_hermitian = symmetry == Symmetry::hermitian;
    if (i == j && has_unit_diagonal) return from_parts<T>(1);
    if (i == j && is_hermitian) return from_parts<T>(real_part(value));
    return conjugate_if(bool(is_conjugated) != (is_mirrored(i, j) && is_hermitian), value);
  }

 private:
  WL_DEVICE bool is_mirrored(i64 i, i64 j) const {
    return symmetry != Symmetry::none && !is_stored(i, j);
  }
};

}  // namespace wl
