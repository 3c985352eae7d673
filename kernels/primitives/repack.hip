// Copies one or two strided tensors into lines of whole, aligned packs, for kernels that need them.
// It pads the lines with zeros, and can widen the elements or split them into planes on the way.
#include "elementary.h"
#include "fp8.h"
#include "operands.h"
#include "split.h"

namespace wl {

template <class Config>
struct Repack {
  using T = typename Config::Element;
  using Into = typename Config::Into;
  static constexpr int threads = 256, blocks_per_unit = 4, pack = 16 / sizeof(Into);

  // Threads count through the axes in order, and each writes one pack of a line. Only the axes
  // along the line have a `position_step`.
  struct Axis {
    i64 from_stride;
    Divisor extent;
    u32 into_stride, position_step, member_step;
  };
  struct Copy {
    Origin<const T> from;
    Pack<Into, pack>* into;
    Axis axes[7];
    i64 element_stride;
    u32 rank, line_length, packs, plane_packs;
  };

  struct Params {
    Copy copies[2];
    u32 blocks_of_first;
  };

  static WL_DEVICE void run(const Params& p) {
    const bool is_second = block_id() >= p.blocks_of_first;
    copy(p.copies[is_second], (block_id() - is_second * p.blocks_of_first) * threads + thread_id());
  }

 private:
  static WL_DEVICE void copy(const Copy& p, u32 rest) {
    if (rest >= p.packs) return;
    i64 offset = 0;
    u32 into = 0, position = 0, member = 0;
#pragma unroll
    for (u32 index = 0; index < 7; ++index) {
      if (index >= p.rank) break;
      const Axis& axis = p.axes[index];
      const auto [later, digit] = axis.extent.divide(rest);
      offset += digit * axis.from_stride;
      into += digit * axis.into_stride;
      position += digit * axis.position_step;
      member += digit * axis.member_step;
      rest = later;
    }
    if (position >= p.line_length) return;

    const T* const from = p.from[member] + offset;
    Pack<T, pack> values = {};
    if (p.element_stride == 1 && position + pack <= p.line_length && is_aligned<pack>(from)) {
      values = load<pack>(from);
    } else {
#pragma unroll
      for (int i = 0; i < pack; ++i) {
        if (position + i < p.line_length) values.at[i] = from[i * p.element_stride];
      }
    }
    if constexpr (is_same<T, Into>) {
      p.into[into] = values;
    } else if constexpr (sizeof(T) < sizeof(Into)) {
      p.into[into] = narrowed<Into>(widened(values));
    } else {
      const auto parts = split(values);
#pragma unroll
      for (int plane = 0; plane < split_planes; ++plane) {
        p.into[plane * i64(p.plane_packs) + into] = bit_cast<Pack<Into, pack>>(parts.planes[plane]);
      }
    }
  }
};

}  // namespace wl
