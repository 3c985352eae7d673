// GEMM in plain multiply-adds: any GPU, sizes, strides and alignment.
#include "gemm.h"
#include "portable_loop.h"

namespace wl {

// Each thread reads packs of four along the operand's finer stride: in one access where the panel
// is whole and aligned, and one by one elsewhere.
template <class Config, bool IsA>
class StridedLoader {
  using T = typename Config::Element;
  static constexpr int step_depth = Config::tile_depth, threads = PortableLoop<Config>::threads;
  static constexpr int tile_lines = IsA ? Config::tile_rows : Config::tile_columns;
  static constexpr bool along_depth = IsA ? Config::a_along_depth : Config::b_along_depth;
  static constexpr int packs_across = (along_depth ? step_depth : tile_lines) / 4;
  static constexpr int pass_height = threads / packs_across;
  static constexpr int passes = (along_depth ? tile_lines : step_depth) / pass_height;
  static_assert(threads % packs_across == 0 && passes * threads * 4 == tile_lines * step_depth);

 public:
  WL_DEVICE StridedLoader(const TiledGemm<Config>& p, const Tile& tile, int first_step)
      : input(IsA ? p.a : p.b), step(first_step), lines(IsA ? tile.rows : tile.columns) {
    const T* corner = input.at(tile.batch, IsA ? tile.row : tile.column, i64(step) * step_depth);
    next = corner + across() * fine_stride() + down() * coarse_stride();
    is_wide = lines == tile_lines && fine_stride() == 1 && coarse_stride() % 4 == 0 &&
              is_aligned<4>(corner);
  }

  WL_DEVICE void fetch() {
    const int depth = capped(input.depth - i64(step++) * step_depth, step_depth);
    const i64 pass_stride = afresh(pass_height * coarse_stride());
    if (is_wide && depth == step_depth) {
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) {
        packs[pass] = load_four(next + pass * pass_stride);
      }
    } else {
      const int width = afresh((along_depth ? depth : lines) - across());
      const int height = afresh((along_depth ? lines : depth) - down());
      const i64 stride = afresh(fine_stride());
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) {
        const T* start = next + pass * pass_stride;
        Pack<T, 4> pack;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const bool is_inside = pass * pass_height < height && i < width;
          pack.at[i] = is_inside ? start[i * stride] : T{};
        }
        packs[pass] = bit_cast<Four<T>>(pack);
      }
    }
    next += step_depth * input.depth_stride;
  }

  template <class Panel>
  WL_DEVICE void stash(Panel& panel) const {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      auto pack = bit_cast<Pack<T, 4>>(packs[pass]);
#pragma unroll
      for (T& element : pack.at) element = conjugate_if(input.is_conjugated, element);
      panel.template put<along_depth>(down() + pass * pass_height, across(), pack);
    }
  }

 private:
  static WL_DEVICE int across() { return thread_id() % packs_across * 4; }
  static WL_DEVICE int down() { return thread_id() / packs_across; }
  WL_DEVICE i64 fine_stride() const { return along_depth ? input.depth_stride : input.line_stride; }
  WL_DEVICE i64 coarse_stride() const {
    return along_depth ? input.line_stride : input.depth_stride;
  }

  const Lines<T>& input;
  const T* next;
  int step, lines;
  bool is_wide;
  Four<T> packs[passes];
};

template <class Config>
struct GemmTiled : PortableLoop<Config> {
  using Params = TiledGemm<Config>;

  static WL_DEVICE void run(const Params& p) {
    GemmTiled::template solve<StridedLoader<Config, true>, StridedLoader<Config, false>>(p);
  }
};

}  // namespace wl
