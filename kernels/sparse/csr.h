// y = alpha A x + beta y for a CSR matrix, as both product kernels see it.
#pragma once
#include "epilogue.h"
#include "reduce.h"

namespace wl {

template <class T>
struct CsrProduct {
  const u32* offsets;
  const u32* columns;
  const T* values;
  const T* x;
  T* y;
  Scaling<T> scaling;
};

}  // namespace wl
