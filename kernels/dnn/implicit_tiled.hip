// The portable implicit GEMM: GEMM's main loop, fed by gathers.
#include "gather.h"

namespace wl {

template <class T>
struct ImplicitParams {
  TileGrid grid;
  Output<Result<T>> output;
  // The second is the filter going forward, and dy for a weight gradient.
  Gathered<T> input, second;
  Slides slides;
  Counter windows, taps;
};

// Forward. A step of the depth is a few channels at one tap. The taps change fastest, so that
// their pixels are still in the cache.
template <class Config>
struct ImplicitTiled : PortableLoop<Config> {
  using T = typename Config::Element;
  using Params = ImplicitParams<T>;
  static constexpr int depth = Config::tile_depth, threads = PortableLoop<Config>::threads;

  class Windows {
   public:
    WL_DEVICE Windows(const Params& p, const Tile& tile, int first_step) : p(p), step(first_step) {
      const u32 group = u32(tile.batch);
#pragma unroll
      for (int i = 0; i < Own::rows; ++i) {
        // Rows past the end repeat the last one. Their sums are never written.
        corners[i] =
            p.slides.corner(p.windows[u32(tile.row) + smaller(Own::row(i), tile.rows - 1)]);
        offsets[i] = group * p.input.group_stride + corners[i].offset(p.input.strides);
        corners[i].rest = 0;
      }
    }

    WL_DEVICE void fetch() {
      const Point<u32> tap = p.taps[step++];
      const u32 to_tap = p.slides.moved({}, tap).offset(p.input.strides);
#pragma unroll
      for (int i = 0; i < Own::rows; ++i) {
        const bool is_inside = p.input.holds(p.slides.moved(corners[i], tap));
        p.input.read(own, i, offsets[i] + to_tap, is_inside, tap.rest * depth);
      }
    }

    template <class Panel>
    WL_DEVICE void stash(Panel& panel) const {
      own.template stash<false>(panel);
    }

   private:
    using Own = Share<T, Config::tile_rows, depth, threads, Config::channels_last>;

    const Params& p;
    u32 step;
    Point<u32> corners[Own::rows];
    u32 offsets[Own::rows];
    Own own;
  };

  class Filters {
   public:
    WL_DEVICE Filters(const Params& p, const Tile& tile, int first_step)
        : p(p),
          step(first_step),
          offset(u32(tile.batch) * p.second.group_stride),
          first(int(tile.column)) {}

    WL_DEVICE void fetch() {
      const Point<u32> tap = p.taps[step++];
#pragma unroll
      for (int i = 0; i < Own::rows; ++i) {
        const Point<u32> at = {tap.x, tap.y, tap.z, tap.rest * depth + Own::row(i)};
        const bool is_inside = at.rest < p.second.shape.rest;
        p.second.read(own, i, offset + at.offset(p.second.strides), is_inside, first);
      }
    }

    template <class Panel>
    WL_DEVICE void stash(Panel& panel) const {
      own.template stash<true>(panel);
    }

   private:
    using Own = Share<T, depth, Config::tile_columns, threads, true>;

    const Params& p;
    u32 step, offset;
    int first;
    Own own;
  };

  static WL_DEVICE void run(const Params& p) { ImplicitTiled::template solve<Windows, Filters>(p); }
};

// The weight gradient. A tile is for one tap, and the depth runs over the windows.
template <class Config>
struct ImplicitTiledWeights : PortableLoop<Config> {
  using T = typename Config::Element;
  using Params = ImplicitParams<T>;
  static constexpr int depth = Config::tile_depth, threads = PortableLoop<Config>::threads;

  // Reads x under the tile's tap, or dy.
  template <bool IsInput>
  class Pixels {
   public:
    WL_DEVICE Pixels(const Params& p, const Tile& tile, int first_step)
        : p(p), tap(p.taps[u32(tile.batch)]), first(int(IsInput ? tile.column : tile.row)) {
      offset = tap.rest * tensor().group_stride;
      next = first_step * depth + Own::row(0);
    }

    WL_DEVICE void fetch() {
#pragma unroll
      for (int i = 0; i < Own::rows; ++i) {
        const Point<u32> window = p.windows[next + i * Own::row_lanes];
        const Point<u32> at = IsInput ? p.slides.moved(p.slides.corner(window), tap) : window;
        const bool is_inside = IsInput ? p.input.holds(at) : at.rest < p.second.shape.rest;
        tensor().read(own, i, offset + at.offset(tensor().strides), is_inside, first);
      }
      next += depth;
    }

    template <class Panel>
    WL_DEVICE void stash(Panel& panel) const {
      own.template stash<true>(panel);
    }

   private:
    static constexpr int channels = IsInput ? Config::tile_columns : Config::tile_rows;
    using Own = Share<T, depth, channels, threads, Config::channels_last>;

    WL_DEVICE const Gathered<T>& tensor() const { return IsInput ? p.input : p.second; }

    const Params& p;
    Point<u32> tap;
    int first;
    u32 offset, next;
    Own own;
  };

  static WL_DEVICE void run(const Params& p) {
    ImplicitTiledWeights::template solve<Pixels<false>, Pixels<true>>(p);
  }
};

}  // namespace wl
