// PMIS and extended+i interpolation, as in amg/classical.rs. amg/device/classical.rs describes each
// task.
#include "csr.h"

namespace wl::sparse {

template <class Config>
struct Classical {
  using T = typename Config::Element;
  static constexpr int threads = block_threads, blocks_per_unit = 4;
  static constexpr u32 most_weights = 4;

  enum class Task : u32 { classify, begin, compete, win, follow, reach, weigh, choose, truncate };
  enum class Point : u8 { undecided, beaten, coarse, fine };

  // `numbers` counts the coarse points before each one.
  struct Params {
    Csr<T> a;
    const T* inverse;
    Pattern reached, kept;
    u8* links;
    Point* points;
    u32 *influences, *numbers, *into, *figures;
    T *weights, *diagonals, *values;
    f64 strength;
    u32 longest;
    Task task;
  };

  static WL_DEVICE void run(const Params& p) {
    u32 undecided = 0;
    p.a.pattern.each_row([&](u32 row) {
      switch (p.task) {
        case Task::classify:
          return classify(p, row);
        case Task::reach:
          return reach(p, row);
        case Task::weigh:
          return weigh(p, row);
        case Task::choose:
          return choose(p, row);
        case Task::truncate:
          return truncate(p, row);
        default:
          undecided += split(p, row);
      }
    });
    if (p.task == Task::follow) add_to(p.figures, undecided);
  }

 private:
  template <class Body>
  static WL_DEVICE void along(const Params& p, u32 row, Body body) {
    for (u32 entry = p.a.pattern.begin(row), end = p.a.pattern.end(row); entry < end; ++entry) {
      body(entry, p.a.pattern.columns[entry]);
    }
  }

  template <class Body>
  static WL_DEVICE void along_strong(const Params& p, u32 row, Body body) {
    along(p, row, [&](u32 entry, u32 column) {
      if (p.links[entry] & Link::strong) body(column);
    });
  }

  // How far an entry opposes its row's diagonal.
  static WL_DEVICE f64 pull(const Params& p, u32 row, u32 entry) {
    return -f64(real_part(p.inverse[row] * p.a.values[entry]));
  }

  static WL_DEVICE bool is_coarse(const Params& p, u32 point) {
    return p.numbers[point + 1] != p.numbers[point];
  }

  static WL_DEVICE void classify(const Params& p, u32 row) {
    f64 most = 0;
    along(p, row, [&](u32 entry, u32) { most = larger(most, pull(p, row, entry)); });
    along(p, row, [&](u32 entry, u32 column) {
      const f64 own = pull(p, row, entry);
      if (!(own > 0 && own >= p.strength * most)) return;
      p.links[entry] = Link::strong;
      take_ticket(p.influences + column);
    });
  }

  // Returns whether the point is still undecided. Each task reads only what it does not change.
  static WL_DEVICE bool split(const Params& p, u32 row) {
    const auto is_open = [&](u32 point) { return p.points[point] < Point::coarse; };
    const auto is_hub = [&](u32 point) { return p.a.pattern.length(point) > p.longest; };
    const auto rank = [&](u32 point) { return u64(p.influences[point]) << 32 | scrambled(point); };
    if (!is_open(row)) return false;
    if (p.task == Task::begin) {
      if (p.influences[row] == 0) p.points[row] = Point::fine;
      if (is_hub(row)) p.points[row] = Point::coarse, p.numbers[row] = 1;
    } else if (p.task == Task::compete) {
      along_strong(p, row, [&](u32 other) {
        if (is_open(other)) p.points[rank(other) < rank(row) ? other : row] = Point::beaten;
      });
    } else if (p.task == Task::win) {
      if (p.points[row] == Point::undecided) p.points[row] = Point::coarse, p.numbers[row] = 1;
    } else {
      bool follows = false;
      along_strong(p, row, [&](u32 other) { follows |= p.numbers[other] && !is_hub(other); });
      p.points[row] = follows ? Point::fine : Point::undecided;
      return !follows;
    }
    return false;
  }

  // Without the pattern's offsets, it counts, and marks the links that a row reaches out along.
  static WL_DEVICE void reach(const Params& p, u32 row) {
    u32 next = p.reached.offsets ? p.reached.begin(row) : 0;
    const auto add = [&](u32 point) {
      if (!is_coarse(p, point)) return;
      if (p.reached.offsets) p.into[next] = p.numbers[point];
      ++next;
    };
    is_coarse(p, row) ? add(row) : along_strong(p, row, add);
    if (p.reached.offsets) return;
    p.into[row] = next;
    along(p, row, [&](u32 entry, u32 column) {
      const bool reaches = is_coarse(p, row) ? column == row : p.links[entry] & Link::strong;
      if (reaches) p.links[entry] |= Link::interpolated;
    });
  }

  static WL_DEVICE void weigh(const Params& p, u32 row) {
    if (is_coarse(p, row)) return;
    // Null unless the point is the row's own, or one of its sources.
    const auto sum_for = [&](u32 point) -> T* {
      if (point == row) return p.diagonals + row;
      const u32 entry = is_coarse(p, point) ? p.reached.find(row, p.numbers[point]) : absent;
      return entry == absent ? nullptr : p.weights + entry;
    };
    along(p, row, [&](u32 entry, u32 near) {
      const auto each_share = [&](auto body) {
        along(p, near, [&](u32 share, u32 far) {
          if (T* sum = pull(p, near, share) > 0 ? sum_for(far) : nullptr)
            body(*sum, p.a.values[share]);
        });
      };
      T total = {};
      if (p.links[entry] & Link::strong && !is_coarse(p, near)) {
        each_share([&](T&, T share) { total += share; });
      }
      const T factor = divide(p.a.values[entry], total);
      if (has_finite_parts(factor))
        return each_share([&](T& sum, T share) { sum += factor * share; });
      T* sum = sum_for(near);
      *(sum ? sum : p.diagonals + row) += p.a.values[entry];
    });
  }

  // Without the kept pattern's offsets, it counts. Of equal weights, the earlier is the larger.
  static WL_DEVICE void choose(const Params& p, u32 row) {
    const u32 first = p.reached.begin(row), end = p.reached.end(row);
    const u32 count = smaller(end - first, u32(most_weights));
    if (!p.kept.offsets) {
      p.into[row] = count;
      return;
    }
    const auto is_before = [&](u32 a, u32 b) {
      const u64 left = bit_cast<u64>(modulus(p.weights[a])),
                right = bit_cast<u64>(modulus(p.weights[b]));
      return left > right || (left == right && a < b);
    };
    u32 least = absent;
    for (u32 rank = 0; rank < count; ++rank) {
      u32 best = absent;
      for (u32 entry = first; entry < end; ++entry) {
        const bool is_left = least == absent || is_before(least, entry);
        if (is_left && (best == absent || is_before(entry, best))) best = entry;
      }
      least = best;
    }
    for (u32 entry = first, next = p.kept.begin(row); entry < end; ++entry) {
      if (!is_before(least, entry)) p.into[next++] = p.reached.columns[entry];
    }
  }

  static WL_DEVICE void truncate(const Params& p, u32 row) {
    const u32 first = p.kept.begin(row), end = p.kept.end(row);
    T all = {}, kept = {};
    for (u32 entry = p.reached.begin(row); entry < p.reached.end(row); ++entry)
      all += p.weights[entry];
    for (u32 entry = first; entry < end; ++entry) {
      kept += p.values[entry] = p.weights[p.reached.find(row, p.kept.columns[entry])];
    }
    const T one = from_parts<T>(1),
            restored = p.reached.length(row) > end - first ? divide(all, kept) : one;
    const T factor = divide(restored, p.diagonals[row]);
    for (u32 entry = first; entry < end; ++entry) {
      const T weight = -(has_finite_parts(factor) ? factor : p.inverse[row]) * p.values[entry];
      p.values[entry] = is_coarse(p, row) ? one : weight;
    }
  }
};

}  // namespace wl::sparse
