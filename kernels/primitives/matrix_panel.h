// Slices of an operand in shared memory, for matrix instructions. Each keeps the order in which its
// operand is loaded, so that every access is as wide as it can be.
#pragma once
#include "matrix.h"

namespace wl::matrix {

// A run of the depth, for some neighbouring lines.
template <class T, int Count, int Run>
struct Fragment {
  Pack<T, Run> lines[Count];
};

// Whether the lanes that are served together read different banks, of 32 that are 4 bytes wide.
template <class Panel, class Layout, bool IsA>
constexpr bool is_free_of_conflicts() {
  const auto offset = [](int lane) {
    const int line = IsA ? Layout::first_row(Layout::line(lane)) : 4 * Layout::line(lane);
    return Panel::offset(line, Layout::group(lane) * Panel::share);
  };
  const int together = 128 / Panel::access_bytes(IsA ? Layout::tiles_down : 4);
  for (int lane = 0; lane < wave_size; ++lane) {
    for (int other = lane / together * together; other < lane; ++other) {
      const int gap = offset(lane) - offset(other);
      if (gap != 0 && gap % 128 == 0) return false;
    }
  }
  return true;
}

template <Unit U, class T, int Lines, int Depth, bool AlongDepth>
struct Panel;

// Lines that lie along the depth. Every fourth goes to one plane, since lanes read those together.
template <Unit U, class T, int Lines, int Depth>
struct alignas(16) Panel<U, T, Lines, Depth, true> {
  static constexpr int share = Depth / Layout<U, T>::groups;
  static constexpr int line_bytes = Depth * sizeof(T), pitch = line_bytes + (is_mma(U) ? 0 : 16);
  // The gaps between planes spread the stores of neighbouring lines over the banks.
  static constexpr int plane = Lines / 4 * pitch + line_bytes;
  static constexpr int skew = sizeof(T) == 8 ? 16 : U == Unit::rdna_4 ? 64 : 0;

  u8 bytes[4 * plane];

  static constexpr int access_bytes(int) { return 16; }

  static constexpr int offset(int line, int depth) {
    return line % 4 * plane + line % 4 / 2 * skew + line / 4 * pitch + depth * int(sizeof(T));
  }

  template <bool>
  WL_DEVICE void put(int line, int first_depth, const Pack<T, 4>& pack) {
    store(reinterpret_cast<T*>(bytes + offset(line, first_depth)), pack);
  }

  template <int Count, int Run>
  WL_DEVICE Fragment<T, Count, Run> read(int first_line, int first_depth) const {
    const u8* first = bytes + offset(first_line, first_depth);
    Fragment<T, Count, Run> fragment;
#pragma unroll
    for (int i = 0; i < Count; ++i)
      fragment.lines[i] = load<Run>(reinterpret_cast<const T*>(first + offset(i, 0)));
    return fragment;
  }
};

// Lines side by side. Four elements of eight bytes are two accesses, whose halves lie apart.
template <Unit U, class T, int Lines, int Depth>
struct alignas(16) Panel<U, T, Lines, Depth, false> {
  static constexpr int share = Depth / Layout<U, T>::groups, pack = sizeof(T) == 8 ? 2 : 4;
  static constexpr int pitch = Lines * sizeof(T);
  // The gap between the shares of two groups of lanes.
  static constexpr int skew = is_mma(U) ? 32 : 64;

  u8 bytes[Depth * pitch + Layout<U, T>::groups * skew];

  static constexpr int access_bytes(int lines) { return (lines < pack ? lines : pack) * sizeof(T); }

  static constexpr int offset(int line, int depth) {
    const int along = line / 4 * pack + line % pack;
    return depth * pitch + depth / share * skew + line % 4 / pack * (pitch / 2) +
           along * int(sizeof(T));
  }

  template <bool>
  WL_DEVICE void put(int depth, int first_line, const Pack<T, 4>& four) {
    u8* first = bytes + offset(first_line, depth);
    const auto parts = bit_cast<Pack<Pack<T, pack>, 4 / pack>>(four);
#pragma unroll
    for (int i = 0; i < 4 / pack; ++i)
      store(reinterpret_cast<T*>(first + offset(i * pack, 0)), parts.at[i]);
  }

  template <int Count, int Run>
  WL_DEVICE Fragment<T, Count, Run> read(int first_line, int first_depth) const {
    constexpr int width = access_bytes(Count) / sizeof(T);
    const u8* first = bytes + offset(first_line, first_depth);
    Fragment<T, Count, Run> fragment;
#pragma unroll
    for (int i = 0; i < Run * Count; i += width) {
      const auto part =
          load<width>(reinterpret_cast<const T*>(first + offset(i % Count, i / Count)));
#pragma unroll
      for (int j = 0; j < width; ++j) fragment.lines[i % Count + j].at[i / Count] = part.at[j];
    }
    return fragment;
  }
};

}  // namespace wl::matrix
