// GEMM on MFMA, WMMA and mma.sync. Both operands are contiguous along their lines or across them.
#include "gemm.h"
#include "matrix_loop.h"

namespace wl {

template <class Config>
struct GemmMatrix : MatrixLoop<Config, Config::a_along_depth, Config::b_along_depth> {
  using T = typename Config::Element;
  using Params = TiledGemm<Config>;
  static constexpr int step_depth = Config::tile_depth;

  // Takes the last step first, so that only whole steps are left for the loop.
  template <class Shared>
  class Input {
   public:
    WL_DEVICE Input(const Lines<T>& lines, i64 member, i64 first, int count, const WorkTile& work)
        : offsets(u32(Shared::is_along_depth ? lines.line_stride : lines.depth_stride) * sizeof(T),
                  count),
          start(uniform(reinterpret_cast<const u8*>(
              lines.at(member, first, (work.first_step + work.steps - 1) * step_depth)))),
          step_bytes((Shared::is_along_depth ? 1 : u32(lines.depth_stride)) * step_depth *
                     sizeof(T)),
          leap(i64(step_bytes) * (1 - work.steps)) {}

    // The count is negative until the last step has passed, and its sign is the bound.
    WL_DEVICE Buffer buffer(int step) const { return {start, step & absent}; }
    WL_DEVICE u32 offset(int i, bool is_first, int last_depth) const {
      return is_first ? offsets(i, last_depth, Shared::pinned_thread()) : offsets(i);
    }
    WL_DEVICE void advance() { start += leap, leap = step_bytes; }

   private:
    ChunkOffsets<Shared> offsets;
    const u8* start;
    u32 step_bytes;
    i64 leap;
  };

  template <class A, class B>
  class Loader {
   public:
    WL_DEVICE Loader(const Params& p, const Tile& tile, const WorkTile& work)
        : a(p.a, tile.batch, tile.row, tile.rows, work),
          b(p.b, tile.batch, tile.column, tile.columns, work),
          step(-work.steps),
          last_depth(int(p.grid.depth) - (work.first_step + work.steps - 1) * step_depth) {}

    WL_DEVICE Buffer buffer_a() const { return a.buffer(step); }
    WL_DEVICE Buffer buffer_b() const { return b.buffer(step); }
    WL_DEVICE u32 offset_a(int i, bool is_first) const { return a.offset(i, is_first, last_depth); }
    WL_DEVICE u32 offset_b(int i, bool is_first) const { return b.offset(i, is_first, last_depth); }
    WL_DEVICE void advance() { a.advance(), b.advance(), ++step; }

   private:
    Input<A> a;
    Input<B> b;
    int step, last_depth;
  };

  static WL_DEVICE void run(const Params& p) { GemmMatrix::template solve<Loader>(p); }
};

}  // namespace wl
