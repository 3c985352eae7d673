// Attention's gradients on the matrix cores. No two blocks add to one number, so they repeat bit
// for bit.
//
// A block owns some rows, and streams their keys past them for dq. With `of_keys` it owns some
// keys, and streams their rows for dk and dv. Either way a token has two heads: q and the gradient
// of o, or k and v. The first ones' products are the scores, and the second ones' the weights'
// gradients.
#include "head_tiles.h"

namespace wl {

template <class Config>
struct AttentionMatrixGradient {
  using T = typename Config::Element;
  using Params = Backward<T>;
  static constexpr int threads = attention_waves * wave_size;
  static constexpr int blocks_per_unit = Config::blocks_per_unit;

  static WL_DEVICE void run(const Params& call) {
    const Problem<T>& p = call.problem;
    const int tiles = call.tiles, tile = block_id() % tiles;
    const Sequence<T> sequence(p, block_id() / tiles);
    // Those that meet the most start first.
    const int top = (of_keys ? tile : tiles - 1 - tile) * tile_tokens;
    const int own_top = top + uniform_wave_id() * wave_tokens;

    HeadSums<Config> firsts = {}, seconds = {};
    const Span streamed = met_by(sequence, {top, top + tile_tokens});
    if (!streamed.is_empty()) accumulate(call, sequence, top, own_top, streamed, firsts, seconds);
    matrix::settle();

    // A weight of zero does not hide a NaN from the matrix cores, so such tokens are done again.
    u32 spoilt = 0;
#pragma unroll
    for (int i = 0; i < Scores::own_rows; ++i) {
      const bool is_first_sound = firsts.is_finite(i),
                 is_second_sound = !of_keys || seconds.is_finite(i);
      const int token = own_top + Scores::row(i);
      if (token >= (of_keys ? p.keys : p.rows())) continue;
      if (!is_first_sound || !is_second_sound) {
        spoilt |= 1u << Scores::row(i);
      } else if constexpr (of_keys) {
        firsts.write(i, sequence.at_key(call.dk, token), p.head_size, p.scale);
        seconds.write(i, sequence.at_key(call.dv, token), p.value_size, 1);
      } else {
        firsts.write(i, sequence.at_row(call.dq, token), p.head_size, p.scale);
      }
    }
    each_marked_row(spoilt, [&](int token) {
      const ByWave<T> wave = {sequence};
      of_keys ? wave.key_gradients(call, own_top + token)
              : wave.query_gradient(call, own_top + token);
    });
  }

 private:
  static constexpr bool of_keys = Config::of_keys;
  static constexpr int step = Config::step, wave_tokens = Config::down * tile::side;
  static constexpr int tile_tokens = attention_waves * wave_tokens;

  using Own = HeadTile<Config, tile_tokens, true>;
  using Along = HeadTile<Config, step, true>;
  using Across = HeadTile<Config, step, false>;
  using Scores = tile::ChainedSums<matrix::Unit(Config::unit), T, Config::down, step / tile::side>;
  // Where chunks are copied directly, one tile serves both kinds of product, and there are two
  // stages of the two heads. Elsewhere there is one stage, which has each head in both ways.
  static constexpr bool is_direct = Along::is_direct;
  // RDNA has too few registers to hold the next step beside two wide sets of sums.
  static constexpr bool loads_ahead =
      !(matrix::is_wmma(matrix::Unit(Config::unit)) && of_keys && Config::slabs > 1);
  static constexpr int pair_bytes = 2 * Along::bytes;
  static_assert(2 * Own::bytes + 2 * pair_bytes <= Config::shared_bytes);

  static WL_DEVICE Span met_by(const Sequence<T>& sequence, Span own) {
    return of_keys ? sequence.rows_of_any(own) : sequence.keys_of_any(own);
  }

  template <bool IsKey>
  static WL_DEVICE const T* head_of(const Params& call, const Sequence<T>& sequence, int which,
                                    int token) {
    const Problem<T>& p = call.problem;
    if constexpr (IsKey)
      return (which == 0 ? p.k : p.v).at(sequence.member, sequence.kv_head, token);
    return sequence.at_row(which == 0 ? p.q : call.d_o, token);
  }

  static WL_DEVICE void accumulate(const Params& call, const Sequence<T>& sequence, int top,
                                   int own_top, Span streamed, HeadSums<Config>& firsts,
                                   HeadSums<Config>& seconds) {
    const Problem<T>& p = call.problem;
    const int sizes[] = {p.head_size, p.value_size},
              count = of_keys ? sequence.keys : sequence.rows();
    u8 *const own_tiles = dynamic_shared(), *const stages = own_tiles + 2 * Own::bytes;
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      Own feed;
      const auto head = [&](int line) {
        return head_of<of_keys>(call, sequence, which, smaller(top + line, count - 1));
      };
      feed.template start<true>(own_tiles + which * Own::bytes, sizes[which], head, count - top);
      if constexpr (!is_direct) feed.finish(own_tiles + which * Own::bytes);
    }

    constexpr int crossed = is_direct ? 0 : of_keys ? 2 : 1;
    Along along[2];
    Across across[2];
    const auto start = [&](u8* stage, int first) {
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        // Past the end, the last token stands in.
        const auto head = [&](int token) {
          return head_of<!of_keys>(call, sequence, which, smaller(first + token, streamed.end - 1));
        };
        along[which].start(stage + which * Along::bytes, sizes[which],
                           [&](int line) { return head(Scores::depth_of(line)); });
        if (which < crossed) across[which].start(nullptr, sizes[which], head);
      }
    };

    const Span met = met_by(sequence, {own_top, own_top + wave_tokens});
    int stage = 0;
    if constexpr (loads_ahead) start(stages, streamed.begin);
#pragma unroll 1
    for (int first = streamed.begin; first < streamed.end; first += step) {
      u8 *const alongs = stages + stage, *const acrosses = is_direct ? alongs : alongs + pair_bytes;
      if constexpr (!loads_ahead) start(stages, first);
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        along[which].finish(alongs + which * Along::bytes);
        if (which < crossed) across[which].finish(acrosses + which * Along::bytes);
      }
      sync_shared();
      if constexpr (is_direct) stage ^= pair_bytes;
      if (loads_ahead && first + step < streamed.end) start(stages + stage, first + step);

      if (!met.within({first, first + step}).is_empty()) {
        Scores products[2] = {};
#pragma unroll
        for (int which = 0; which < 2; ++which) {
          const auto own = Own::template token_reader<tile::Operand::a>(
              own_tiles + which * Own::bytes, own_top - top);
          Along::score(products[which], own, alongs + which * Along::bytes);
        }
        matrix::settle();
        differentiate(call, sequence, own_top, first, products[0], products[1]);
        if constexpr (of_keys) Across::weigh(seconds.slabs, products[0], acrosses + Along::bytes);
        Across::weigh(firsts.slabs, products[1], acrosses);
      }
      if constexpr (!is_direct) sync_shared();
    }
  }

  // Turns the scores into weights, and the weights' gradients into the scores'.
  static WL_DEVICE void differentiate(const Params& call, const Sequence<T>& sequence, int own_top,
                                      int first, Scores& scores, Scores& slopes) {
    const Problem<T>& p = call.problem;
    const Span own = {own_top, own_top + wave_tokens}, other = {first, first + step};
    const Span rows = of_keys ? other : own, keys = of_keys ? own : other,
               open = sequence.keys_of_all(rows);
    const RowTotals* const all_totals = in_global_memory(call.totals + sequence.number(0));
    // Visits each row that this lane has, and with it each key.
    const auto each = [&](auto visit) {
#pragma unroll
      for (int r = 0; r < (of_keys ? Scores::own_columns : Scores::own_rows); ++r) {
        const int row = rows.begin + (of_keys ? Scores::depth(r) : Scores::row(r));
        const RowTotals totals = all_totals[smaller(row, p.rows() - 1)];
#pragma unroll
        for (int k = 0; k < (of_keys ? Scores::own_rows : Scores::own_columns); ++k) {
          const int key = keys.begin + (of_keys ? Scores::row(k) : Scores::depth(k));
          visit(row, key, totals, scores(of_keys ? k : r, of_keys ? r : k),
                slopes(of_keys ? k : r, of_keys ? r : k));
        }
      }
    };
    if (rows.end <= sequence.rows() && open.begin <= keys.begin && keys.end <= open.end) {
      return each([&](int, int, RowTotals totals, f32& score, f32& slope) {
        score = rough::binary_exponential(fma(score, p.scale * log2_e, -log2_e * totals.log_sum));
        slope = score * (slope - totals.drift);
      });
    }
    each([&](int row, int key, RowTotals totals, f32& score, f32& slope) {
      const f32 none = negative_infinity<f32>();
      const f32 bias = sequence.keys_of(row).has(key) ? sequence.bias(row, key) : none;
      const f32 weight =
          rough::binary_exponential((fma(score, p.scale, bias) - totals.log_sum) * log2_e);
      score = bias == none ? 0 : weight;
      slope = bias == none ? 0 : weight * (slope - totals.drift);
    });
  }
};

}  // namespace wl
