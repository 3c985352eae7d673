// What becomes of a product's sums, in both GEMM kernels.
#pragma once
#include "activation.h"
#include "array.h"
#include "epilogue.h"
#include "tile_grid.h"

namespace wl {

enum class Part : u32 { whole, lower, upper };

template <class T>
struct Result {
  using Type = T;
};
template <>
struct Result<i8> {
  using Type = i32;
};

template <class T>
constexpr bool is_f32 = false;
template <>
constexpr bool is_f32<f32> = true;

// A bias, in the output's type. A stride of zero repeats it.
struct Bias {
  const void* data;
  i64 row_stride, column_stride;
};

template <class Element, class T = typename Result<Element>::Type>
struct GemmOutput {
  using Sum = Wide<T>;

  Scalar<Sum> alpha, beta;
  Origin<T> origin;
  i64 row_stride, column_stride;
  Bias bias;
  // Only straight lines, and gates in f32, unless `finish` is told otherwise.
  Activation<RealOf<Sum>> activation;
  u32 is_activated;
  Part part;
  // Whether the output really has the type of the sums, and so is wider than T.
  u32 is_wide;

  WL_DEVICE Scaling<T> scaling() const { return {alpha.get(), beta.get()}; }
  WL_DEVICE T* row(i64 batch, i64 row) const { return origin[batch] + row * row_stride; }

  WL_DEVICE bool skips(const Tile& tile) const {
    return !keeps(tile.row + tile.rows - 1, tile.column) &&
           !keeps(tile.row, tile.column + tile.columns - 1);
  }

  WL_DEVICE bool is_plain(const Tile& tile) const {
    return !bias.data && !is_activated && !is_wide &&
           keeps(tile.row + tile.rows - 1, tile.column) &&
           keeps(tile.row, tile.column + tile.columns - 1);
  }

  template <bool HasAllCurves = false>
  WL_DEVICE void finish(const Scaling<T>& scaling, i64 batch, i64 row, i64 column, Sum sum) const {
    if (!keeps(row, column)) return;
    if (sizeof(T) < sizeof(Sum) && is_wide)
      return finish_as<Sum, HasAllCurves>(scaling, batch, row, column, sum);
    finish_as<T, HasAllCurves>(scaling, batch, row, column, sum);
  }

 private:
  WL_DEVICE bool keeps(i64 row, i64 column) const {
    return part == Part::whole || (part == Part::lower ? column <= row : row <= column);
  }

  template <class Stored, bool HasAllCurves>
  WL_DEVICE void finish_as(const Scaling<T>& scaling, i64 batch, i64 row, i64 column,
                           Sum sum) const {
    const Origin<Stored> stored = {reinterpret_cast<Stored*>(origin.data), origin.step,
                                   origin.is_listed};
    Stored& output = stored[batch][row * row_stride + column * column_stride];
    Sum value = scaling.scaled(sum);
    if (scaling.reads_output()) value = fma(scaling.beta, widen(output), value);
    if (bias.data) {
      const i64 offset = row * bias.row_stride + column * bias.column_stride;
      value += widen(static_cast<const Stored*>(bias.data)[offset]);
    }
    output = narrow<Stored>(is_activated ? activate<HasAllCurves>(value) : value);
  }

  template <bool HasAllCurves>
  WL_DEVICE Sum activate(Sum x) const {
    if constexpr (is_complex<Sum>) {
      return x;
    } else if constexpr (HasAllCurves) {
      return activation(x);
    } else if constexpr (is_f32<Sum>) {
      return activation.curve == Curve::gated ? activation.gated(x) : activation.straight(x);
    } else {
      return activation.straight(x);
    }
  }
};

}  // namespace wl
