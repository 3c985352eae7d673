// From a position in a tensor to its place in each operand. engine/space.rs is the host's side.
#pragma once
#include "prelude.h"

namespace wl {

// The extent of an axis, which positions are divided by.
struct Radix {
  i64 value;
  Divisor divisor;

  WL_DEVICE i64 quotient(i64 dividend) const {
    if ((dividend | value) >> 31 == 0) return divisor.divide(u32(dividend)).quotient;
    return u64(dividend) / u64(value);
  }

  WL_DEVICE i32 quotient(i32 dividend) const { return divisor.divide(dividend).quotient; }
  WL_DEVICE u32 quotient(u32 dividend) const { return divisor.divide(dividend).quotient; }

  // Takes the lowest digit off a position.
  template <class Place>
  WL_DEVICE Place take(Place& position) const {
    const Place whole = position;
    position = quotient(whole);
    return whole - position * Place(value);
  }
};

// Distances: in bytes in each input and in the output, and among the lines' numbers.
template <int Inputs>
struct Offsets {
  i64 inputs[Inputs];
  i64 output, line;

  template <class Place>
  WL_DEVICE void advance(const Offsets& strides, Place steps) {
#pragma unroll
    for (int i = 0; i < Inputs; ++i) inputs[i] += steps * strides.inputs[i];
    output += steps * strides.output;
    line += steps * strides.line;
  }
};

template <int Inputs>
struct InnerAxis {
  Radix extent;
  Offsets<Inputs> strides;
};

// Of eight, the finest and the outermost are not in the table.
constexpr int middle_axes = 6;

// Some axes, counted through with the finest first. The outermost needs no division. The others are
// the finest, and a range of a table.
template <int Inputs>
struct AxisGroup {
  i64 count;
  InnerAxis<Inputs> finest;
  Offsets<Inputs> outer;
  i32 first, end;
  u32 has_inner;

  template <class Place>
  WL_DEVICE Offsets<Inputs> locate(const InnerAxis<Inputs>* table, Place position,
                                   Offsets<Inputs> offsets = {}) const {
    if (has_inner) {
      offsets.advance(finest.strides, finest.extent.take(position));
#pragma unroll 1
      for (int axis = first; axis < end; ++axis) {
        offsets.advance(table[axis].strides, table[axis].extent.take(position));
      }
    }
    offsets.advance(outer, position);
    return offsets;
  }
};

template <class T>
WL_DEVICE T* at_byte(T* first, i64 offset) {
  return in_global_memory((T*)((const u8*)first + offset));
}

// N neighbouring elements as they were loaded. Held as narrow ones, they would be unpacked, and so
// waited for, as soon as their load was issued.
template <class T, int N, bool FillsWords = sizeof(T) * N % 4 == 0>
struct Loaded {
  Pack<u32, sizeof(T) * N / 4> words;

  static WL_DEVICE Loaded from(const T* address) {
    return {load<sizeof(T) * N / 4>(reinterpret_cast<const u32*>(address))};
  }
  static WL_DEVICE Loaded of(const Pack<T, N>& pack) { return {bit_cast<decltype(words)>(pack)}; }
  WL_DEVICE T operator[](int i) const { return bit_cast<Pack<T, N>>(words).at[i]; }
};

template <class T>
struct Loaded<T, 1, false> {
  T value;

  static WL_DEVICE Loaded from(const T* address) { return {*address}; }
  static WL_DEVICE Loaded of(const Pack<T, 1>& pack) { return {pack.at[0]}; }
  WL_DEVICE T operator[](int) const { return value; }
};

}  // namespace wl
