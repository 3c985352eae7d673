// Convolutions on MFMA, WMMA and mma.sync. Every tensor's channels come in whole, aligned chunks.
// Strides count bytes, and wrap round as unsigned numbers.
#include "matrix_loop.h"

namespace wl {

struct Phase {
  // Counts the steps of a tap as x, and then the filter's width, height and depth.
  Counter steps;
  // The pixel under the first tap of the first window.
  Point<int> origin;
  // Where its filter starts, and how far apart the taps lie there.
  int filter_offset;
  Point<int> tap_strides;
  // The taps along each axis.
  Point<u32> taps;
};

template <class Config>
struct ImplicitMatrixParams {
  TileGrid grid;
  Output<typename Config::Result> output;
  // The second is the filter going forward, and dy for a weight gradient.
  const u8 *input, *second;
  Point<u32> shape, strides, step;
  Point<int> dilation;
  Counter windows;
  Phase phases[most_phases];
  u32 input_group_stride, second_group_stride, second_pitch;
  int channels;

  WL_DEVICE Point<u32> corner(const Point<u32>& window) const {
    return {window.x * step.x, window.y * step.y, window.z * step.z, window.rest};
  }

  WL_DEVICE Point<u32> under(const Phase& phase, const Point<u32>& step) const {
    return {phase.origin.x + step.y * dilation.x, phase.origin.y + step.z * dilation.y,
            phase.origin.z + step.rest * dilation.z, 0};
  }

  WL_DEVICE bool has_pixel(const Point<u32>& corner, const Point<u32>& tap) const {
    return (corner.x + tap.x < shape.x) & (corner.y + tap.y < shape.y) &
           (corner.z + tap.z < shape.z);
  }
};

// Forward. A step is some channels of one tap. A phase of a data gradient has a transposed filter.
template <class Config>
struct ImplicitMatrix : MatrixLoop<Config, true, !Config::filter_is_transposed> {
  using Params = ImplicitMatrixParams<Config>;
  static constexpr int step_depth = Config::tile_depth, size = sizeof(typename Config::Element);

  template <class A, class B>
  class Loader {
   public:
    WL_DEVICE Loader(const Params& p, const Tile& tile, const WorkTile& work)
        : p(p),
          phase(p.phases[p.output.members_in_phase.divide(u32(tile.batch)).quotient]),
          filters(p.second_pitch, tile.columns),
          filter_step(B::is_along_depth ? step_depth * size : step_depth * p.second_pitch),
          next_step(work.first_step),
          end(work.first_step + work.steps) {
      const u32 group = p.output.members_in_phase.divide(u32(tile.batch)).remainder;
      first_input = p.input + group * p.input_group_stride;
      first_filter = p.second + phase.filter_offset + group * p.second_group_stride +
                     u32(tile.column) * (B::is_along_depth ? p.second_pitch : size);
      place_windows(tile);
      begin_tap();
    }

    WL_DEVICE Buffer buffer_a() const { return {input}; }
    WL_DEVICE Buffer buffer_b() const { return {filter}; }
    WL_DEVICE u32 offset_a(int i, bool) const {
      return (outside[i] & tap_bits) == 0 && A::depth(i) < left ? corners[i] : absent;
    }
    WL_DEVICE u32 offset_b(int i, bool) const { return filters(i, left); }

    WL_DEVICE void advance() {
      input += step_depth * size, filter += filter_step, left -= step_depth;
      if (__builtin_expect(left <= 0, false)) begin_tap();
    }

   private:
    // A window has a bit for each tap along each axis, which says that it lies over the padding.
    WL_DEVICE void place_windows(const Tile& tile) {
      Point<u32> at[A::chunks];
      const u32 thread = A::pinned_thread();
#pragma unroll
      for (int i = 0; i < A::chunks; ++i) {
        at[i] = p.corner(p.windows[u32(tile.row) + A::line(i, thread)]);
        corners[i] = at[i].offset(p.strides) + A::depth(i, thread) * size;
        outside[i] = A::line(i, thread) < tile.rows ? 0 : ~0u;
      }
      u32 bit = 1;
      const auto mark = [&](u32 Point<u32>::* axis, int origin, int dilation) {
#pragma unroll 1
        for (u32 tap = 0; tap < phase.taps.*axis; ++tap, bit *= 2, origin += dilation) {
#pragma unroll
          for (int i = 0; i < A::chunks; ++i) {
            if (at[i].*axis + origin >= p.shape.*axis) outside[i] |= bit;
          }
        }
      };
      mark(&Point<u32>::x, phase.origin.x, p.dilation.x);
      mark(&Point<u32>::y, phase.origin.y, p.dilation.y);
      mark(&Point<u32>::z, phase.origin.z, p.dilation.z);
    }

    // Takes the steps up to the end of a tap, or of the work tile.
    WL_DEVICE void begin_tap() {
      const Point<u32> at = phase.steps[next_step];
      const int steps = smaller<int>(phase.steps.x.value - at.x, end - next_step);
      left = smaller<int>(p.channels - at.x * step_depth, steps * step_depth);
      next_step += steps;
      input = first_input + int(p.under(phase, at).offset(p.strides) + at.x * step_depth * size);
      filter = first_filter + int(at.x * filter_step + at.y * phase.tap_strides.x +
                                  at.z * phase.tap_strides.y + at.rest * phase.tap_strides.z);
      const u32 after_y = phase.taps.x + phase.taps.y;
      tap_bits = 1u << at.y | 1u << (phase.taps.x + at.z) | 1u << (after_y + at.rest) % 32;
    }

    const Params& p;
    const Phase& phase;
    ChunkOffsets<B> filters;
    u32 filter_step, corners[A::chunks], outside[A::chunks], tap_bits;
    const u8 *first_input, *first_filter, *input, *filter;
    int next_step, end, left;
  };

  static WL_DEVICE void run(const Params& p) { ImplicitMatrix::template solve<Loader>(p); }
};

// Forward, for channels that fill no step. The depth counts the channels of one tap after another,
// as the phases' `steps` do here. So a step may hold several taps, and each thread finds its own.
template <class Config>
struct ImplicitMatrixNarrow : MatrixLoop<Config, true, true> {
  using Params = ImplicitMatrixParams<Config>;
  static constexpr int step_depth = Config::tile_depth, size = sizeof(typename Config::Element);

  template <class A, class B>
  class Loader {
   public:
    WL_DEVICE Loader(const Params& p, const Tile& tile, const WorkTile& work)
        : p(p),
          phase(p.phases[p.output.members_in_phase.divide(u32(tile.batch)).quotient]),
          depth(work.first_step * step_depth + A::depth(0)),
          end(smaller((work.first_step + work.steps) * u32(step_depth),
                      phase.steps.x.value * phase.taps.x * phase.taps.y * phase.taps.z)) {
      const u32 group = p.output.members_in_phase.divide(u32(tile.batch)).remainder;
      input = p.input + group * p.input_group_stride;
      filter = p.second + phase.filter_offset + group * p.second_group_stride +
               u32(tile.column) * p.second_pitch;
#pragma unroll
      for (int i = 0; i < A::chunks; ++i) {
        corners[i] = p.corner(p.windows[u32(tile.row) + A::line(i)]);
        windows[i] = corners[i].offset(p.strides);
        if (A::line(i) >= tile.rows) corners[i].y = absent;
      }
#pragma unroll
      for (int i = 0; i < B::chunks; ++i)
        filters[i] = B::line(i) < tile.columns ? B::line(i) * p.second_pitch : absent;
      find_tap();
    }

    WL_DEVICE Buffer buffer_a() const { return {input}; }
    WL_DEVICE Buffer buffer_b() const { return {filter}; }
    WL_DEVICE u32 offset_a(int i, bool) const {
      return p.has_pixel(corners[i], tap) ? windows[i] + in_window : absent;
    }
    WL_DEVICE u32 offset_b(int i, bool) const { return (filters[i] + in_filter) | past_end; }

    WL_DEVICE void advance() { depth += step_depth, find_tap(); }

   private:
    WL_DEVICE void find_tap() {
      const Point<u32> at = phase.steps[depth];
      tap = p.under(phase, at);
      in_window = tap.offset(p.strides) + at.x * size;
      in_filter = at.x * size + at.y * phase.tap_strides.x + at.z * phase.tap_strides.y +
                  at.rest * phase.tap_strides.z;
      past_end = depth < end ? 0 : absent, tap.x = depth < end ? tap.x : absent;
    }

    const Params& p;
    const Phase& phase;
    u32 depth, end;
    const u8 *input, *filter;
    Point<u32> corners[A::chunks], tap;
    u32 windows[A::chunks], filters[B::chunks], in_window, in_filter, past_end;
  };

  static WL_DEVICE void run(const Params& p) { ImplicitMatrixNarrow::template solve<Loader>(p); }
};

// The weight gradient. The depth counts windows, and the columns the channels of one tap after
// another, which the first phase's `steps` count instead.
template <class Config>
struct ImplicitMatrixWeights : MatrixLoop<Config, false, false> {
  using Params = ImplicitMatrixParams<Config>;
  static constexpr int step_depth = Config::tile_depth, size = sizeof(typename Config::Element);

  template <class A, class B>
  class Loader {
   public:
    WL_DEVICE Loader(const Params& p, const Tile& tile, const WorkTile& work)
        : p(p),
          gradients(p.second_pitch, tile.rows),
          input(p.input + u32(tile.batch) * p.input_group_stride),
          window(work.first_step * step_depth),
          left(smaller<int>(int(p.grid.depth) - window, work.steps * step_depth)) {
      gradient = p.second + u32(tile.batch) * p.second_group_stride + u32(tile.row) * size +
                 window * p.second_pitch;
#pragma unroll
      for (int i = 0; i < B::chunks; ++i) {
        const Point<u32> column = p.phases[0].steps[u32(tile.column) + B::line(i)];
        taps[i] = p.under(p.phases[0], column);
        offsets[i] = taps[i].offset(p.strides) + column.x * size;
        if (B::line(i) >= tile.columns) taps[i].x = absent;
      }
    }

    WL_DEVICE Buffer buffer_a() const { return {gradient}; }
    WL_DEVICE Buffer buffer_b() const { return {input}; }
    WL_DEVICE u32 offset_a(int i, bool) const { return gradients(i, left); }

    WL_DEVICE u32 offset_b(int i, bool) const {
      const Point<u32> at = corner(window + B::depth(i));
      const bool is_inside = p.has_pixel(at, taps[i]) && B::depth(i) < left;
      return is_inside ? at.offset(p.strides) + offsets[i] : absent;
    }

    WL_DEVICE void advance() {
      gradient += step_depth * p.second_pitch, window += step_depth, left -= step_depth;
    }

   private:
    WL_DEVICE Point<u32> corner(u32 index) const { return p.corner(p.windows[index]); }

    const Params& p;
    ChunkOffsets<A> gradients;
    const u8 *input, *gradient;
    Point<u32> taps[B::chunks];
    u32 offsets[B::chunks], window;
    int left;
  };

  static WL_DEVICE void run(const Params& p) { ImplicitMatrixWeights::template solve<Loader>(p); }
};

}  // namespace wl
