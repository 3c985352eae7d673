// Inverting a diagonal, and the passes that bound the spectrum of the matrix that it scales.
// preconditioner/spectrum/device.rs describes each task.
#include "csr.h"

namespace wl::sparse {

template <class Config>
struct Spectrum {
  using T = typename Config::Element;
  static constexpr int threads = block_threads, blocks_per_unit = 4;

  enum class Task : u32 { invert, gershgorin, draw, normalise, project, orthogonalise };

  struct Params {
    Csr<T> a;
    const T* inverse;
    T *current, *last, *other;
    // Each block's share of the task's result.
    f64* shares;
    u32* figures;
    i64 length;
    f64 factor;
    Task task;
  };

  static WL_DEVICE void run(const Params& p) {
    const auto scale = [&](i64 i) { return square_root(modulus(p.inverse[i])); };
    c64 sum = {};
    for_each_index(p.length, [&](i64 i) {
      if (p.task == Task::invert) {
        const T inverse = divide(from_parts<T>(1), p.current[i]);
        const bool is_singular = is_zero(inverse) || !has_finite_parts(inverse);
        if (is_singular) note_first(p.figures, u32(i));
        sum.re += is_singular;
        p.current[i] = is_singular ? T{} : inverse;
      } else if (p.task == Task::gershgorin) {
        f64 radius = 0;
        for (u32 entry = p.a.pattern.begin(u32(i)); entry < p.a.pattern.end(u32(i)); ++entry) {
          radius += modulus(p.a.values[entry]);
        }
        radius *= modulus(p.inverse[i]);
        if (!is_finite(radius)) note_first(p.figures, u32(i));
        sum.re = larger(sum.re, radius);
      } else if (p.task == Task::draw) {
        const T draw = p.current[i] = rounded<T>({f64(scrambled(u32(i) + 1)) / 0x1p30 - 1, 0});
        add_dot(sum, draw, draw);
      } else if (p.task == Task::normalise) {
        const T element = p.current[i] = times(p.factor, p.current[i]);
        p.other[i] = times(scale(i), element);
      } else if (p.task == Task::project) {
        const T element = p.last[i] = times(scale(i), p.other[i]) - times(p.factor, p.last[i]);
        add_dot(sum, p.current[i], element);
      } else {
        const T element = p.last[i] = p.last[i] - times(p.factor, p.current[i]);
        add_dot(sum, element, element);
      }
    });
    const f64 share = block_reduce<threads>(
        sum.re, [&](f64 a, f64 b) { return p.task == Task::gershgorin ? larger(a, b) : a + b; });
    if (thread_id() == 0) p.shares[block_id()] = share;
  }
};

}  // namespace wl::sparse
