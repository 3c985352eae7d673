// A 1 × 1 convolution in any direction, as a GEMM on the tensors where they lie.
#include "gather.h"

namespace wl {

// One side of a matrix: channels, or the pixels of one image after another.
struct Side {
  Divisor run;
  u32 stride, run_stride, count;

  WL_DEVICE u32 offset(u32 index) const {
    const Division at = run.divide(index);
    return at.quotient * run_stride + at.remainder * stride;
  }
};

template <class T>
struct Matrix {
  const T* data;
  // The finer side is made of whole, aligned packs if the matrix is wide.
  Side coarse, fine;
  u32 group_stride, is_wide;
};

template <class Config>
struct Pointwise : PortableLoop<Config> {
  using T = typename Config::Element;
  static constexpr int depth = Config::tile_depth, threads = PortableLoop<Config>::threads;

  struct Params {
    TileGrid grid;
    Output<Result<T>> output;
    Matrix<T> a, b;
  };

  template <bool IsA, int Lines, bool AlongDepth>
  class Loader {
   public:
    WL_DEVICE Loader(const Params& p, const Tile& tile, int first_step) : matrix(IsA ? p.a : p.b) {
      const u32 line = u32(IsA ? tile.row : tile.column);
      const u32 first = first_step * depth;
      group_offset = u32(tile.batch) * matrix.group_stride;
      coarse = (AlongDepth ? line : first) + Own::row(0);
      fine = (AlongDepth ? first : line) + Own::column(0);
    }

    WL_DEVICE void fetch() {
#pragma unroll
      for (int i = 0; i < Own::rows; ++i) {
        const u32 row = coarse + i * Own::row_lanes;
        const u32 offset = group_offset + matrix.coarse.offset(row);
        const u32 end = row < matrix.coarse.count ? matrix.fine.count : 0;
        const auto place = [&](int k) {
          return matrix.data + int(offset + matrix.fine.offset(fine + k));
        };
        own.at[i][0] = {};
        if (matrix.is_wide) {
          if (fine < end) own.at[i][0] = load_four(place(0));
          continue;
        }
        Pack<T, 4> pack = {};
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          if (fine + k < end) pack.at[k] = *place(k);
        }
        own.at[i][0] = bit_cast<Four<T>>(pack);
      }
      (AlongDepth ? fine : coarse) += depth;
    }

    template <class Panel>
    WL_DEVICE void stash(Panel& panel) const {
      own.template stash<!AlongDepth>(panel);
    }

   private:
    using Own = Share<T, AlongDepth ? Lines : depth, AlongDepth ? depth : Lines, threads, true>;

    const Matrix<T>& matrix;
    u32 group_offset, coarse, fine;
    Own own;
  };

  static WL_DEVICE void run(const Params& p) {
    Pointwise::template solve<Loader<true, Config::tile_rows, Config::a_along_depth>,
                              Loader<false, Config::tile_columns, Config::b_along_depth>>(p);
  }
};

}  // namespace wl
