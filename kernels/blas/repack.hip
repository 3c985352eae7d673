// Copies a strided array of up to four axes into aligned lines, for kernels that need them. It can
// split f32 into planes on the way.
#include "split.h"

namespace wl {

template <class Config>
struct Repack {
  using T = typename Config::Element;
  static constexpr int threads = 256, blocks_per_unit = 4;
  static constexpr int pack = 16 / (Config::splits ? sizeof(bf16) : sizeof(T));

  // Threads count through the axes in order, and each writes one pack of a line. The axis along
  // the line counts packs, and is the only one with a `position_step`.
  struct Axis {
    i64 from_stride, into_stride;
    Divisor extent;
    u32 position_step;
  };
  struct Params {
    const T* from;
    void* into;
    Axis axes[4];
    i64 element_stride;
    u32 line_length, packs, plane_packs;
  };

  static WL_DEVICE void run(const Params& p) {
    u32 rest = block_id() * threads + thread_id();
    if (rest >= p.packs) return;
    const T* from = p.from;
    i64 into = 0;
    u32 position = 0;
#pragma unroll
    for (const Axis& axis : p.axes) {
      const Division digit = axis.extent.divide(rest);
      from += digit.remainder * axis.from_stride;
      into += digit.remainder * axis.into_stride;
      position += digit.remainder * axis.position_step;
      rest = digit.quotient;
    }
    Pack<T, pack> values = {};
    if (p.element_stride == 1 && position + pack <= p.line_length && is_aligned<pack>(from)) {
      values = load<pack>(from);
    } else {
#pragma unroll
      for (int i = 0; i < pack; ++i) {
        if (position + i < p.line_length) values.at[i] = from[i * p.element_stride];
      }
    }
    if constexpr (Config::splits) {
      const Split<pack> split(values);
#pragma unroll
      for (int plane = 0; plane < split_planes; ++plane) {
        store(static_cast<bf16*>(p.into) + plane * i64(p.plane_packs) * pack + into,
              split.planes[plane]);
      }
    } else {
      store(static_cast<T*>(p.into) + into, values);
    }
  }
};

}  // namespace wl
