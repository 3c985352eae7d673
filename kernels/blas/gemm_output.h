// What becomes of a product's sums, in both GEMM kernels.
#pragma once
#include "array.h"
#include "epilogue.h"
#include "tile_grid.h"

namespace wl {

enum class Activation : u32 { none, relu, gelu };
enum class Part : u32 { whole, lower, upper };

template <class T>
struct Result {
  using Type = T;
};
template <>
struct Result<i8> {
  using Type = i32;
};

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
  Activation activation;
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
    return !bias.data && activation == Activation::none && !is_wide &&
           keeps(tile.row + tile.rows - 1, tile.column) &&
           keeps(tile.row, tile.column + tile.columns - 1);
  }

  WL_DEVICE void finish(const Scaling<T>& scaling, i64 batch, i64 row, i64 column, Sum sum) const {
    if (!keeps(row, column)) return;
    if (sizeof(T) < sizeof(Sum) && is_wide) return finish_as<Sum>(scaling, batch, row, column, sum);
    finish_as<T>(scaling, batch, row, column, sum);
  }

 private:
  WL_DEVICE bool keeps(i64 row, i64 column) const {
    return part == Part::whole || (part == Part::lower ? column <= row : row <= column);
  }

  template <class Stored>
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
    output = narrow<Stored>(activate(value));
  }

  // The tanh form of GELU, written as a logistic function.
  WL_DEVICE f32 activate(f32 x) const {
    if (activation != Activation::gelu) return activate<f32>(x);
    return x / (1 + exponential(-1.5957691216f * fma(0.044715f * x * x, x, x)));
  }

  template <class S>
  WL_DEVICE S activate(S x) const {
    return activation == Activation::relu && real_part(x) < 0 ? S{} : x;
  }
};

}  // namespace wl
