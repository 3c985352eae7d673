// Two-dimensional FFTs of real patches, for convolving by overlap and save.
//
// A thread transforms one row of a patch in its registers, and then one column. A real row has a
// mirrored spectrum, so only half of the columns are kept.
#include "patches.h"

namespace wl {

template <class Config>
struct Fft {
  using Params = Patches<typename Config::Element>;
  static constexpr int threads = 256, blocks_per_unit = 1;
  static constexpr int size = Config::size, columns = size / 2 + 1, patches = threads / size;

  static WL_DEVICE void run(const Params& p) {
    const int patch = thread_id() % patches, line = thread_id() / patches;
    const u32 index = block_id() * patches + patch;
    const bool is_inside = index < p.walk.count;
    const auto at = p.walk[is_inside ? index : 0];
    if (p.is_inverse) {
      if (line < columns) gather_column(p, at, patch, line);
      sync_block();
      if (is_inside && line < p.rows(at)) write_row(p, at, patch, line);
    } else {
      read_row(p, at, patch, line);
      sync_block();
      if (is_inside && line < columns) scatter_column(p, at, patch, line);
    }
  }

 private:
  using Place = typename Params::Place;

  struct Number {
    f32 re, im;
  };
  struct Spectra {
    Number at[size][columns][patches];
  };

  // The spectrum of `input(first)`, `input(first + size / N)` and so on.
  template <int N, class Input>
  static WL_DEVICE void transform(const Params& p, Input input, int first, Number* spectrum) {
    if constexpr (N == 1) {
      spectrum[0] = input(first);
    } else {
      transform<N / 2>(p, input, first, spectrum);
      transform<N / 2>(p, input, first + size / N, spectrum + N / 2);
#pragma unroll
      for (int k = 0; k < N / 2; ++k) {
        const f32 re = p.table[k * (size / N) * 2], im = p.table[k * (size / N) * 2 + 1];
        const Number even = spectrum[k], odd = spectrum[k + N / 2];
        const Number turned =
            k == 0 ? odd : Number{odd.re * re - odd.im * im, odd.re * im + odd.im * re};
        spectrum[k] = {even.re + turned.re, even.im + turned.im};
        spectrum[k + N / 2] = {even.re - turned.re, even.im - turned.im};
      }
    }
  }

  static WL_DEVICE void read_row(const Params& p, const Place& at, int patch, int row) {
    Number spectrum[size];
    transform<size>(p, [&](int j) { return Number{p.read(at, row, j), 0}; }, 0, spectrum);
#pragma unroll
    for (int j = 0; j < columns; ++j) shared<Spectra>().at[row][j][patch] = spectrum[j];
  }

  // A filter becomes the real 2 × 2 matrix that multiplies by its conjugate.
  static WL_DEVICE void scatter_column(const Params& p, const Place& at, int patch, int column) {
    Number spectrum[size];
    transform<size>(p, [&](int i) { return shared<Spectra>().at[i][column][patch]; }, 0, spectrum);
#pragma unroll
    for (int i = 0; i < size; ++i) {
      f32* real = p.in_plane(at, i * columns + column);
      real[0] = spectrum[i].re;
      real[p.imaginary_stride] = spectrum[i].im;
      if (p.twin_stride == 0) continue;
      real[p.twin_stride] = -spectrum[i].im;
      real[p.twin_stride + p.imaginary_stride] = spectrum[i].re;
    }
  }

  // The inverse's table turns the other way.
  static WL_DEVICE void gather_column(const Params& p, const Place& at, int patch, int column) {
    const auto coefficient = [&](int i) {
      const f32* real = p.in_plane(at, i * columns + column);
      return Number{real[0], real[p.imaginary_stride]};
    };
    Number values[size];
    transform<size>(p, coefficient, 0, values);
#pragma unroll
    for (int i = 0; i < size; ++i) shared<Spectra>().at[i][column][patch] = values[i];
  }

  static WL_DEVICE void write_row(const Params& p, const Place& at, int patch, int row) {
    const auto coefficient = [&](int j) {
      const Number kept = shared<Spectra>().at[row][j < columns ? j : size - j][patch];
      return Number{kept.re, j < columns ? kept.im : -kept.im};
    };
    Number values[size];
    transform<size>(p, coefficient, 0, values);
    Pack<f32, 4> sums[size / 4];
#pragma unroll
    for (int j = 0; j < size; ++j) sums[j / 4].at[j % 4] = values[j].re * (1.0f / (size * size));
    p.epilogue.write(sums, (p.columns(at) + 3) / 4,
                     [&](int pack) { return p.outputs(at, row, pack * 4); });
  }
};

}  // namespace wl
