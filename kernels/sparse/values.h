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

template <class T>
WL_DEVICE f64 modulus(T value) {
  if constexpr (is_complex<T>) {
    return hypotenuse(value.re, value.im);
  } else {
    return magnitude(value);
  }
}

// sum += conj(a) b, in double precision.
template <class T>
WL_DEVICE void add_dot(c64& sum, T a, T b) {
  if constexpr (is_complex<T>) {
    sum = fma(conjugate_if(true, widened(a)), widened(b), sum);
  } else {
    sum.re = fma(f64(a), f64(b), sum.re);
  }
}

// The terms that one accumulator takes. long_sum.rs says why, and is the same for the CPU.
constexpr u32 terms_in_run = 64;

// The total of `sum_of(first, end)` over runs of `length` positions.
template <class T, class SumOf>
WL_DEVICE T sum_in_runs(u32 first, u32 end, u32 length, SumOf sum_of) {
  if (end - first <= length) return sum_of(first, end);
  LongSum<T> total;
#pragma unroll 1
  while (first < end) {
    const u32 next = first + smaller(length, end - first);
    total += sum_of(first, next);
    first = next;
  }
  return total.value();
}

template <class Body>
WL_DEVICE void for_each_index(i64 length, Body body) {
  for (i64 i = grid_thread(block_threads); i < length; i += grid_threads(block_threads)) body(i);
}

}  // namespace wl::sparse
