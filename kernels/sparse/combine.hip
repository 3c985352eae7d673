// The values of a sum, product or transpose whose pattern is known. One thread finds each entry, so
// no two write to the same place.
#include "csr.h"

namespace wl::sparse {

template <class Config>
struct Combine {
  using T = typename Config::Element;
  static constexpr int threads = block_threads, blocks_per_unit = 8;

  enum class Task : u32 { sum, product, gather, gather_conjugates };

  struct Params {
    Csr<T> a, b;
    // A product has the transpose of b only if a has long rows.
    Pattern result, b_transposed;
    const u32* sources;
    T* into;
    c64 alpha, beta;
    Task task;
  };

  static WL_DEVICE void run(const Params& p) {
    if (p.task == Task::gather || p.task == Task::gather_conjugates) {
      return for_each_index(p.a.pattern.entries, [&](i64 i) {
        p.into[i] = conjugate_if(p.task == Task::gather_conjugates, p.a.values[p.sources[i]]);
      });
    }
    p.result.each_entry([&](u32 row, u32 entry) {
      const u32 column = p.result.columns[entry];
      if (p.task == Task::product) {
        p.into[entry] = dot(p, row, column);
      } else {
        const T of_a = add(T{}, rounded<T>(p.alpha), p.a, row, column);
        p.into[entry] = add(of_a, rounded<T>(p.beta), p.b, row, column);
      }
    });
  }

 private:
  static WL_DEVICE T add(T sum, T factor, const Csr<T>& matrix, u32 row, u32 column) {
    const u32 entry = matrix.pattern.find(row, column);
    return entry == absent ? sum : fma(factor, matrix.values[entry], sum);
  }

  // Walks along the row of a or down the column of b, whichever is shorter.
  static WL_DEVICE T dot(const Params& p, u32 row, u32 column) {
    const Pattern &a = p.a.pattern, &down = p.b_transposed;
    if (down.offsets && down.length(column) < a.length(row)) {
      return sum_in_runs<T>(down.begin(column), down.end(column), terms_in_run,
                            [&](u32 i, u32 end) {
                              T sum = {};
                              for (; i < end; ++i)
                                sum = add(sum, p.b.values[p.sources[i]], p.a, row, down.columns[i]);
                              return sum;
                            });
    }
    return sum_in_runs<T>(a.begin(row), a.end(row), terms_in_run, [&](u32 i, u32 end) {
      T sum = {};
      for (; i < end; ++i) sum = add(sum, p.a.values[i], p.b, a.columns[i], column);
      return sum;
    });
  }
};

}  // namespace wl::sparse
