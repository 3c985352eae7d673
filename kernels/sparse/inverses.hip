// New values for the preconditioners that invert small dense parts of a matrix. A wave takes one
// part at a time, in double precision. preconditioner/inverses.rs describes each task.
#include "csr.h"

namespace wl::sparse {

// A square matrix that all the lanes of a wave work on.
template <class T>
struct WaveMatrix {
  T* data;
  u32 side;

  WL_DEVICE T& operator()(u32 row, u32 column) const { return data[row * side + column]; }

  // Each of these shares out its calls among the lanes, and waits for them all.
  template <class Body>
  WL_DEVICE void each_line(Body body) const {
    for (u32 line = lane_id(); line < side; line += wave_size) body(line);
    sync_wave();
  }
  template <class Body>
  WL_DEVICE void each_entry(Body body) const {
    for (u32 i = lane_id(); i < side * side; i += wave_size) body(i / side, i % side);
    sync_wave();
  }

  // The row from `step` on that is largest in that column.
  WL_DEVICE u32 pivot_row(u32 step) const {
    f64 largest = -1;
    u32 best = step;
    for (u32 row = step + lane_id(); row < side; row += wave_size) {
      const f64 size = modulus((*this)(row, step));
      if (size > largest) largest = size, best = row;
    }
    for (int distance = 1; distance < wave_size; distance *= 2) {
      const f64 size = shuffle(largest, lane_id() ^ distance);
      const u32 row = shuffle(best, lane_id() ^ distance);
      if (size > largest || (size == largest && row < best)) largest = size, best = row;
    }
    return best;
  }

  // One step of Gauss and Jordan's inversion in place.
  WL_DEVICE void exchange(u32 step) const {
    const WaveMatrix& m = *this;
    const T inverse = divide(from_parts<T>(1), m(step, step));
    sync_wave();
    each_line([&](u32 j) { m(step, j) = j == step ? inverse : m(step, j) * inverse; });
    each_entry([&](u32 i, u32 j) {
      if (i != step && j != step) m(i, j) = fma(-m(i, step), m(step, j), m(i, j));
    });
    each_line([&](u32 i) {
      if (i != step) m(i, step) = -m(i, step) * inverse;
    });
  }
};

template <class Config>
struct Inverses {
  using T = typename Config::Element;
  using Double = typename Config::Double;
  static constexpr int threads = block_threads, blocks_per_unit = 4;

  enum class Task : u32 { blocks, fsai };

  struct Params {
    Csr<T> a;
    Pattern result;
    T* into;
    // Each wave has room for `side + 3` lines.
    Double* scratch;
    u32* figures;
    f64 least_pivot, sign;
    u32 side, waves;
    Task task;
  };

  static WL_DEVICE void run(const Params& p) {
    const u32 wave = u32(grid_thread(threads) / wave_size),
              step = p.task == Task::fsai ? 1 : p.side;
    if (wave >= p.waves) return;
    Double* const memory = p.scratch + u64(wave) * p.side * (p.side + 3);
    for (u64 row = u64(wave) * step; row < p.result.rows; row += u64(p.waves) * step) {
      const WaveMatrix<Double> part = {memory, p.result.length(u32(row))};
      const u32 failure =
          p.task == Task::fsai ? find_row(p, part, row) : invert_block(p, part, row);
      if (failure != absent && lane_id() == 0) note_first(p.figures, failure);
      sync_wave();
    }
  }

 private:
  static WL_DEVICE Double doubled(T value) { return rounded<Double>(widened(value)); }

  static WL_DEVICE void swap(Double& a, Double& b) {
    const Double was = a;
    a = b, b = was;
  }

  // Rows and columns are scaled to one, so that their units do not decide what is negligible.
  static WL_DEVICE u32 invert_block(const Params& p, const WaveMatrix<Double>& m, u32 top) {
    f64* const row_sizes = reinterpret_cast<f64*>(m.data + m.side * m.side);
    f64* const column_sizes = row_sizes + m.side;
    u32* const pivot_rows = reinterpret_cast<u32*>(column_sizes + m.side);
    const auto normalise = [&](auto at) {
      f64 size = 0x1p-1022;
      for (u32 i = 0; i < m.side; ++i) size = larger(size, modulus(at(i)));
      for (u32 i = 0; i < m.side; ++i) at(i) = times(1 / size, at(i));
      return size;
    };
    m.each_entry([&](u32 i, u32 j) { m(i, j) = doubled(p.a.at(top + i, top + j)); });
    m.each_line(
        [&](u32 i) { row_sizes[i] = normalise([&](u32 j) -> Double& { return m(i, j); }); });
    m.each_line(
        [&](u32 j) { column_sizes[j] = normalise([&](u32 i) -> Double& { return m(i, j); }); });
    for (u32 step = 0; step < m.side; ++step) {
      const u32 other = m.pivot_row(step);
      if (lane_id() == 0) pivot_rows[step] = other;
      m.each_line([&](u32 j) { swap(m(step, j), m(other, j)); });
      if (ballot(!(modulus(m(step, step)) > p.least_pivot)) != 0) return top + step;
      m.exchange(step);
    }
    m.each_line([&](u32 i) {
      for (u32 step = m.side; step-- > 0;) swap(m(i, step), m(i, pivot_rows[step]));
    });
    bool is_finite = true;
    m.each_entry([&](u32 i, u32 j) {
      const T value =
          rounded<T>(widened(times(1 / column_sizes[i], times(1 / row_sizes[j], m(i, j)))));
      p.into[p.result.begin(top + i) + j] = value;
      is_finite &= has_finite_parts(value);
    });
    return ballot(!is_finite) != 0 ? top : absent;
  }

  // The last row of L^-1, where L L^H is the matrix on the row's columns. That of the matrix's
  // inverse is a multiple of it.
  static WL_DEVICE u32 find_row(const Params& p, const WaveMatrix<Double>& m, u32 row) {
    const u32 first = p.result.begin(row), last = m.side - 1;
    const u32* const columns = p.result.columns + first;
    m.each_entry([&](u32 i, u32 j) {
      const T lower = p.a.at(columns[larger(i, j)], columns[smaller(i, j)]);
      m(i, j) = times(p.sign, doubled(conjugate_if(j > i, lower)));
    });
    for (u32 step = 0; step < m.side; ++step) {
      const Double pivot = m(step, step);
      if (ballot(!(real_part(pivot) > 0 && has_finite_parts(pivot))) != 0) return row;
      m.exchange(step);
    }
    const f64 factor = 1 / square_root(real_part(m(last, last)));
    m.each_line([&](u32 j) { p.into[first + j] = rounded<T>(widened(times(factor, m(last, j)))); });
    return absent;
  }
};

}  // namespace wl::sparse
