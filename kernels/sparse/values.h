// Real and complex values, treated alike.
#pragma once
#include "reduce.h"

namespace wl::sparse {

// Every sparse kernel has blocks of this size.
constexpr int block_threads = 256;

template <class T>
WL_DEVICE T load_value_once(const T* address) {
  if constexpr (is_complex<T>) {
    return {load_once(&address->re), load_once(&address->im)};
  } else {
    return load_once(address);
  }
}

// The host passes every scalar as a c64. A real type drops the imaginary part.
template <class T>
WL_DEVICE T rounded(c64 value) {
  return from_parts<T>(RealOf<T>(value.re), RealOf<T>(value.im));
}

template <class T>
WL_DEVICE c64 widened(T value) {
  return {real_part(value), imaginary_part(value)};
}

template <class T>
WL_DEVICE T times(f64 factor, T value) {
  return rounded<T>({factor * real_part(value), factor * imaginary_part(value)});
}

template <class T>
WL_DEVICE bool has_finite_parts(T value) {
  return is_finite(real_part(value)) && is_finite(imaginary_part(value));
}

template <class Body>
WL_DEVICE void for_each_index(i64 length, Body body) {
  for (i64 i = grid_thread(block_threads); i < length; i += grid_threads(block_threads)) body(i);
}

}  // namespace wl::sparse
