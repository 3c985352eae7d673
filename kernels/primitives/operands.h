// Batches and factors, as kernels get them.
#pragma once
#include "prelude.h"

namespace wl {

template <class T>
struct ResultOf {
  using Type = T;
};
template <>
struct ResultOf<i8> {
  using Type = i32;
};

// The usual type of the sums of products of T, once they are stored.
template <class T>
using Result = typename ResultOf<T>::Type;

// Where the members of a batch start: evenly spaced, or at the addresses in a list.
template <class T>
struct Origin {
  T* data;
  // Elements between members, or past each listed address.
  i64 step;
  u32 is_listed;

  WL_DEVICE T* operator[](i64 member) const {
    return in_global_memory(is_listed ? ((T* const*)data)[member] + step : data + member * step);
  }
};

// How a scalar in device memory is stored.
enum class Width : u32 { whole, real_part, half, brain };

// A scalar that came with the launch, or that lies in device memory.
template <class S>
struct Scalar {
  union {
    S value;
    u64 bits[2];
  };
  const S* address;
  Width width;
  u32 is_conjugated;

  WL_DEVICE S get() const {
    if (!address) return value;
    if (width == Width::half) return from_parts<S>(widen(*reinterpret_cast<const f16*>(address)));
    if (width == Width::brain) return from_parts<S>(widen(*reinterpret_cast<const bf16*>(address)));
    if (width == Width::real_part)
      return from_parts<S>(*reinterpret_cast<const RealOf<S>*>(address));
    return conjugate_if(is_conjugated, *address);
  }
};

}  // namespace wl
