// Winograd's transforms: a thread turns a patch P into M P Mᵀ. The matrix is a parameter, so one
// kernel serves images, filters and the gradients of both.
#include "patches.h"

namespace wl {

// `read(i, j)` gives the patch, and the matrix has Size columns.
template <int Size, int Results, class Read>
WL_DEVICE void transform(const f32* matrix, Read read, Pack<f32, Results> (&results)[Results]) {
  f32 half[Results][Size] = {};
#pragma unroll
  for (int at = 0; at < Size * Size; ++at) {
    const int k = at / Size, j = at % Size;
    const f32 value = read(k, j);
#pragma unroll
    for (int i = 0; i < Results; ++i) half[i][j] = fma(matrix[i * Size + k], value, half[i][j]);
  }
#pragma unroll
  for (int at = 0; at < Results * Results; ++at) {
    const int i = at / Results, j = at % Results;
    f32 sum = 0;
#pragma unroll
    for (int k = 0; k < Size; ++k) sum = fma(half[i][k], matrix[j * Size + k], sum);
    results[i].at[j] = sum;
  }
}

template <class Config>
struct Winograd {
  using Params = Patches<typename Config::Element>;
  static constexpr int threads = 128, blocks_per_unit = 4;
  static constexpr int size = Config::size;

  static WL_DEVICE void run(const Params& p) {
    const u32 index = block_id() * threads + thread_id();
    if (index >= p.walk.count) return;
    const auto at = p.walk[index];
    if (p.is_inverse) {
      Pack<f32, 4> sums[4];
      transform<size>(p.table, [&](int i, int j) { return *p.in_plane(at, i * size + j); }, sums);
      p.epilogue.write(sums, p.rows(at), [&](int i) { return p.outputs(at, i, 0); });
    } else {
      Pack<f32, size> coefficients[size];
      transform<size>(p.table, [&](int i, int j) { return p.read(at, i, j); }, coefficients);
#pragma unroll
      for (int i = 0; i < size * size; ++i)
        *p.in_plane(at, i) = coefficients[i / size].at[i % size];
    }
  }
};

}  // namespace wl
