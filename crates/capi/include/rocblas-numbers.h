// rocBLAS's complex numbers and bfloat16, for HIP C++.
#pragma once

#include <complex>
#include <cstdint>

// Being constexpr, all of this runs on the host and on the device.
template <class T>
class rocblas_complex_num {
  using Z = rocblas_complex_num;

 public:
  using value_type = T;
  T x, y;

  rocblas_complex_num() = default;
  constexpr rocblas_complex_num(T re, T im = 0) : x(re), y(im) {}
  constexpr rocblas_complex_num(const std::complex<T>& z) : x(z.real()), y(z.imag()) {}
  template <class U>
  explicit constexpr rocblas_complex_num(const rocblas_complex_num<U>& z) : x(T(z.x)), y(T(z.y)) {}
  constexpr operator std::complex<T>() const { return {x, y}; }
  explicit constexpr operator bool() const { return x != 0 || y != 0; }

  constexpr T real() const { return x; }
  constexpr T imag() const { return y; }
  constexpr void real(T value) { x = value; }
  constexpr void imag(T value) { y = value; }

  constexpr Z operator-() const { return {-x, -y}; }
  friend constexpr Z operator+(Z a, Z b) { return {a.x + b.x, a.y + b.y}; }
  friend constexpr Z operator-(Z a, Z b) { return {a.x - b.x, a.y - b.y}; }
  friend constexpr Z operator*(Z a, Z b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }
  friend constexpr Z operator/(Z a, Z b) {
    // Scaling keeps the divisor's square within range.
    const T size = (b.x < 0 ? -b.x : b.x) + (b.y < 0 ? -b.y : b.y);
    const Z unit = {b.x / size, -b.y / size}, product = a * unit;
    const T divisor = b.x * unit.x - b.y * unit.y;
    return {product.x / divisor, product.y / divisor};
  }
  friend constexpr bool operator==(Z a, Z b) { return a.x == b.x && a.y == b.y; }
  friend constexpr bool operator!=(Z a, Z b) { return !(a == b); }
  constexpr Z& operator+=(Z other) { return *this = *this + other; }
  constexpr Z& operator-=(Z other) { return *this = *this - other; }
  constexpr Z& operator*=(Z other) { return *this = *this * other; }
  constexpr Z& operator/=(Z other) { return *this = *this / other; }
};

using rocblas_float_complex = rocblas_complex_num<float>;
using rocblas_double_complex = rocblas_complex_num<double>;

struct rocblas_bfloat16 {
  uint16_t data;

  rocblas_bfloat16() = default;
  explicit constexpr rocblas_bfloat16(float value)
      : data(nearest(__builtin_bit_cast(uint32_t, value))) {}
  constexpr operator float() const { return __builtin_bit_cast(float, uint32_t(data) << 16); }

 private:
  static constexpr uint16_t nearest(uint32_t bits) {
    const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return (is_nan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};
