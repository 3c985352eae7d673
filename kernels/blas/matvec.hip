// y = alpha A x + beta y, for any storage and symmetry.
//
// A block takes a few rows. Its lanes lie along A's finer stride, and split each row's sum.
#include "array.h"
#include "reduce.h"
#include "scaling.h"

namespace wl {

template <class Config>
struct MatVec {
  using T = typename Config::Element;
  static constexpr bool along_rows = Config::along_rows;
  static constexpr int threads = Config::threads, blocks_per_unit = 1024 / threads;
  static constexpr int block_rows = Config::block_rows, pack = 16 / sizeof(T), in_flight = 4;
  // Along columns, a thread has a pack of rows; along rows, a pack of columns.
  static constexpr int own_rows = along_rows ? 1 : pack, own_columns = along_rows ? pack : 1;
  static constexpr int row_lanes = block_rows / own_rows, splits = threads / row_lanes;

  struct Params {
    Array<T> a, x, y;
    Scalar<T> alpha, beta;
    i64 members;
  };

  static WL_DEVICE void run(const Params& p) {
    const i64 tiles = (p.a.rows + block_rows - 1) / block_rows;
    const Scaling<T> scaling = {p.alpha.get(), p.beta.get()};
    for (i64 index = block_id(); index < tiles * p.members; index += block_count()) {
      const i64 member = index / tiles, top = index % tiles * block_rows;
      Sums sums = {};
      if (!is_zero(scaling.alpha)) {
        accumulate(sums, p, p.a.origin[member], p.x.origin[member], top + row_lane() * own_rows);
      }
      const T total = merge(sums);
      const i64 row = top + thread_id();
      if (thread_id() < block_rows && row < p.a.rows) {
        scaling.write(p.y.origin[member] + row * p.y.row_stride, total);
      }
    }
  }

 private:
  using Sums = LongSum<T>[own_rows];

  static WL_DEVICE int row_lane() {
    return along_rows ? thread_id() / splits : thread_id() % row_lanes;
  }
  static WL_DEVICE int split() {
    return along_rows ? thread_id() % splits : thread_id() / row_lanes;
  }

  static WL_DEVICE void accumulate(Sums& sums, const Params& p, const T* a, const T* x, i64 row) {
    const Array<T>& matrix = p.a;
    if (row >= matrix.rows) return;
    i64 first = 0, end = matrix.columns;
    if (matrix.is_dense && row + own_rows <= matrix.rows) {
      const T* start = a + row * matrix.row_stride;
      const bool is_packed =
          is_aligned<pack>(start) &&
          (along_rows ? matrix.column_stride == 1 && p.x.row_stride == 1 && is_aligned<pack>(x)
                      : matrix.row_stride == 1 && matrix.column_stride % pack == 0);
      first = is_packed ? dense<true>(sums, p, start, x) : dense<false>(sums, p, start, x);
    } else {
      const i64 mirror = matrix.symmetry == Symmetry::none ? 0 : matrix.below + matrix.above;
      first = larger<i64>(0, row - (mirror ? mirror : matrix.below));
      end = smaller(end, row + own_rows + (mirror ? mirror : matrix.above));
    }
    for (i64 column = first + split(); column < end; column += splits) {
      const T factor = conjugate_if(p.x.is_conjugated, x[column * p.x.row_stride]);
#pragma unroll
      for (int i = 0; i < own_rows; ++i) {
        // Skipping an implied zero keeps an infinity in x from making NaN of other rows.
        const bool counts =
            matrix.is_stored(row + i, column) ||
            (matrix.symmetry != Symmetry::none && matrix.is_stored(column, row + i));
        if (row + i < matrix.rows && counts) sums[i] += matrix.get(a, row + i, column) * factor;
      }
    }
  }

  template <bool IsPacked, int N>
  static WL_DEVICE Pack<T, N> read(const T* first, i64 stride) {
    Pack<T, N> values;
    if constexpr (IsPacked && N == pack) {
      values = load<N>(first);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) values.at[i] = first[i * stride];
    }
    return values;
  }

  // Sums a dense matrix's columns in whole packs, and returns how many columns that was.
  template <bool IsPacked>
  static WL_DEVICE i64 dense(Sums& sums, const Params& p, const T* a, const T* x) {
    constexpr int step = splits * own_columns, round = step * in_flight;
    constexpr bool is_x_packed = IsPacked && along_rows;
    const i64 end = p.a.columns / own_columns * own_columns;
    const i64 fine = along_rows ? p.a.column_stride : p.a.row_stride;
    for (i64 base = split() * own_columns; base < end; base += round) {
      Pack<T, pack> values[in_flight] = {};
      Pack<T, own_columns> factors[in_flight] = {};
#pragma unroll
      for (int k = 0; k < in_flight; ++k) {
        const i64 column = base + k * step;
        if (column >= end) break;
        values[k] = read<IsPacked, pack>(a + column * p.a.column_stride, fine);
        factors[k] = read<is_x_packed, own_columns>(x + column * p.x.row_stride, p.x.row_stride);
      }
      T parts[own_rows] = {};
#pragma unroll
      for (int k = 0; k < in_flight; ++k) {
#pragma unroll
        for (int i = 0; i < pack; ++i) {
          T& sum = parts[along_rows ? 0 : i];
          sum = fma(conjugate_if(p.a.is_conjugated, values[k].at[i]),
                    conjugate_if(p.x.is_conjugated, factors[k].at[along_rows ? i : 0]), sum);
        }
      }
#pragma unroll
      for (int i = 0; i < own_rows; ++i) sums[i] += parts[i];
    }
    return end;
  }

  // Gives thread i the sum of the block's row i.
  static WL_DEVICE T merge(const Sums& sums) {
    // Neighbouring lanes of a row add up by shuffles first.
    constexpr int neighbours = !along_rows ? 1 : splits < wave_size ? splits : wave_size;
    struct Parts {
      T of[splits / neighbours][block_rows];
    };
    auto& parts = shared<Parts>().of;
    const T first = group_sum(sums[0].value(), neighbours);
    sync_block();
    if (split() % neighbours == 0) {
#pragma unroll
      for (int i = 0; i < own_rows; ++i)
        parts[split() / neighbours][row_lane() * own_rows + i] = i == 0 ? first : sums[i].value();
    }
    sync_block();
    T total = {};
    if (thread_id() < block_rows) {
      for (const auto& part : parts) total += part[thread_id()];
    }
    return total;
  }
};

}  // namespace wl
