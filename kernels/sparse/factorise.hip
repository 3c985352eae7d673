// New values for incomplete factors on a known pattern. preconditioner/refactor.rs describes each
// task.
#include "csr.h"

namespace wl::sparse {

template <class Config>
struct Factorise {
  using T = typename Config::Element;
  static constexpr int threads = block_threads, blocks_per_unit = 4;

  enum class Task : u32 { spread, mirror, eliminate, refill, adjoint, permute, schur };

  struct Params {
    Csr<T> a;
    Pattern result;
    const u32* order;
    const T *row_scales, *inverse;
    const u32* column_order;
    const T* column_scales;
    const u32* is_primal;
    T *into, *inverse_into;
    // `done` has a flag for each row, and then the ticket counter.
    u32 *done, *figures;
    f64 shift, sign, least_pivot;
    Task task;
  };

  static WL_DEVICE void run(const Params& p) {
    const Pattern& result = p.result;
    if (p.task == Task::eliminate) return eliminate(p);
    if (p.task == Task::refill) {
      result.each_row(
          [&](u32 i) { p.inverse_into[i] = p.inverse ? p.inverse[p.order[i]] : from_parts<T>(1); });
      return result.each_entry([&](u32 i, u32 entry) {
        const T value = p.a.at(p.order[i], p.order[result.columns[entry]]);
        p.into[entry] = p.row_scales ? p.row_scales[p.order[i]] * value : value;
      });
    }
    result.each_entry(
        [&](u32 row, u32 entry) { p.into[entry] = at(p, row, result.columns[entry]); });
  }

 private:
  static WL_DEVICE T at(const Params& p, u32 row, u32 column) {
    if (p.task == Task::permute) {
      const T value = p.a.at(p.order[row], p.column_order[column]);
      return p.row_scales[row] * value * p.column_scales[column];
    }
    if (p.task == Task::schur && !p.is_primal[row]) return from_parts<T>(RealOf<T>(schur(p, row)));
    const bool is_mirrored = p.task == Task::adjoint || (p.task == Task::mirror && column > row);
    const T value = is_mirrored ? conjugate_if(true, p.a.at(column, row)) : p.a.at(row, column);
    return times(p.task == Task::adjoint ? p.sign : column == row ? 1 + p.shift : 1, value);
  }

  static WL_DEVICE f64 schur(const Params& p, u32 row) {
    f64 sum = modulus(p.a.at(row, row));
    for (u32 entry = p.a.pattern.begin(row); entry < p.a.pattern.end(row); ++entry) {
      const u32 column = p.a.pattern.columns[entry];
      const f64 size = modulus(p.a.values[entry]);
      if (p.is_primal[column]) sum += size * size / modulus(p.a.at(column, column));
    }
    return sum;
  }

  static WL_DEVICE T read(const T* address) {
    if constexpr (is_complex<T>) {
      return {load_coherent(&address->re), load_coherent(&address->im)};
    } else {
      return load_coherent(address);
    }
  }

  static WL_DEVICE void write(T* address, T value) {
    if constexpr (is_complex<T>) {
      store_coherent(&address->re, value.re);
      store_coherent(&address->im, value.im);
    } else {
      store_coherent(address, value);
    }
  }

  // A wave takes the next row by a ticket, and so waits only on waves that started before it.
  static WL_DEVICE void eliminate(const Params& p) {
    const Pattern& both = p.result;
    for (;;) {
      const u32 ticket = shuffle(lane_id() == 0 ? take_ticket(p.done + both.rows) : 0, 0);
      if (ticket >= both.rows) return;
      const u32 row = p.order[ticket], diagonal = both.find(row, row);
      for (u32 entry = both.begin(row); entry < diagonal; ++entry) {
        const u32 earlier = both.columns[entry], pivot = both.find(earlier, earlier);
        while (ballot(load_coherent(p.done + earlier) == 0) != 0) continue;
        fence_device();
        const T multiple = divide(read(p.into + entry), read(p.into + pivot));
        sync_wave();
        if (lane_id() == 0) write(p.into + entry, multiple);
        for (u32 source = pivot + 1 + lane_id(); source < both.end(earlier); source += wave_size) {
          const u32 target = both.find(row, both.columns[source]);
          if (target == absent) continue;
          write(p.into + target, read(p.into + target) - multiple * read(p.into + source));
        }
        sync_wave();
      }
      fence_device();
      sync_wave();
      if (lane_id() == 0) {
        fence_device();
        store_coherent(p.done + row, 1u);
        const T pivot = read(p.into + diagonal), inverse = divide(from_parts<T>(1), pivot);
        const bool has_sign = p.sign == 0 || p.sign * real_part(pivot) > 0;
        const bool is_sound = has_sign && modulus(pivot) >= p.least_pivot;
        if (!(has_finite_parts(pivot) && has_finite_parts(inverse) && is_sound)) {
          note_first(p.figures, row);
        }
        p.inverse_into[row] = inverse;
      }
    }
  }
};

}  // namespace wl::sparse
