// A direct convolution for short sums, with any filter and layout. Threads count through the output
// as it lies in memory. Each may take several outputs: a strip of them, whose windows overlap, or
// some whose windows are cut alike by the padding.
#include "axes.h"
#include "counting.h"
#include "epilogue.h"

namespace wl {

template <class Config>
struct DirectShallow {
  using T = typename Config::Element;
  using Sum = Wide<T>;
  static constexpr int threads = 256, blocks_per_unit = Config::is_strip ? 3 : 4,
                       together = Config::together;

  // The offsets of an output and of its first terms, and the corner of its window.
  struct Place {
    int input, filter, output, channel, plane, row, column;
    // The outputs from this one on, along the axis that a thread takes several of.
    int left;
  };
  // The taps along a spatial axis, or the channels.
  struct Terms {
    int count, pixels;
    Divisor dilation;
    u32 input_step, filter_step;
  };
  struct Params {
    Epilogue<T> epilogue;
    const T *input, *filter;
    T* output;
    Walk<Place> places;
    // From one of a thread's outputs to the next, and the places between them.
    int input_step, filter_step, output_step, channel_step;
    Divisor spacing;
    // The host chooses which spatial axis is which.
    Terms channels, planes, rows, columns;
  };

  static WL_DEVICE void run(const Params& p) {
    const u32 index = block_id() * threads + thread_id();
    if (index >= p.places.count) return;
    const Place at = p.places[index];
    const int outputs = together == 1 ? 1 : rounded_up(at.left, p.spacing);
    Offsets corner = {u32(at.input), u32(at.filter)};
    const int planes = skip_padding(p.planes, at.plane, corner),
              rows = Config::is_strip ? p.rows.count : skip_padding(p.rows, at.row, corner),
              columns = skip_padding(p.columns, at.column, corner);
    // A thread's last output stands in for those that it lacks.
    Offsets first[together];
#pragma unroll
    for (int i = 0; i < together; ++i) {
      const u32 own = smaller(i, outputs - 1);
      first[i] = {corner.input + own * p.input_step,
                  corner.filter + (Config::shares_weights ? 0 : own * p.filter_step)};
    }

    Pack<Sum, 1> sums[together] = {};
    each(p.channels, p.channels.count, 1, {}, [&](Offsets channel, int) {
      each(p.planes, planes, 1, channel, [&](Offsets plane, int) {
        each(p.rows, rows, patch_rows, plane, [&](Offsets row, int height) {
          each(p.columns, columns, patch_columns, row, [&](Offsets patch, int width) {
            if constexpr (Config::is_strip) {
              const Offsets top = {corner.input + patch.input, corner.filter + patch.filter};
              add_to_strip(p, top, at.row + rows - height, height, width, sums);
            } else {
              add_patch(p, first, patch, height, width, sums);
            }
          });
        });
      });
    });
    p.epilogue.write(sums, outputs, [&](int i) {
      return Outputs<T>{
          {p.output + (at.output + i * p.output_step), 0, 1}, at.channel + i * p.channel_step, 0};
    });
  }

 private:
  // The taps whose loads are in flight at once.
  static constexpr int patch_rows = Config::patch_rows, patch_columns = Config::patch_columns;

  // They wrap round, and are right whenever they are inside the tensor.
  struct Offsets {
    u32 input, filter;

    WL_DEVICE Offsets moved(const Terms& terms, u32 by) const {
      return {input + by * terms.input_step, filter + by * terms.filter_step};
    }
  };

  static WL_DEVICE int rounded_up(int dividend, const Divisor& divisor) {
    return divisor.divide(larger(dividend, 0) + divisor.value - 1).quotient;
  }

  // Moves on to a window's first tap inside the image, and returns how many are.
  static WL_DEVICE int skip_padding(const Terms& terms, int corner, Offsets& offsets) {
    const int first = rounded_up(-corner, terms.dilation);
    offsets = offsets.moved(terms, first);
    return smaller(terms.count, rounded_up(terms.pixels - corner, terms.dilation)) - first;
  }

  // `visit` also gets how many terms are left.
  template <class Visit>
  static WL_DEVICE void each(const Terms& terms, int count, int step, Offsets at, Visit visit) {
#pragma unroll 1
    for (; count > 0; count -= step, at = at.moved(terms, step)) visit(at, count);
  }

  static WL_DEVICE void add_patch(const Params& p, const Offsets (&first)[together], Offsets patch,
                                  int height, int width, Pack<Sum, 1> (&sums)[together]) {
    constexpr int taps = patch_rows * patch_columns;
    // A tap past the end loads the last one again, so that no load waits at a branch.
    Loaded<T, 1> values[taps][together], weights[taps][together];
#pragma unroll
    for (int tap = 0; tap < taps; ++tap) {
      const int row = tap / patch_columns, column = tap % patch_columns;
      const Offsets term = patch.moved(p.rows, row ? smaller(row, height - 1) : 0)
                               .moved(p.columns, column ? smaller(column, width - 1) : 0);
#pragma unroll
      for (int i = 0; i < together; ++i) {
        values[tap][i] = Loaded<T, 1>::from(p.input + int(first[i].input + term.input));
        weights[tap][i] = Loaded<T, 1>::from(p.filter + int(first[i].filter + term.filter));
      }
    }
#pragma unroll
    for (int i = 0; i < taps * together; ++i) {
      const int tap = i / together, own = i % together;
      Sum& sum = sums[own].at[0];
      const Sum added = fma(widen(values[tap][own][0]), widen(weights[tap][own][0]), sum);
      sum = tap / patch_columns < height && tap % patch_columns < width ? added : sum;
    }
  }

  // The outputs go down the rows from `top`, so each pixel is loaded once for all of them.
  static WL_DEVICE void add_to_strip(const Params& p, Offsets patch, int top, int height, int width,
                                     Pack<Sum, 1> (&sums)[together]) {
    constexpr int reach = together + patch_rows - 1;
    Loaded<T, 1> values[patch_columns][reach], weights[patch_columns][patch_rows];
#pragma unroll
    for (int column = 0; column < patch_columns; ++column) {
      const Offsets first = patch.moved(p.columns, column ? smaller(column, width - 1) : 0);
#pragma unroll
      for (int i = 0; i < reach; ++i) {
        const int nearest = smaller(larger(top + i, 0), p.rows.pixels - 1);
        values[column][i] =
            Loaded<T, 1>::from(p.input + int(first.moved(p.rows, nearest - top).input));
        if (i >= patch_rows) continue;
        weights[column][i] =
            Loaded<T, 1>::from(p.filter + int(first.moved(p.rows, smaller(i, height - 1)).filter));
      }
    }
#pragma unroll
    for (int column = 0; column < patch_columns; ++column) {
      Sum strip[reach];
#pragma unroll
      for (int i = 0; i < reach; ++i)
        strip[i] = u32(top + i) < u32(p.rows.pixels) ? widen(values[column][i][0]) : 0;
#pragma unroll
      for (int i = 0; i < patch_rows * together; ++i) {
        const int row = i / together, own = i % together;
        Sum& sum = sums[own].at[0];
        const Sum added = fma(strip[row + own], widen(weights[column][row][0]), sum);
        sum = row < height && column < width ? added : sum;
      }
    }
  }
};

}  // namespace wl
