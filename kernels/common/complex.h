// Complex numbers, and the functions that treat real ones alike.
#pragma once

namespace wl {

template <class R>
struct Complex {
  R re, im;

  friend WL_DEVICE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
  friend WL_DEVICE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
  friend WL_DEVICE Complex operator-(Complex a) { return {-a.re, -a.im}; }
  friend WL_DEVICE Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  WL_DEVICE void operator+=(Complex other) { *this = *this + other; }
};

using c32 = Complex<f32>;
using c64 = Complex<f64>;

template <class T>
constexpr bool is_complex = false;
template <class R>
constexpr bool is_complex<Complex<R>> = true;

template <class R>
WL_DEVICE Complex<R> fma(Complex<R> a, Complex<R> b, Complex<R> c) {
  return {fma(a.re, b.re, fma(-a.im, b.im, c.re)), fma(a.re, b.im, fma(a.im, b.re, c.im))};
}

template <class T>
WL_DEVICE auto real_part(T value) {
  if constexpr (is_complex<T>) {
    return value.re;
  } else {
    return value;
  }
}

template <class T>
using RealOf = decltype(real_part(T{}));

template <class T>
WL_DEVICE RealOf<T> imaginary_part(T value) {
  if constexpr (is_complex<T>) return value.im;
  return {};
}

// A real type drops the imaginary part.
template <class T>
WL_DEVICE T from_parts(RealOf<T> re, RealOf<T> im = {}) {
  if constexpr (is_complex<T>) {
    return {re, im};
  } else {
    return re;
  }
}

template <class T>
WL_DEVICE T conjugate_if(bool applies, T value) {
  if constexpr (is_complex<T>) value.im = applies ? -value.im : value.im;
  return value;
}

template <class T>
WL_DEVICE bool is_zero(T value) {
  return real_part(value) == 0 && imaginary_part(value) == 0;
}

template <class T>
WL_DEVICE T magnitude(T value) {
  return value < 0 ? -value : value;
}

// The quotient, without overflow on the way.
template <class T>
WL_DEVICE T divide(T a, T b) {
  if constexpr (is_complex<T>) {
    // Smith's method, which squares nothing and takes an infinite divisor.
    if (magnitude(b.re) < magnitude(b.im)) a = {a.im, -a.re}, b = {b.im, -b.re};
    const auto ratio = b.im / b.re, scale = b.re + b.im * ratio;
    return {(a.re + a.im * ratio) / scale, (a.im - a.re * ratio) / scale};
  } else {
    return a / b;
  }
}

}  // namespace wl
