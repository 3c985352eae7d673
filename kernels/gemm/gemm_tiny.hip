// Products so small or thin that a tile would be mostly empty: a thread for each patch of outputs,
// with the caches sharing the inputs. A patch's columns lie apart, with its neighbours' between.
#include "gemm.h"

namespace wl {

template <class Config>
struct GemmTiny {
  using T = typename Config::Element;
  using Result = typename Config::Result;
  using Sum = Wide<T>;
  static constexpr int threads = 256, blocks_per_unit = Config::blocks_per_unit;

  struct Params {
    Output<Result> output;
    Lines<T> a, b;
    // The patches down a member, and across it.
    Divisor bands, lanes;
    u32 patches;
  };

  static WL_DEVICE void run(const Params& p) {
    const u32 index = block_id() * threads + thread_id();
    if (index >= p.patches) return;
    const Division across = p.lanes.divide(index), down = p.bands.divide(across.quotient);
    const u32 member = down.quotient, row = down.remainder * height, column = across.remainder;
    const T *left[height], *right[width];
    locate(left, p.a, member, row, 1), locate(right, p.b, member, column, p.lanes.value);
    Pack<Sum, width> sums[height] = {};
#pragma unroll terms_at_once
    for (int k = 0; k < int(p.a.depth); ++k) {
      const Pack<Sum, height> a = read(left, p.a, k);
      const Pack<Sum, width> b = read(right, p.b, k);
#pragma unroll
      for (int i = 0; i < height * width; ++i) {
        Sum& sum = sums[i / width].at[i % width];
        sum = fma(a.at[i / width], b.at[i % width], sum);
      }
    }

    const Output<Result>& output = p.output;
    const Outputs<Result> corner = output.across({member, row, column, 1, 1}, 0, 0);
    const int columns = p.lanes.divide(u32(p.b.count) - 1 - column).quotient + 1;
    output.epilogue.write(sums, height == 1 ? 1 : int(p.a.count) - int(row), [&](int i) {
      if (height * width == 1) return corner;
      return Outputs<Result>{
          {corner.run.first + i * output.row_stride, p.lanes.value * output.column_stride, columns},
          corner.channel + i * output.channels_per_row,
          p.lanes.value * corner.channel_step};
    });
  }

 private:
  static constexpr int height = Config::height, width = Config::width;
  static constexpr int terms_at_once = Config::terms_at_once;

  // The last line stands in for those past the end.
  template <int N>
  static WL_DEVICE void locate(const T* (&starts)[N], const Lines<T>& lines, u32 member, u32 first,
                               u32 step) {
    const T* const corner = in_global_memory(lines.at(member, 0));
#pragma unroll
    for (int i = 0; i < N; ++i)
      starts[i] = corner + smaller(first + i * step, u32(lines.count) - 1) * lines.line_stride;
  }

  template <int N>
  static WL_DEVICE Pack<Sum, N> read(const T* const (&starts)[N], const Lines<T>& lines, int k) {
    Pack<Sum, N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const T value = starts[i][k * int(lines.depth_stride)];
      values.at[i] = conjugate_if(lines.is_conjugated, widen(value));
    }
    return values;
  }
};

}  // namespace wl
