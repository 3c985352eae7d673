// Reading and adding where indices point. The operands are the result, x and the indices.
#include "rows.h"

namespace wl {

template <class T>
struct Gather : PointwiseFunction<3> {
  Lookup lookup;

  WL_DEVICE void operator()(const Strip<3>& strip) const {
    const auto x = strip.gather<T>(1, 2, lookup);
    strip.write<T>(0, [&](int i) { return x[i]; });
  }
};

// A row is one thread, whose number says which places of its line it owns. It walks all the line's
// indices in order, and adds to those places. The sums of 16-bit floats are f32.
template <class T>
struct ScatterAdd : RowFunction<3> {
  Lookup lookup;
  i64 count, x_stride, index_stride;
  // A power of two.
  i64 owners;

  WL_DEVICE void operator()(const Row<3>& row) const {
    if (!row.is_leader()) return;
#pragma unroll 4
    for (i64 turn = 0; turn < count; ++turn) {
      i64 place;
      if (!lookup.find(row.first(2) + turn * index_stride, place)) continue;
      if ((place & (owners - 1)) != row.start.line) continue;
      const T x = *at_byte(row.first<T>(1), turn * x_stride);
      if constexpr (is_integer<T>) {
        T& sum = *at_byte(row.first<T>(0), place * lookup.stride);
        sum = T(u64(sum) + u64(x));
      } else {
        *at_byte(row.first<Wide<T>>(0), place * lookup.stride) += widen(x);
      }
    }
  }
};

}  // namespace wl
