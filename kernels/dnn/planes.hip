// Splits an f32 tensor into the planes of split.h, with its channels last.
#include "counting.h"
#include "finishing.h"
#include "split.h"

namespace wl {

template <class Config>
struct Planes {
  static constexpr int threads = 256, blocks_per_unit = 4, pack = 8;

  // Each step of the walk is one pack of channels.
  struct Place {
    int from, into, channels_left;
  };
  struct Params {
    const f32* from;
    bf16* into;
    i64 plane_stride;
    Walk<Place> packs;
    int channel_stride;
  };

  static WL_DEVICE void run(const Params& p) {
    const u32 index = block_id() * threads + thread_id();
    if (index >= p.packs.count) return;
    const Place at = p.packs[index];
    if (at.channels_left <= 0) return;
    const Run<f32> run = {const_cast<f32*>(p.from) + at.from, p.channel_stride, at.channels_left};
    const Split<pack> split(run.template read<pack>());
#pragma unroll
    for (int plane = 0; plane < split_planes; ++plane) {
      store(p.into + plane * p.plane_stride + at.into, split.planes[plane]);
    }
  }
};

}  // namespace wl
