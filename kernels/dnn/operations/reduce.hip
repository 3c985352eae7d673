// The extreme of each row and its index, or the sum of a row of integers. The operands are x, the
// indices that x stands for, and the row's value and index.
#include "rows.h"

namespace wl {

template <class T, class S = Computed<T>>
struct Fold : RowFunction<4> {
  enum class Reduce : u32 { sum, mean, max, min } reduce;
  IndexType index_type;
  u32 reads_indices, writes_value, writes_index;

  WL_DEVICE void operator()(const Row<4>& row) const {
    constexpr i64 nowhere = ~0ull >> 1;
    // An infinity stops at an integer's limits.
    const f32 lowest = negative_infinity<f32>();
    S best =
        reduce == Reduce::sum ? 0 : widen(convert<T>(reduce == Reduce::max ? lowest : -lowest));
    i64 place = nowhere;
    row.each([&](const Strip<4>& strip) {
      const auto x = strip.read<T>(0);
      strip.each([&](int i) {
        const S value = widen(x[i]), merged = merge(best, value);
        if (writes_index && is_alike(merged, value)) {
          const i64 index =
              reads_indices ? *reinterpret_cast<i64*>(strip.address(1, i)) : strip.number(i);
          place = is_alike(merged, best) ? smaller(place, index) : index;
        }
        best = merged;
      });
    });
    const S result = row.teams().reduce(best, [&](S a, S b) { return merge(a, b); });
    if (writes_index) {
      place = is_alike(result, best) ? place : nowhere;
      place = row.teams().reduce(place, [](i64 a, i64 b) { return smaller(a, b); });
      if (row.is_leader()) write_index(row.first(3), index_type, place);
    }
    if (writes_value && row.is_leader()) *row.first<T>(2) = convert<T>(result);
  }

  WL_DEVICE S merge(S a, S b) const {
    if constexpr (is_integer<T>) {
      if (reduce == Reduce::sum) return u64(a) + u64(b);
    }
    return (reduce == Reduce::max ? a < b : b < a) || b != b ? b : a;
  }

  static WL_DEVICE bool is_alike(S a, S b) { return a == b || (a != a && b != b); }
};

}  // namespace wl
