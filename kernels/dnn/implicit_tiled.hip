// The portable implicit GEMM: GEMM's main loop, fed by gathers. Offsets have 32 bits.
#include "convolution.h"
#include "tiled_product.h"

namespace wl {

// One step of the depth.
struct Tap {
  u32 channel, y, x;
};

// Counts through taps in the order that the input's memory favours.
template <bool ChannelsLast>
struct Taps {
  Divisor channels, height, width;

  WL_DEVICE Tap operator[](u32 depth) const {
    if constexpr (ChannelsLast) {
      const Division in_tap = channels.divide(depth), in_row = width.divide(in_tap.quotient);
      return {in_tap.remainder, in_row.quotient, in_row.remainder};
    } else {
      const Division in_row = width.divide(depth), in_plane = height.divide(in_row.quotient);
      return {in_plane.quotient, in_plane.remainder, in_row.remainder};
    }
  }
};

// Offsets wrap round as unsigned numbers, and are right whenever they are inside the tensor.
template <class T>
struct Gathered {
  const T* data;
  u32 group_stride, line_stride, channel_stride, y_stride, x_stride;

  WL_DEVICE u32 offset(u32 channel, u32 y, u32 x) const {
    return channel * channel_stride + y * y_stride + x * x_stride;
  }
};

template <class T>
struct Input {
  Gathered<T> tensor;
  Windows windows;
  u32 height, width;

  struct Line {
    u32 offset, y, x;
  };

  WL_DEVICE Line line(u32 group, u32 index) const {
    const Pixel corner = windows.corner(index);
    const u32 y = corner.y, x = corner.x;
    return {
        group * tensor.group_stride + corner.image * tensor.line_stride + tensor.offset(0, y, x), y,
        x};
  }

  WL_DEVICE T read(const Line& line, const Tap& tap) const {
    const u32 y = tap.y * windows.dilation_y, x = tap.x * windows.dilation_x;
    const bool is_inside = line.y + y < height && line.x + x < width;
    return is_inside ? tensor.data[int(line.offset + tensor.offset(tap.channel, y, x))] : T{};
  }
};

template <class T>
struct Filter {
  Gathered<T> tensor;

  using Line = u32;

  WL_DEVICE Line line(u32 group, u32 index) const {
    return group * tensor.group_stride + index * tensor.line_stride;
  }

  WL_DEVICE T read(Line line, const Tap& tap) const {
    return tensor.data[int(line + tensor.offset(tap.channel, tap.y, tap.x))];
  }
};

// Each thread keeps to a few lines, and reads a few depths of each in every panel.
template <class T, class Source, class Order, int Lines, int Depth, int Threads, bool AlongDepth>
class GatherLoader {
  static constexpr int depth_lanes = AlongDepth ? Depth / 4 : Threads / Lines;
  static constexpr int line_lanes = Threads / depth_lanes;
  static constexpr int own_lines = Lines / line_lanes, own_depths = Depth / depth_lanes;
  static_assert(own_lines * own_depths * Threads == Lines * Depth);

 public:
  WL_DEVICE GatherLoader(const Source& source, const Order& taps, i64 group, i64 first, int count)
      : source(source), taps(taps), next_depth(first_depth()) {
#pragma unroll
    for (int i = 0; i < own_lines; ++i) {
      // Lines past the end repeat the last one. Their sums are never written.
      const int line = smaller(first_line() + i * line_lanes, count - 1);
      lines[i] = source.line(u32(group), u32(first + line));
    }
  }

  WL_DEVICE void fetch(int depth) {
#pragma unroll
    for (int j = 0; j < own_depths; ++j) {
      const Tap tap = taps[next_depth + j * depth_lanes];
      const bool is_inside = first_depth() + j * depth_lanes < depth;
#pragma unroll
      for (int i = 0; i < own_lines; ++i) {
        values[i][j] = is_inside ? source.read(lines[i], tap) : T{};
      }
    }
    next_depth += Depth;
  }

  WL_DEVICE void stash(Panel<Wide<T>, Lines, Depth>& panel) const {
#pragma unroll
    for (int j = 0; j < own_depths; ++j) {
#pragma unroll
      for (int i = 0; i < own_lines; ++i) {
        panel.at[first_depth() + j * depth_lanes][first_line() + i * line_lanes] =
            widen(values[i][j]);
      }
    }
  }

 private:
  static WL_DEVICE int first_depth() {
    return AlongDepth ? thread_id() % depth_lanes : thread_id() / line_lanes;
  }
  static WL_DEVICE int first_line() {
    return AlongDepth ? thread_id() / depth_lanes : thread_id() % line_lanes;
  }

  const Source& source;
  const Order& taps;
  u32 next_depth;
  typename Source::Line lines[own_lines];
  T values[own_lines][own_depths];
};

template <class Config>
struct ImplicitTiled : TiledProduct<Config> {
  using T = typename Config::Element;
  using Product = TiledProduct<Config>;
  using Order = Taps<Config::channels_last>;

  struct Params {
    TileGrid grid;
    ImageOutput<T> output;
    Filter<T> filter;
    Input<T> input;
    Order taps;
  };

  template <class Source, int Lines, bool AlongDepth>
  using Loader =
      GatherLoader<T, Source, Order, Lines, Config::tile_depth, Product::threads, AlongDepth>;

  static WL_DEVICE void run(const Params& p) {
    using A = Loader<Input<T>, Config::tile_rows, Config::channels_last>;
    using B = Loader<Filter<T>, Config::tile_columns, true>;
    Product::solve(
        p, [&](const Tile& tile) { return A(p.input, p.taps, tile.batch, tile.row, tile.rows); },
        [&](const Tile& tile) {
          return B(p.filter, p.taps, tile.batch, tile.column, tile.columns);
        });
  }
};

}  // namespace wl
