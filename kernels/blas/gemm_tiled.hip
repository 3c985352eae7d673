// The portable GEMM: any sizes, strides and alignment.
#include "gemm_output.h"
#include "tiled_product.h"

namespace wl {

// A line is a row of A or a column of B.
template <class T>
struct MatrixInput {
  Origin<const T> origin;
  i64 line_stride, depth_stride;
  u32 is_conjugated;
};

// Each thread reads packs of four along the operand's finer stride: in one access where the panel
// is whole and aligned, and one by one elsewhere.
template <class T, int Lines, int Depth, int Threads, bool AlongDepth>
class MatrixLoader {
  static constexpr int packs_across = (AlongDepth ? Depth : Lines) / 4;
  static constexpr int pass_height = Threads / packs_across;
  static constexpr int passes = (AlongDepth ? Lines : Depth) / pass_height;
  static_assert(Threads % packs_across == 0 && passes * Threads * 4 == Lines * Depth);

 public:
  WL_DEVICE MatrixLoader(const MatrixInput<T>& input, i64 batch, i64 first_line, int lines)
      : input(input), lines(lines) {
    const T* corner = input.origin[batch] + first_line * input.line_stride;
    next = corner + across() * fine_stride() + down() * coarse_stride();
    is_wide =
        lines == Lines && fine_stride() == 1 && coarse_stride() % 4 == 0 && is_aligned<4>(corner);
  }

  WL_DEVICE void fetch(int depth) {
    if (is_wide && depth == Depth) {
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) {
        packs[pass] = load<4>(next + pass * pass_height * coarse_stride());
      }
    } else {
      const int width = (AlongDepth ? depth : lines) - across();
      const int height = (AlongDepth ? lines : depth) - down();
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) {
        const T* start = next + pass * pass_height * coarse_stride();
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const bool is_inside = pass * pass_height < height && i < width;
          packs[pass].at[i] = is_inside ? start[i * fine_stride()] : T{};
        }
      }
    }
    next += Depth * input.depth_stride;
  }

  WL_DEVICE void stash(Panel<Wide<T>, Lines, Depth>& panel) const {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const int coarse = down() + pass * pass_height;
      Pack<Wide<T>, 4> wide;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        wide.at[i] = conjugate_if(input.is_conjugated, widen(packs[pass].at[i]));
        if constexpr (AlongDepth) panel.at[across() + i][coarse] = wide.at[i];
      }
      if constexpr (!AlongDepth) store(&panel.at[coarse][across()], wide);
    }
  }

 private:
  static WL_DEVICE int across() { return thread_id() % packs_across * 4; }
  static WL_DEVICE int down() { return thread_id() / packs_across; }
  WL_DEVICE i64 fine_stride() const { return AlongDepth ? input.depth_stride : input.line_stride; }
  WL_DEVICE i64 coarse_stride() const {
    return AlongDepth ? input.line_stride : input.depth_stride;
  }

  const MatrixInput<T>& input;
  const T* next;
  int lines;
  bool is_wide;
  Pack<T, 4> packs[passes];
};

template <class Config>
struct GemmTiled : TiledProduct<Config> {
  using T = typename Config::Element;
  using Product = TiledProduct<Config>;

  struct Params {
    TileGrid grid;
    GemmOutput<T> output;
    MatrixInput<T> a, b;
  };

  template <int Lines, bool AlongDepth>
  using Loader = MatrixLoader<T, Lines, Config::tile_depth, Product::threads, AlongDepth>;

  static WL_DEVICE void run(const Params& p) {
    using A = Loader<Config::tile_rows, Config::a_along_depth>;
    using B = Loader<Config::tile_columns, Config::b_along_depth>;
    Product::solve(
        p, [&](const Tile& tile) { return A(p.a, tile.batch, tile.row, tile.rows); },
        [&](const Tile& tile) { return B(p.b, tile.batch, tile.column, tile.columns); });
  }
};

}  // namespace wl
