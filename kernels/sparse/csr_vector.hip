// The CSR product for rows of similar length: a fixed group of lanes for each row.
#include "csr.h"

namespace wl {

template <class Config>
struct CsrVector {
  using T = typename Config::Element;
  static constexpr int threads = 256, blocks_per_unit = 6;
  static constexpr int in_flight = 4;

  struct Params {
    CsrProduct<T> product;
    // A row has 2^shift lanes.
    u32 rows, shift;
  };

  static WL_DEVICE void run(const Params& p) {
    const CsrProduct<T>& a = p.product;
    const u32 lanes = 1 << p.shift, lane = thread_id() % lanes;
    const u32 row = u32(grid_thread(threads) >> p.shift);
    const u32 start = row < p.rows ? a.offsets[row] : 0;
    const u32 length = row < p.rows ? a.offsets[row + 1] - start : 0;
    T sum = 0;
    for (u32 first = lane; first < length; first += in_flight * lanes) {
      u32 columns[in_flight];
      T values[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const u32 entry = first + i * lanes;
        columns[i] = entry < length ? a.columns[start + entry] : 0;
        values[i] = entry < length ? a.values[start + entry] : 0;
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        sum = fma(values[i], first + i * lanes < length ? a.x[columns[i]] : 0, sum);
      }
    }
    sum = group_sum(sum, lanes);
    if (row < p.rows && lane == 0) a.scaling.write(a.y + row, sum);
  }
};

}  // namespace wl
