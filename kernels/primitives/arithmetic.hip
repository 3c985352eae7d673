// The element-wise functions of arithmetic.rs.
#include "activation.h"
#include "engine.h"

namespace wl {

template <class S>
struct Scale {
  S factor;
  WL_DEVICE S operator()(S x) const { return factor == 0 ? 0 : factor * x; }
};

template <class S>
struct AddScaled {
  S alpha, beta;
  WL_DEVICE S operator()(S x, S y) const { return fma(alpha, x, beta * y); }
};

// Straight lines have kernels of their own, which are short and quick to build.
template <class S>
struct Straight {
  Activation<S> activation;
  WL_DEVICE S operator()(S x) const { return activation.straight(x); }
};

template <class S>
struct StraightGradient {
  Activation<S> activation;
  WL_DEVICE S operator()(S x, S dy) const { return dy * activation.straight_slope(x); }
};

template <class S>
struct Curved {
  Activation<S> activation;
  WL_DEVICE S operator()(S x) const { return activation.curved(x); }
};

template <class S>
struct CurvedGradient {
  Activation<S> activation;
  WL_DEVICE S operator()(S x, S dy) const { return dy * activation.curved_slope(x); }
};

template <class S>
struct Gate {
  Activation<S> activation;
  WL_DEVICE S operator()(S gate, S x) const { return activation(gate) * x; }
};

template <class S>
struct GateGradient {
  Activation<S> activation;
  WL_DEVICE S operator()(S gate, S x, S dy) const {
    const bool is_straight = activation.curve == Curve::straight;
    return (is_straight ? activation.straight_slope(gate) : activation.curved_slope(gate)) * x * dy;
  }
};

}  // namespace wl
