// C = min(beta C, min over k of alpha A + alpha B), or C = beta C + the sum of the minima.
#include "array.h"
#include "reduce.h"

namespace wl {

template <class Config>
struct MinProduct {
  using T = typename Config::Element;
  using S = Wide<T>;
  static constexpr int side = Config::side, threads = side * side, blocks_per_unit = 4;

  struct Params {
    Array<T> a, b, c;
    Scalar<S> alpha, beta;
    i64 members;
    u32 adds_minima;
  };

  static WL_DEVICE void run(const Params& p) {
    struct Tiles {
      S a[side][side], b[side][side];
    };
    auto& tiles = shared<Tiles>();
    const S alpha = p.alpha.get(), beta = p.beta.get();
    const i64 down = (p.c.rows + side - 1) / side, across = (p.c.columns + side - 1) / side;
    const int i = thread_id() % side, j = thread_id() / side;
    for (i64 index = block_id(); index < p.members * down * across; index += block_count()) {
      const i64 member = index / (down * across);
      const i64 row = index % down * side + i, column = index / down % across * side + j;
      const S old = scaled(beta, p.c, member, row, column);
      S least = old;
      LongSum<S> sum = {};
      for (i64 depth = 0; depth < p.a.columns; depth += side) {
        tiles.a[j][i] = scaled(alpha, p.a, member, row, depth + j);
        tiles.b[j][i] = scaled(alpha, p.b, member, depth + i, column);
        sync_block();
        S part = 0;
        for (int k = 0; k < capped(p.a.columns - depth, side); ++k) {
          part += lesser(tiles.a[k][i], tiles.b[j][k]);
          least = lesser(least, tiles.a[k][i] + tiles.b[j][k]);
        }
        sum += part;
        sync_block();
      }
      if (row < p.c.rows && column < p.c.columns) {
        p.c.origin[member][p.c.offset(row, column)] =
            narrow<T>(p.adds_minima ? sum.value() + old : least);
      }
    }
  }

 private:
  // It passes over NaN.
  static WL_DEVICE S lesser(S a, S b) { return b < a || a != a ? b : a; }

  static WL_DEVICE S scaled(S scale, const Array<T>& array, i64 member, i64 i, i64 j) {
    if (scale == 0 || i >= array.rows || j >= array.columns) return 0;
    return scale * widen(array.origin[member][array.offset(i, j)]);
  }
};

}  // namespace wl
