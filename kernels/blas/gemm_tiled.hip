// GEMM through registers and shared memory, with or without matrix instructions: any sizes, strides
// and alignment.
#include "gemm_output.h"
#include "matrix_product.h"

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
  static constexpr bool is_along_depth = AlongDepth;

  WL_DEVICE MatrixLoader(const MatrixInput<T>& input, i64 batch, i64 first_line, int lines)
      : input(input), lines(lines) {
    const T* corner = input.origin[batch] + first_line * input.line_stride;
    next = corner + across() * fine_stride() + down() * coarse_stride();
    is_wide =
        lines == Lines && fine_stride() == 1 && coarse_stride() % 4 == 0 && is_aligned<4>(corner);
  }

  WL_DEVICE void fetch(int depth) {
    const i64 pass_stride = afresh(pass_height * coarse_stride());
    if (is_wide && depth == Depth) {
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) {
        packs[pass] = load_four(next + pass * pass_stride);
      }
    } else {
      const int width = afresh((AlongDepth ? depth : lines) - across());
      const int height = afresh((AlongDepth ? lines : depth) - down());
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
    next += Depth * input.depth_stride;
  }

  template <class Panel>
  WL_DEVICE void stash(Panel& panel) const {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      auto pack = bit_cast<Pack<T, 4>>(packs[pass]);
#pragma unroll
      for (T& element : pack.at) element = conjugate_if(input.is_conjugated, element);
      panel.template put<AlongDepth>(down() + pass * pass_height, across(), pack);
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
  Four<T> packs[passes];
};

template <class Config>
struct GemmTiled : Product<Config> {
  using T = typename Config::Element;

  struct Params {
    TileGrid grid;
    GemmOutput<T> output;
    MatrixInput<T> a, b;
  };

  template <int Lines, bool AlongDepth>
  using Loader = MatrixLoader<T, Lines, Config::tile_depth, Product<Config>::threads, AlongDepth>;

  static WL_DEVICE void run(const Params& p) {
    using A = Loader<Config::tile_rows, Config::a_along_depth>;
    using B = Loader<Config::tile_columns, Config::b_along_depth>;
    Product<Config>::solve(
        p, [&](const Tile& tile) { return A(reread(p).a, tile.batch, tile.row, tile.rows); },
        [&](const Tile& tile) { return B(reread(p).b, tile.batch, tile.column, tile.columns); });
  }
};

// Tiles on matrix instructions have names of their own in the catalogue.
template <class Config>
using GemmMatrix = GemmTiled<Config>;

}  // namespace wl
