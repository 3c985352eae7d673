// Attention's gradients on Hopper's warpgroup products, in the two passes of backward.hip.
#include "hopper_heads.h"

namespace wl::hopper {

template <class Config>
struct AttentionHopperGradient {
  using T = typename Config::Element;
  static constexpr int threads = attention_threads, blocks_per_unit = 1;
  static constexpr bool awaits_by_itself = true;

  struct Params {
    // A token's two heads: q and the gradient of o, or k and v.
    TensorMap own[2], streamed[2];
    Backward<T> call;
    HeadTiles tiles;
  };

  static WL_DEVICE void run(const Params& params) {
    Memory& memory = atoms_of_shared<Memory>();
    memory.of_own.prepare(1, owning_waves), memory.of_stages.prepare(1 + of_keys, owning_waves);
    divide_roles([&](int wave) { differentiate(params, memory, wave); },
                 [&](int wave) {
                   if (wave == 0 && elect()) feed(params, memory);
                   if (wave == 1 && of_keys) feed_totals(params, memory);
                 });
  }

 private:
  static constexpr bool of_keys = Config::of_keys;
  static constexpr int step = Config::step;
  using Own = MappedHeads<Config, own_tokens>;
  using Streamed = MappedHeads<Config, step>;
  using Sums = f32[32 * Config::slabs];

  struct Memory {
    Own own[Config::own_stages][2];
    Streamed stages[Config::stages][2];
    Staging staging[owning_waves];
    // The log-sums of streamed queries, in powers of two, and their drifts.
    f32 totals[Config::stages][2][step];
    RingBarriers<Config::own_stages> of_own;
    RingBarriers<Config::stages> of_stages;
  };
  static_assert(sizeof(Memory) + atom_bytes <= Config::shared_bytes);

  // One tile of own tokens. Keys meet the queries of each head that shares them.
  struct Task {
    const Division head;
    const Sequence<T> sequence;
    const Span streamed;

    WL_DEVICE Task(const Problem<T>& p, u32 index, int top)
        : head(of_keys ? Division{index, 0} : p.group.divide(index)),
          sequence(p, head.quotient),
          streamed(met_by(top, own_tokens)) {}

    WL_DEVICE int row(int query, u32 in_group) const {
      return query * sequence.p.group.value + in_group;
    }

    WL_DEVICE Span met_by(int first, int count) const {
      if (!of_keys) return sequence.keys_of_any({row(first, 0), row(first + count, 0)});
      const Span rows = sequence.rows_of_any({first, first + count});
      const Divisor& group = sequence.p.group;
      return {int(group.divide(rows.begin).quotient), int(group.divide(rows.end).quotient)};
    }

    template <class Visit>
    WL_DEVICE void each_step(Visit visit) const {
#pragma unroll 1
      for (u32 in_group = 0; in_group < (of_keys ? sequence.p.group.value : 1); ++in_group) {
#pragma unroll 1
        for (int first = streamed.begin; first < streamed.end; first += step)
          visit(in_group, first);
      }
    }

    WL_DEVICE RowTotals totals(const Backward<T>& call, int query, u32 in_group) const {
      const int last = sequence.queries - 1;
      const RowTotals own = call.totals[sequence.number(row(smaller(query, last), in_group))];
      return {own.log_sum * log2_e, own.drift};
    }
  };

  static WL_DEVICE void feed(const Params& params, Memory& memory) {
    StageRing<Config::own_stages> own = {memory.of_own};
    StageRing<Config::stages> ring = {memory.of_stages};
    params.tiles.each([&](u32 head, int top) {
      const Task task(params.call.problem, head, top);
      const auto load = [&](auto& ring, auto& stages, const TensorMap(&maps)[2], u32 head,
                            int first) {
        const u32 stage = ring.claim();
        Barrier& barrier = ring.expect(stage, sizeof(stages[0]));
#pragma unroll
        for (int which = 0; which < 2; ++which)
          stages[stage][which].load(maps[which], barrier, task.sequence.member, head, first);
      };
      const u32 kv_head = task.sequence.kv_head;
      load(own, memory.own, params.own, of_keys ? kv_head : task.row(kv_head, task.head.remainder),
           top);
      task.each_step([&](u32 in_group, int first) {
        load(ring, memory.stages, params.streamed, of_keys ? task.row(kv_head, in_group) : kv_head,
             first);
      });
    });
  }

  static WL_DEVICE void feed_totals(const Params& params, Memory& memory) {
    StageRing<Config::stages> ring = {memory.of_stages};
    params.tiles.each([&](u32 head, int top) {
      const Task task(params.call.problem, head, top);
      task.each_step([&](u32 in_group, int first) {
        const u32 stage = ring.claim();
#pragma unroll 2
        for (int i = lane_id(); i < step; i += wave_size) {
          const auto [log_sum, drift] = task.totals(params.call, first + i, in_group);
          memory.totals[stage][0][i] = log_sum, memory.totals[stage][1][i] = drift;
        }
        sync_wave();
        if (lane_id() == 0) arrive(memory.of_stages.filled[stage]);
      });
    });
  }

  static WL_DEVICE void differentiate(const Params& params, Memory& memory, int wave) {
    const Backward<T>& call = params.call;
    StageRing<Config::own_stages> own_ring = {memory.of_own};
    StageRing<Config::stages> ring = {memory.of_stages};
    begin_turns(wave / 4);
    params.tiles.each([&](u32 head, int top) {
      const Task task(call.problem, head, top);
      const int own_top = top + wave * 16;
      Meetings meetings;
      Pack<f32, 2> own_totals[2] = {};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        meetings.of[half] = task.met_by(own_top + own_row(half), 1);
        if (of_keys) continue;
        const auto [log_sum, drift] =
            task.totals(call, own_top + own_row(half), task.head.remainder);
        own_totals[0].at[half] = log_sum, own_totals[1].at[half] = drift;
      }
      const f32 to_binary = call.problem.scale * log2_e;
      Sums firsts = {}, seconds = {};
      const u32 own = own_ring.take();
      task.each_step([&](u32, int first) {
        const u32 stage = ring.take();
        // Visits each sum with its query's log-sum or drift.
        const auto each = [&](int which, auto visit) {
#pragma unroll
          for (int eighth = 0; eighth < step / 8; ++eighth) {
            Pack<f32, 2> pair = own_totals[which];
            if constexpr (of_keys)
              pair = load<2>(memory.totals[stage][which] + column_of(4 * eighth));
#pragma unroll
            for (int i = 0; i < 4; ++i)
              visit(4 * eighth + i, pair.at[of_keys ? i % 2 : half_of(i)]);
          }
        };
        f32 scores[step / 2], slopes[step / 2];
        leave_unset(scores), leave_unset(slopes);
        await_turn(wave / 4), begin_products();
        memory.stages[stage][0].score(scores, memory.own[own][0], wave);
        memory.stages[stage][1].score(slopes, memory.own[own][1], wave);
        pass_turn(wave / 4), wait_products<1>(), pin(scores);
        each(0, [&](int i, f32 log_sum) {
          scores[i] = rough::binary_exponential(fma(scores[i], to_binary, -log_sum));
        });
        pin(scores), wait_products<0>(), pin(slopes);
        each(1, [&](int i, f32 drift) { slopes[i] = scores[i] * (slopes[i] - drift); });
        meetings.hide(first, 0, scores, slopes);

        u32 weights[2][step / 16][4];
        Streamed::round(slopes, weights[0]), Streamed::round(scores, weights[1]);
        begin_products();
        memory.stages[stage][0].weigh(firsts, weights[0]);
        if constexpr (of_keys) memory.stages[stage][1].weigh(seconds, weights[1]);
        wait_products<0>(), pin(firsts);
        if constexpr (of_keys) pin(seconds);
        ring.give_back(stage);
      });
      own_ring.give_back(own);
      write(call, task, own_top, firsts, seconds, memory.staging[wave]);
    });
  }

  static WL_DEVICE void write(const Backward<T>& call, const Task& task, int own_top, Sums& firsts,
                              Sums& seconds, Staging& staging) {
    const Problem<T>& p = call.problem;
    const auto exists = [&](int token) { return own_top + token < (of_keys ? p.keys : p.queries); };
    const auto row = [&](int token) { return task.row(own_top + token, task.head.remainder); };
    const auto write = [&](Sums& sums, f32 factor, int size, const Heads<T>& heads) {
      return write_heads<T>(sums, {factor, factor}, size, staging, [&](int token) {
        return !exists(token) ? nullptr
               : of_keys      ? task.sequence.at_key(heads, own_top + token)
                              : task.sequence.at_row(heads, row(token));
      });
    };
    u32 spoilt = write(firsts, p.scale, p.head_size, of_keys ? call.dk : call.dq);
    if constexpr (of_keys) spoilt |= write(seconds, 1, p.value_size, call.dv);
    // A weight of zero does not hide a NaN from the tensor cores, so such tokens are done again.
    each_marked_row(spoilt, [&](int token) {
      const ByWave<T> wave = {task.sequence};
      if (!exists(token)) return;
      of_keys ? wave.key_gradients(call, own_top + token) : wave.query_gradient(call, row(token));
    });
  }
};

}  // namespace wl::hopper
