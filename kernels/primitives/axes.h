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

  // Takes the lowest digit off a position.
  template <class Place>
  WL_DEVICE Place take(Place& position) const {
    const Place whole = position;
    position = quotient(whole);
    return whole - position * Place(value);
  }
};

// Distances in elements: in each input, in the output, and among the lines' numbers.
template <int Inputs>
struct Offsets {
  i64 inputs[Inputs];
  i64 output, line;

  WL_DEVICE void advance(const Offsets& strides, i64 steps) {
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

constexpr int most_axes = 8;

// Some axes, counted through with the finest first. The outermost needs no division, and the others
// are a range of a table.
template <int Inputs>
struct AxisGroup {
  i64 count;
  Offsets<Inputs> outer;
  i32 first, end;

  WL_DEVICE Offsets<Inputs> locate(const InnerAxis<Inputs>* table, i64 position,
                                   Offsets<Inputs> offsets = {}) const {
#pragma unroll 1
    for (int axis = first; axis < end; ++axis) {
      offsets.advance(table[axis].strides, table[axis].extent.take(position));
    }
    offsets.advance(outer, position);
    return offsets;
  }
};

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
