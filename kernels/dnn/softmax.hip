// Softmax along lines, its logarithm, and their gradients.
#include "engine.h"

namespace wl {

template <class T, class S = Wide<T>>
struct Softmax : LineFunction<S> {
  static constexpr bool reduces = true, maps = true;
  using Total = Exponentials<T>;
  struct Constants {
    S largest, factor;
  };

  u32 is_logarithm;

  static WL_DEVICE S padding() { return negative_infinity<S>(); }
  template <class Each>
  WL_DEVICE void add(Total& total, S, Each each) const {
    total.add(each);
  }
  WL_DEVICE Constants constants(i64, Total total) const {
    return {total.largest, is_logarithm ? logarithm(total.sum) : 1 / total.sum};
  }
  WL_DEVICE S operator()(Constants line, S x) const {
    x -= line.largest;
    return is_logarithm ? x - line.factor : exponential_for<T>(x) * line.factor;
  }
};

template <class T, class S = Wide<T>>
struct SoftmaxGradient : LineFunction<S> {
  static constexpr bool reduces = true, maps = true;
  using Total = TwoSums<S>;

  u32 is_logarithm;

  static WL_DEVICE S padding() { return 0; }
  template <class Each>
  WL_DEVICE void add(Total& total, S, Each each) const {
    total.add([&](auto terms) { each([&](S y, S dy) { terms(is_logarithm ? dy : dy * y, 0); }); });
  }
  WL_DEVICE S constants(i64, Total total) const { return total.first; }
  WL_DEVICE S operator()(S sum, S y, S dy) const {
    return is_logarithm ? dy - exponential_for<T>(y) * sum : y * (dy - sum);
  }
};

}  // namespace wl
