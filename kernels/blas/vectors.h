// Sweeping over a batch of vectors. Contiguous, aligned ones move 16 bytes at a time.
#pragma once
#include "array.h"

namespace wl {

template <class T>
struct Vectors {
  Origin<T> origin;
  i64 stride;
};

// Each member of the batch is shared among `shares` blocks.
template <class T>
struct Sweep {
  static constexpr int threads = 256, pack = 16 / sizeof(T), in_flight = 4;

  Vectors<T> x, y;
  i64 length, members, shares;

  // Calls `body(index, x, y)` on this thread's part of a share, with the elements widened. If
  // asked to, it writes them back afterwards.
  template <bool ReadsY, bool WritesX, bool WritesY, class Body>
  WL_DEVICE void visit(i64 share, Body body) const {
    T *const xs = x.origin[share / shares], *const ys = y.origin[share / shares];
    const i64 first = share % shares * threads + thread_id(), step = shares * threads;
    const auto apply = [&](i64 index, T& x_element, T& y_element) {
      Wide<T> wide_x = widen(x_element), wide_y = widen(y_element);
      body(index, wide_x, wide_y);
      x_element = narrow<T>(wide_x), y_element = narrow<T>(wide_y);
    };

    const bool is_packed =
        x.stride == 1 && y.stride == 1 && is_aligned<pack>(xs) && is_aligned<pack>(ys);
    const i64 packs = is_packed ? length / pack : 0;
    for (i64 base = first; base < packs; base += in_flight * step) {
      Pack<T, pack> x_packs[in_flight] = {}, y_packs[in_flight] = {};
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (base + i * step >= packs) break;
        x_packs[i] = load<pack>(xs + (base + i * step) * pack);
        if (ReadsY) y_packs[i] = load<pack>(ys + (base + i * step) * pack);
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (base + i * step >= packs) break;
        const i64 index = (base + i * step) * pack;
#pragma unroll
        for (int j = 0; j < pack; ++j) apply(index + j, x_packs[i].at[j], y_packs[i].at[j]);
        if (WritesX) store(xs + index, x_packs[i]);
        if (WritesY) store(ys + index, y_packs[i]);
      }
    }
    for (i64 index = packs * pack + first; index < length; index += step) {
      T x_element = xs[index * x.stride], y_element = ReadsY ? ys[index * y.stride] : T{};
      apply(index, x_element, y_element);
      if (WritesX) xs[index * x.stride] = x_element;
      if (WritesY) ys[index * y.stride] = y_element;
    }
  }
};

}  // namespace wl
