// Turns counts into the positions where they start. Each block takes a run of them: it adds them up
// in one launch, and counts on from the earlier blocks' sums in a second.
#include "values.h"

namespace wl::sparse {

template <class Config>
struct Scan {
  static constexpr int threads = block_threads, blocks_per_unit = 4, per_thread = 8;

  enum class Task : u32 { add_up, count_on };

  struct Summary {
    u64 sum, largest;
  };

  struct Params {
    u32* counts;
    Summary* summaries;
    i64 length, run;
    Task task;
  };

  static WL_DEVICE void run(const Params& p) {
    const i64 first = block_id() * p.run, end = smaller(first + p.run, p.length);
    if (p.task == Task::add_up) {
      const auto merge = [](Summary a, Summary b) {
        return Summary{a.sum + b.sum, larger(a.largest, b.largest)};
      };
      Summary own = {};
      for (i64 i = first + thread_id(); i < end; i += threads) {
        own = merge(own, {p.counts[i], p.counts[i]});
      }
      own = block_reduce<threads>(own, merge);
      if (thread_id() == 0) p.summaries[block_id()] = own;
      return;
    }
    u32 total = 0;
    for (u32 block = thread_id(); block < block_id(); block += threads) {
      total += u32(p.summaries[block].sum);
    }
    total = block_sum<threads>(total);
    for (i64 base = first; base < end; base += threads * per_thread) {
      const i64 own = base + thread_id() * per_thread;
      u32 counts[per_thread], sum = 0;
#pragma unroll
      for (int i = 0; i < per_thread; ++i) sum += counts[i] = own + i < end ? p.counts[own + i] : 0;
      u32 start = claim(total, sum);
#pragma unroll
      for (int i = 0; i < per_thread; start += counts[i++]) {
        if (own + i < end) p.counts[own + i] = start;
      }
    }
  }

 private:
  // Adds all threads' counts to the total, and returns what it was before this thread's.
  static WL_DEVICE u32 claim(u32& total, u32 count) {
    struct Waves {
      u32 of[threads / wave_size];
    };
    auto& waves = shared<Waves>().of;
    u32 through = count;
    for (int distance = 1; distance < wave_size; distance *= 2) {
      const u32 earlier = shuffle(through, larger(lane_id() - distance, 0));
      if (lane_id() >= distance) through += earlier;
    }
    sync_block();
    if (lane_id() == wave_size - 1) waves[wave_id()] = through;
    sync_block();
    u32 start = total + through - count;
    for (int wave = 0; wave < threads / wave_size; total += waves[wave++]) {
      if (wave < wave_id()) start += waves[wave];
    }
    return start;
  }
};

}  // namespace wl::sparse
