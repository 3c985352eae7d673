// A batch of matrices, as the output of a product.
#pragma once
#include "prelude.h"

namespace wl {

template <class T>
struct MatrixOutput {
  T* data;
  i64 batch_stride, row_stride, column_stride;

  WL_DEVICE T* row(i64 batch, i64 row) const {
    return data + batch * batch_stride + row * row_stride;
  }
};

}  // namespace wl
