// Attention on Hopper's warpgroup products. A warpgroup works out one step's weights while the
// tensor cores add up the values of the step before, and while the other warpgroup has its turn.
#include "hopper_heads.h"

namespace wl::hopper {

template <class Config>
struct AttentionHopper {
  using T = typename Config::Element;
  static constexpr int threads = attention_threads, blocks_per_unit = 1;
  static constexpr bool awaits_by_itself = true;

  struct Params {
    TensorMap q, k, v;
    Forward<T> call;
    HeadTiles tiles;
  };

  static WL_DEVICE void run(const Params& params) {
    Memory& memory = atoms_of_shared<Memory>();
    if (thread_id() == wave_size) prefetch(params.q), prefetch(params.k), prefetch(params.v);
    memory.of_queries.prepare(1, owning_waves), memory.of_stages.prepare(1, owning_waves);
    divide_roles([&](int wave) { attend(params, memory, wave); },
                 [&](int wave) {
                   if (wave == 0 && elect()) feed(params, memory);
                 });
  }

 private:
  static constexpr int step = Config::step;
  using Queries = MappedHeads<Config, own_tokens>;
  using Streamed = MappedHeads<Config, step>;

  // A stage has a step's keys or its values, and those come after the next step's keys.
  struct Memory {
    Queries queries[Config::own_stages];
    Streamed stages[Config::stages];
    Staging staging[owning_waves];
    RingBarriers<Config::own_stages> of_queries;
    RingBarriers<Config::stages> of_stages;
  };
  static_assert(sizeof(Memory) + atom_bytes <= Config::shared_bytes);

  // One tile of queries. Its steps go backwards, so that a causal mask falls in the first.
  struct Task {
    const Division head;
    const Sequence<T> sequence;
    const Span keys;
    const int last = keys.begin + larger(keys.end - keys.begin - 1, 0) / step * step;

    WL_DEVICE Task(const Problem<T>& p, u32 index, int top)
        : head(p.group.divide(index)),
          sequence(p, head.quotient),
          keys(sequence.keys_of_any({row(top), row(top + own_tokens - 1) + 1})) {}

    WL_DEVICE int row(int query) const { return query * sequence.p.group.value + head.remainder; }
  };

  static WL_DEVICE void feed(const Params& params, Memory& memory) {
    StageRing<Config::own_stages> queries = {memory.of_queries};
    StageRing<Config::stages> ring = {memory.of_stages};
    params.tiles.each([&](u32 head, int top) {
      const Task task(params.call.problem, head, top);
      const u32 member = task.sequence.member, kv_head = task.sequence.kv_head;
      const auto stream = [&](const TensorMap& map, int first) {
        const u32 stage = ring.claim();
        memory.stages[stage].load(map, ring.expect(stage, sizeof(Streamed)), member, kv_head,
                                  first);
      };
      stream(params.k, task.last);
      const u32 stage = queries.claim();
      memory.queries[stage].load(params.q, queries.expect(stage, sizeof(Queries)), member,
                                 task.row(kv_head), top);
#pragma unroll 1
      for (int first = task.last; first >= task.keys.begin; first -= step) {
        if (first > task.keys.begin) stream(params.k, first - step);
        stream(params.v, first);
      }
    });
  }

  // Of each of a lane's rows: the largest score in powers of two, the lane's part of the weights'
  // sum, and what is kept of the earlier steps' sums.
  struct Softmax {
    f32 largest[2] = {negative_infinity<f32>(), negative_infinity<f32>()}, total[2] = {}, kept[2];

    WL_DEVICE void turn_to_weights(f32 (&scores)[step / 2], f32 to_binary) {
      const auto greatest = [](f32 a, f32 b) { return rough::greatest(a, b); };
      f32 tops[2] = {scores[0], scores[2]}, bases[2];
#pragma unroll
      for (int i = 0; i < step / 2; ++i) tops[half_of(i)] = greatest(tops[half_of(i)], scores[i]);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const f32 top = greatest(largest[half], over_row(tops[half], greatest) * to_binary);
        bases[half] = top == negative_infinity<f32>() ? 0 : top;
        kept[half] = rough::binary_exponential(largest[half] - bases[half]);
        largest[half] = top, total[half] *= kept[half];
      }
#pragma unroll
      for (int i = 0; i < step / 2; ++i) {
        scores[i] = rough::binary_exponential(fma(scores[i], to_binary, -bases[half_of(i)]));
        total[half_of(i)] += scores[i];
      }
    }
  };

  static WL_DEVICE void attend(const Params& params, Memory& memory, int wave) {
    const Forward<T>& call = params.call;
    StageRing<Config::own_stages> own = {memory.of_queries};
    StageRing<Config::stages> ring = {memory.of_stages};
    begin_turns(wave / 4);
    params.tiles.each([&](u32 head, int top) {
      const Task task(call.problem, head, top);
      const int own_top = top + wave * 16;
      const auto keys_of = [&](int half) {
        return task.sequence.keys_of(task.row(own_top + own_row(half)));
      };
      const Meetings meetings = {{keys_of(0), keys_of(1)}};
      Softmax softmax;
      f32 scores[step / 2], sums[32 * Config::slabs] = {};
      u32 weights[step / 16][4];
      const auto soften = [&](int first) {
        pin(scores);
        meetings.hide(first, negative_infinity<f32>(), scores);
        softmax.turn_to_weights(scores, call.problem.scale * log2_e);
        pin(scores);
      };
      const auto rescale = [&] {
#pragma unroll
        for (int i = 0; i < 32 * Config::slabs; ++i) sums[i] *= softmax.kept[half_of(i)];
        pin(sums);
      };
      const auto weigh = [&](u32 values) {
        begin_products();
        memory.stages[values].weigh(sums, weights);
      };
      const u32 queries = own.take();
      const auto score = [&](u32 keys) {
        leave_unset(scores), await_turn(wave / 4), begin_products();
        memory.stages[keys].score(scores, memory.queries[queries], wave);
      };

      u32 stage = ring.take();
      score(stage);
      pass_turn(wave / 4), wait_products<0>(), ring.give_back(stage);
      soften(task.last);
      Streamed::round(scores, weights);
      stage = ring.take();
#pragma unroll 1
      for (int first = task.last - step; first >= task.keys.begin; first -= step) {
        score(stage), rescale();
        const u32 values = ring.take();
        weigh(values);
        pass_turn(wave / 4), wait_products<1>(), ring.give_back(stage);
        soften(first);
        // This wait is a loop, which keeps the compiler from moving the next before the weights.
        stage = ring.take();
        wait_products<0>(), pin(sums), pin(scores), ring.give_back(values);
        Streamed::round(scores, weights);
      }
      own.give_back(queries);
      rescale(), weigh(stage);
      wait_products<0>(), pin(sums), ring.give_back(stage);
      write(call, task, own_top, sums, softmax, memory.staging[wave]);
    });
  }

  static WL_DEVICE void write(const Forward<T>& call, const Task& task, int own_top,
                              f32 (&sums)[32 * Config::slabs], const Softmax& softmax,
                              Staging& staging) {
    const Problem<T>& p = call.problem;
    const auto exists = [&](int row) { return own_top + row < p.queries; };
    f32 factors[2];
    u32 spoilt = 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const f32 total = over_row(softmax.total[half], [](f32 a, f32 b) { return a + b; });
      // A huge score's weight is far from one, since its product with the scale was rounded.
      const bool is_blank = softmax.largest[half] == negative_infinity<f32>() && total == 0;
      spoilt |= !(is_blank || (total > 0.5f && is_finite(total))) << own_row(half);
      factors[half] = is_blank ? 0 : 1 / total;
      if (own_column() != 0 || !exists(own_row(half)) || !call.log_sums.data) continue;
      call.write_log_sum(task.sequence, task.row(own_top + own_row(half)), 0,
                         fma(softmax.largest[half], 1 / log2_e, logarithm(total)));
    }
    spoilt |= write_heads<T>(sums, factors, p.value_size, staging, [&](int row) {
      return exists(row) ? task.sequence.at_row(call.o, task.row(own_top + row)) : nullptr;
    });
    // A weight of zero does not hide a NaN from the tensor cores, so such rows are done again.
    each_marked_row(spoilt, [&](int row) {
      if (exists(row)) ByWave<T>{task.sequence}.attend(call, task.row(own_top + row), 0, task.keys);
    });
  }
};

}  // namespace wl::hopper
