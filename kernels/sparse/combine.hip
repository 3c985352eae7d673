// The values of a sum or product of two matrices, whose pattern is known. One thread finds each
// entry, so no two write to the same place.
#include "placement.h"

namespace wl::sparse {

template <class Config>
struct Combine {
  using T = typename Config::Element;
  static constexpr int threads = block_threads, blocks_per_unit = 4;

  struct Csr {
    const u32 *offsets, *columns;
    T* values;

    // Null if nothing is stored there.
    WL_DEVICE const T* find(u32 row, u32 column) const {
      if (offsets[row] == offsets[row + 1]) return nullptr;
      const u32 entry = last_at_most(columns, offsets[row], offsets[row + 1], column);
      return columns[entry] == column ? values + entry : nullptr;
    }
  };

  struct Params {
    Csr a, b, result;
    const RowTile* tiles;
    c64 alpha, beta;
    u32 row_count, is_product;
  };

  static WL_DEVICE void run(const Params& p) {
    const RowTile tile = p.tiles[block_id()];
    for_each_entry(tile, p.result.offsets, p.row_count, [&](u32 row, u32 entry) {
      const u32 column = p.result.columns[entry];
      const auto add = [](T sum, T factor, const T* value) {
        return value ? fma(factor, *value, sum) : sum;
      };
      const auto sum_of = [&](u32 first, u32 end) {
        T sum = {};
        for (u32 left = first; left < end; ++left) {
          sum = add(sum, p.a.values[left], p.b.find(p.a.columns[left], column));
        }
        return sum;
      };
      T& result = p.result.values[entry];
      if (p.is_product) {
        result = sum_in_runs<T>(p.a.offsets[row], p.a.offsets[row + 1], terms_in_run, sum_of);
      } else {
        const T of_a = add(T{}, rounded<T>(p.alpha), p.a.find(row, column));
        result = add(of_a, rounded<T>(p.beta), p.b.find(row, column));
      }
    });
  }
};

}  // namespace wl::sparse
