// What the products of all formats are given. matrix/indexing.rs describes the arrays.
#pragma once
#include "scaling.h"
#include "values.h"

namespace wl::sparse {

enum class Format : u32 { csr, coo, ell, hyb, dia, mcsr, bcsr, dense };

// A run of whole rows, or a piece of one long row.
struct alignas(16) RowTile {
  static constexpr u32 far = ~0u;

  // A piece has no `rows`, and `first_row` is where its partial sum goes.
  u32 first_row, first_entry;
  // The lowest column if all lie within 16 bits of it, and else `far`.
  u32 first_column;
  u16 rows, entries;
};

struct LongRow {
  u32 row, first_partial, partials;
};

// y = alpha A x + beta y.
template <class T>
struct Product {
  const u32 *offsets, *rows, *columns;
  const u16* near_columns;
  const RowTile* tiles;
  // Set only in the launch that adds up the pieces.
  const LongRow* long_rows;
  const T *values, *diagonal, *x;
  T *y, *partials;
  c64 alpha, beta;
  Format format;
  u32 row_count, column_count, long_row_count, width, is_conjugated;
  // For BCSR: the lanes to a row of blocks, and 2^16 / width rounded up.
  u32 lanes, inverse_width;

  WL_DEVICE T value(const T* address) const {
    return conjugate_if(is_conjugated, load_value_once(address));
  }

  WL_DEVICE void write(u32 row, T sum) const {
    Scaling<T>{rounded<T>(alpha), rounded<T>(beta)}.write(y + row, sum);
  }
};

// Padding must not turn an infinity in x into NaN.
template <class T>
WL_DEVICE T add_unless_padding(T sum, T value, T x) {
  return is_zero(value) ? sum : fma(value, x, sum);
}

}  // namespace wl::sparse
