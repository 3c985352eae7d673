// Conversions and constants. The result is the first operand.
#include "rows.h"

namespace wl {

// The result's type is chosen at run time, which keeps the kernels few.
template <class T>
struct Cast : PointwiseFunction<2> {
  // Its place in the list below.
  u32 target;

  WL_DEVICE void operator()(const Strip<2>& strip) const {
    write<f16, bf16, f32, f64, i8, u8, i32, u32, i64, f8e4m3, f8e5m2, f8e4m3fnuz, f8e5m2fnuz>(
        strip, strip.read<T>(1), target);
  }

  template <class To, class... Others>
  static WL_DEVICE void write(const Strip<2>& strip, const Values<T>& x, u32 place) {
    if constexpr (sizeof...(Others) > 0) {
      if (place > 0) return write<Others...>(strip, x, place - 1);
    }
    strip.write<To>(0, [&](int i) { return convert<To>(x[i]); });
  }
};

template <class T>
struct Fill : PointwiseFunction<1> {
  u64 bits;

  WL_DEVICE void operator()(const Strip<1>& strip) const {
    strip.write<T>(0, [&](int) { return bit_cast<Pack<T, 8 / sizeof(T)>>(bits).at[0]; });
  }
};

}  // namespace wl
