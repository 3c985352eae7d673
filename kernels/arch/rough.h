// Functions of f32 that are one instruction each. They may flush subnormal numbers, and `least` and
// `greatest` drop NaN.
#pragma once
#include "prelude.h"

namespace wl::rough {

#if defined(__CUDACC__)
WL_DEVICE f32 least(f32 a, f32 b) { return ::fminf(a, b); }
WL_DEVICE f32 greatest(f32 a, f32 b) { return ::fmaxf(a, b); }

WL_DEVICE f32 binary_exponential(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

WL_DEVICE f32 reciprocal(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#else
WL_DEVICE f32 least(f32 a, f32 b) { return __builtin_fminf(a, b); }
WL_DEVICE f32 greatest(f32 a, f32 b) { return __builtin_fmaxf(a, b); }
#if defined(__HIPSIM__)
WL_DEVICE f32 binary_exponential(f32 x) { return __builtin_exp2f(x); }
WL_DEVICE f32 reciprocal(f32 x) { return 1 / x; }
#else
WL_DEVICE f32 binary_exponential(f32 x) { return __builtin_amdgcn_exp2f(x); }
WL_DEVICE f32 reciprocal(f32 x) { return __builtin_amdgcn_rcpf(x); }
#endif
#endif

}  // namespace wl::rough
