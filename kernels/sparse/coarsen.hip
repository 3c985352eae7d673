// The parts of smoothed aggregation that look at values, as in amg/strength.rs and
// amg/tentative.rs. amg/device/coarsen.rs describes each task.
#include "csr.h"

namespace wl::sparse {

template <class Config>
struct Coarsen {
  using T = typename Config::Element;
  static constexpr int threads = block_threads, blocks_per_unit = 4;

  enum class Task : u32 { scales, limits, classify, jacobi_step, fit, constants };

  struct Params {
    Csr<T> a;
    // `smooth` is the near-null space, if that is one vector.
    const T *inverse, *smooth, *candidates;
    f64 *scales, *limits;
    u8* links;
    f32* ties;
    Pattern members;
    const u32* sources;
    T *into, *coarse_candidates;
    // A negative threshold is the share of a row's largest coupling.
    f64 threshold, kept_share, damping, least_rest;
    u32 longest, vectors;
    Task task;
  };

  static WL_DEVICE void run(const Params& p) {
    if (p.task == Task::fit) {
      return for_each_index(p.members.rows / p.vectors, [&](i64 i) { fit(p, u32(i)); });
    }
    p.a.pattern.each_row([&](u32 row) {
      if (p.task == Task::constants) {
        p.into[u64(row % p.vectors) * p.a.pattern.rows + row] = from_parts<T>(1);
      } else if (p.task == Task::scales) {
        p.scales[row] = square_root(modulus(p.inverse[row]));
      } else if (p.task == Task::limits) {
        const auto size = [&](u32 entry, u32 column) { return coupling(p, row, entry, column); };
        p.limits[row] = p.threshold < 0 ? -p.threshold * largest(p, row, size) : p.threshold;
      } else if (p.task == Task::classify) {
        classify(p, row);
      } else {
        jacobi_step(p, row);
      }
    });
  }

 private:
  template <class Body>
  static WL_DEVICE void along(const Params& p, u32 row, Body body) {
    for (u32 entry = p.a.pattern.begin(row), end = p.a.pattern.end(row); entry < end; ++entry) {
      body(entry, p.a.pattern.columns[entry]);
    }
  }

  template <class Size>
  static WL_DEVICE f64 largest(const Params& p, u32 row, Size size) {
    f64 most = 0;
    along(p, row, [&](u32 entry, u32 column) {
      if (column != row) most = larger(most, size(entry, column));
    });
    return most;
  }

  static WL_DEVICE f64 coupling(const Params& p, u32 row, u32 entry, u32 column) {
    const T value = p.a.values[entry];
    c64 push = {};
    if (p.smooth) add_dot(push, p.smooth[row], p.inverse[row] * value * p.smooth[column]);
    return row == column || push.re > 0 ? 0 : modulus(value) * p.scales[row] * p.scales[column];
  }

  static WL_DEVICE void classify(const Params& p, u32 row) {
    const f64 most = largest(p, row, [&](u32 entry, u32) { return modulus(p.a.values[entry]); });
    const bool is_hub = p.a.pattern.length(row) > p.longest;
    along(p, row, [&](u32 entry, u32 column) {
      const f64 size = modulus(p.a.values[entry]), tie = coupling(p, row, entry, column);
      const bool is_strong = tie > larger(p.limits[row], p.limits[column]);
      const bool matters = tie > 0 && (!p.smooth || size >= p.kept_share * most || is_strong);
      p.links[entry] = (tie > 0 ? Link::coupled : 0) | (is_strong ? Link::strong : 0) |
                       (column == row || (matters && !is_hub) ? Link::interpolated : 0);
      p.ties[entry] = tie > 0 ? f32(size / most) : 0;
    });
  }

  static WL_DEVICE void jacobi_step(const Params& p, u32 row) {
    const auto damped = [&](T value) { return times(p.damping, p.inverse[row] * value); };
    u32 diagonal = absent;
    T dropped = {};
    along(p, row, [&](u32 entry, u32 column) {
      const bool is_kept = p.links[entry] & Link::interpolated;
      if (column == row) diagonal = entry;
      if (!is_kept && p.smooth) dropped += p.a.values[entry] * p.smooth[column];
      p.into[entry] = is_kept ? -damped(p.a.values[entry]) : T{};
    });
    if (diagonal == absent) return;
    const T lump = p.smooth ? divide(dropped, p.smooth[row]) : T{};
    const T step = damped(p.a.values[diagonal] + (has_finite_parts(lump) ? lump : T{}));
    p.into[diagonal] = from_parts<T>(1) - (p.a.pattern.length(row) > p.longest ? T{} : step);
  }

  // Factorises the aggregate's part of the candidates as Q R. A column that depends on the earlier
  // ones is zero in Q, and its coarse unknown is then left alone.
  static WL_DEVICE void fit(const Params& p, u32 aggregate) {
    const u32 first = aggregate * p.vectors, size = p.members.length(first);
    const auto q = [&](u32 column, u32 i) -> T& {
      return p.into[p.sources[p.members.begin(first + column) + i]];
    };
    const auto dot = [&](u32 left, u32 right) {
      c64 sum = {};
      for (u32 i = 0; i < size; ++i) add_dot(sum, q(left, i), q(right, i));
      return sum;
    };
    const u32* unknowns = p.members.columns + p.members.begin(first);
    for (u32 column = 0; column < p.vectors; ++column) {
      const T* candidate = p.candidates + u64(column) * p.a.pattern.rows;
      T* r = p.coarse_candidates + u64(column) * p.members.rows + first;
      for (u32 i = 0; i < size; ++i) q(column, i) = candidate[unknowns[i]];
      const f64 length = square_root(dot(column, column).re);
      // Twice, since once leaves too much of the basis in a vector that is nearly in it.
      for (u32 turn = 0; turn < 2 * column; ++turn) {
        const u32 basis = turn % column;
        const T share = rounded<T>(dot(basis, column));
        for (u32 i = 0; i < size; ++i) q(column, i) = q(column, i) - share * q(basis, i);
        r[basis] += share;
      }
      const f64 rest = square_root(dot(column, column).re);
      const bool is_new = rest > p.least_rest * length;
      for (u32 i = 0; i < size; ++i) q(column, i) = is_new ? times(1 / rest, q(column, i)) : T{};
      if (is_new) r[column] = rounded<T>({rest, 0});
    }
  }
};

}  // namespace wl::sparse
