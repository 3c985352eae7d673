// output = alpha * sum + beta * output, for each line. A line's number is its output's offset.
#include "engine.h"
#include "scaling.h"

namespace wl {

template <class T, class S = Wide<T>>
struct LineSum : LineFunction<S> {
  static constexpr bool reduces = true, maps = false;
  using Total = TwoSums<S>;

  T* output;
  S alpha, beta;

  template <class Each>
  WL_DEVICE void add(Total& total, S, Each each) const {
    total.add([&](auto terms) { each([&](S x) { terms(x, 0); }); });
  }
  WL_DEVICE void publish(i64 offset, Total total) const {
    Scaling<T>{alpha, beta}.write(output + offset, total.first);
  }
};

}  // namespace wl
