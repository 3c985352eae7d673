// Attention on the matrix cores: two tile products, with a running softmax between them.
//
// A block takes some rows and one split of their keys. While it multiplies by one of a step's keys
// and values, the other is on its way to shared memory.
#include "head_tiles.h"

namespace wl {

template <class Config>
struct AttentionMatrix {
  using T = typename Config::Element;
  using Params = Forward<T>;
  static constexpr int threads = attention_waves * wave_size;
  static constexpr int blocks_per_unit = Config::blocks_per_unit;

  static WL_DEVICE void run(const Params& call) {
    const Problem<T>& p = call.problem;
    const int split = block_id() % call.splits, task = block_id() / call.splits;
    const Sequence<T> sequence(p, task / call.tiles);
    // The last rows see the most keys, and so start first.
    const int top = (call.tiles - 1 - task % call.tiles) * tile_rows;
    const int own_top = top + uniform_wave_id() * wave_rows;
    const Span keys = call.part(sequence.keys_of_any({top, top + tile_rows}), split, step);

    State state = {};
#pragma unroll
    for (f32& largest : state.largest) largest = negative_infinity<f32>();
    if (!keys.is_empty()) accumulate(state, sequence, top, own_top, keys);
    matrix::settle();

    // A weight of zero does not hide a NaN from the matrix cores, so such rows are done again.
    u32 spoilt = 0;
#pragma unroll
    for (int i = 0; i < Scores::own_rows; ++i) {
      const f32 total = Scores::over_row(state.total[i], [](f32 a, f32 b) { return a + b; });
      const bool is_sound = state.sums.is_finite(i) && is_finite(total);
      const int row = own_top + Scores::row(i);
      if (row >= p.rows()) continue;
      if (!is_sound) {
        spoilt |= 1u << Scores::row(i);
        continue;
      }
      const bool is_blank = total == 0 || row >= sequence.rows();
      const f32 factor = is_blank ? 0 : 1 / total;
      if (call.splits > 1) {
        state.sums.write(i, call.split_output(sequence, row, split), p.value_size, factor);
      } else {
        state.sums.write(i, sequence.at_row(call.o, row), p.value_size, factor);
      }
      const f32 log_sum = fma(state.largest[i], pending_scale(p), logarithm(is_blank ? 0 : total));
      if (Scores::leads_row()) call.write_log_sum(sequence, row, split, log_sum);
    }
    each_marked_row(spoilt,
                    [&](int row) { ByWave<T>{sequence}.attend(call, own_top + row, split, keys); });
  }

 private:
  static constexpr int step = Config::step, wave_rows = Config::down * tile::side;
  static constexpr int tile_rows = attention_waves * wave_rows;

  using Queries = HeadTile<Config, tile_rows, true>;
  using Keys = HeadTile<Config, step, true>;
  using Values = HeadTile<Config, step, false>;
  using Scores = tile::ChainedSums<matrix::Unit(Config::unit), T, Config::down, step / tile::side>;
  // Queries that stay in registers only pass through the memory of the keys and values.
  static constexpr int queries_start = Config::holds_queries ? 0 : Keys::bytes + Values::bytes;
  static_assert(queries_start + Queries::bytes <= Config::shared_bytes);
  static_assert(Keys::bytes + Values::bytes <= Config::shared_bytes);

  // Of each row: the weighted values, the largest score, and this lane's part of the weights' sum.
  struct State {
    HeadSums<Config> sums;
    f32 largest[Scores::own_rows], total[Scores::own_rows];
  };

  // Without a mask the scores are scaled only inside the exponential.
  static WL_DEVICE f32 pending_scale(const Problem<T>& p) { return p.mask.data ? 1 : p.scale; }

  static WL_DEVICE void accumulate(State& state, const Sequence<T>& sequence, int top, int own_top,
                                   Span keys) {
    const Problem<T>& p = sequence.p;
    u8 *const key_tile = dynamic_shared(), *const value_tile = key_tile + Keys::bytes;
    Keys key_feed;
    Values value_feed;
    // Past the end, the last key stands in.
    const auto start = [&](auto& feed, u8* tile, const Heads<const T>& heads, int size,
                           auto key_of) {
      const auto key = [&](int line) { return u32(smaller(key_of(line), keys.end - 1)); };
      if (p.pages)
        return feed.start(tile, size, [&](int line) { return sequence.at_key(heads, key(line)); });
      const T* const first = heads.at(sequence.member, sequence.kv_head, 0);
      feed.start(tile, size, [&](int line) { return first + key(line) * heads.token; });
    };
    const auto start_keys = [&](int first) {
      start(key_feed, key_tile, p.k, p.head_size,
            [&](int line) { return first + Scores::depth_of(line); });
    };

    Queries query_feed;
    const auto query_of = [&](int line) {
      return sequence.at_row(p.q, smaller(top + line, p.rows() - 1));
    };
    query_feed.template start<true>(key_tile + queries_start, p.head_size, query_of,
                                    sequence.rows() - top);
    constexpr bool keys_must_wait = Config::holds_queries && Keys::is_direct;
    if constexpr (!keys_must_wait) start_keys(keys.begin);
    query_feed.finish(key_tile + queries_start);
    const auto read_query =
        Queries::template token_reader<tile::Operand::a>(key_tile + queries_start, own_top - top);
    typename Scores::A held[Config::down][Config::holds_queries ? Queries::slices : 1] = {};
    if constexpr (Config::holds_queries) {
      sync_shared();
#pragma unroll
      for (int i = 0; i < Config::down * Queries::slices; ++i) {
        held[i / Queries::slices][i % Queries::slices] =
            read_query(i / Queries::slices, i % Queries::slices);
      }
      sync_shared();
    }
    if constexpr (keys_must_wait) start_keys(keys.begin);
    const auto query = [&](int square, int slice) {
      return Config::holds_queries ? held[square][Config::holds_queries ? slice : 0]
                                   : read_query(square, slice);
    };

    const Span own_rows = {own_top, own_top + wave_rows};
    const Span seen = sequence.keys_of_any(own_rows),
               open = sequence.keys_of_all(own_rows).within(keys);
#pragma unroll 1
    for (int first = keys.begin; first < keys.end; first += step) {
      const bool has_work = !seen.within({first, first + step}).is_empty();
      key_feed.finish(key_tile);
      sync_shared();
      start(value_feed, value_tile, p.v, p.value_size, [&](int line) { return first + line; });
      Scores scores = {};
      if (has_work) Keys::score(scores, query, key_tile);

      value_feed.finish(value_tile);
      sync_shared();
      if (first + step < keys.end) start_keys(first + step);
      if (!has_work) continue;
      if (first < open.begin || first + step > open.end)
        mask(scores, sequence, own_top, first, keys);
      soften(scores, state, pending_scale(p) * log2_e);
      Values::weigh(state.sums.slabs, scores, value_tile);
    }
  }

  static WL_DEVICE void mask(Scores& scores, const Sequence<T>& sequence, int own_top, int first,
                             Span keys) {
    const Problem<T>& p = sequence.p;
    const f32 none = negative_infinity<f32>();
#pragma unroll
    for (int i = 0; i < Scores::own_rows; ++i) {
      const int row = smaller(pinned(own_top) + Scores::row(i), p.rows() - 1);
      const Span seen = sequence.keys_of(row).within(keys);
      if (p.mask.data) {
        const T* const biases = sequence.at_row(p.mask, row);
#pragma unroll
        for (int j = 0; j < Scores::own_columns; ++j) {
          const f32 bias =
              widen(biases[smaller(first + Scores::depth(j), keys.end - 1) * p.mask.column]);
          scores(i, j) = bias == none ? none : fma(scores(i, j), p.scale, bias);
        }
      }
#pragma unroll
      for (int j = 0; j < Scores::own_columns; ++j) {
        if (!seen.has(first + Scores::depth(j))) scores(i, j) = none;
      }
    }
  }

  // Turns scores into weights about each row's largest so far, and brings the state to that too.
  static WL_DEVICE void soften(Scores& scores, State& state, f32 to_binary) {
    f32 kept[Scores::own_rows];
    bool has_risen = false;
#pragma unroll
    for (int i = 0; i < Scores::own_rows; ++i) {
      f32 top = state.largest[i], total = 0;
#pragma unroll
      for (int j = 0; j < Scores::own_columns; ++j) top = rough::greatest(top, scores(i, j));
      top = Scores::over_row(top, [](f32 a, f32 b) { return rough::greatest(a, b); });
      const f32 base = top == negative_infinity<f32>() ? 0 : top;
#pragma unroll
      for (int j = 0; j < Scores::own_columns; ++j) {
        total += scores(i, j) = rough::binary_exponential((scores(i, j) - base) * to_binary);
      }
      kept[i] = rough::binary_exponential((state.largest[i] - base) * to_binary);
      has_risen |= top != state.largest[i];
      state.total[i] = fma(state.total[i], kept[i], total), state.largest[i] = top;
    }
    if (ballot(has_risen) == 0) return;
#pragma unroll
    for (int i = 0; i < Scores::own_rows; ++i)
      state.sums.each(i, [&](f32& sum) { sum *= kept[i]; });
  }
};

}  // namespace wl
