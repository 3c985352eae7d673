// A large 16-bit matrix times a few lines, which is bound by reading the matrix. A block takes some
// of its lines straight to the registers of mma.sync, and the waves split their depth.
#include "gemm_output.h"
#include "matrix.h"

namespace wl {

template <class Config>
struct GemmSkinny {
  using T = typename Config::Element;
  static constexpr int threads = 512, blocks_per_unit = 2;

  struct Params {
    GemmOutput<T> output;
    // Both have the depth as their columns, in whole, aligned packs of eight.
    Array<T> many, few;
    Divisor blocks_in_member;
    u32 has_few_rows;
  };

  static WL_DEVICE void run(const Params& p) {
    const auto [member, block] = p.blocks_in_member.divide(block_id());
    const i64 first = i64(block) * lines;
    const Lines<true> many = {p.many, member, first};
    const Lines<false> few = {p.few, member, 0};
    Sums sums = {};
#pragma unroll 1
    for (int start = wave_id() * run_depth; start < many.depth; start += waves * run_depth) {
      const Run a = many.read(start), b = few.read(start);
#pragma unroll
      for (int i = 0; i < steps * 4; ++i) {
        const int step = i / 4, pair = i / 2 % 2 * 2, half = i % 2;
        const auto &upper = a.of[0][step].at, &lower = a.of[1][step].at, &own = b.of[half][step].at;
        const Pack<u32, 4> left = {{upper[pair], lower[pair], upper[pair + 1], lower[pair + 1]}};
        const Pack<u32, 2> right = {{own[pair], own[pair + 1]}};
        matrix::product<matrix::Unit::ampere>(sums[half], bit_cast<Pack<T, 8>>(left),
                                              bit_cast<Pack<T, 4>>(right));
      }
    }
    matrix::settle();
    write(p, member, first, sums);
  }

 private:
  static constexpr int lines = 16, waves = threads / wave_size;
  // A wave has the loads of one run in flight at once.
  static constexpr int step_depth = 32, steps = 2, run_depth = steps * step_depth;
  using Sums = Pack<f32, 4>[2];

  // A lane has eight elements of each step, in one line of each half.
  struct Run {
    Pack<u32, 4> of[2][steps];
  };

  // Leaves the L1 cache to the few lines, and fetches ahead for the neighbouring wave.
  static WL_DEVICE Pack<u32, 4> stream(const u32* address) {
#if defined(__CUDACC__)
    Pack<u32, 4> pack;
    asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pack.at[0]), "=r"(pack.at[1]), "=r"(pack.at[2]), "=r"(pack.at[3])
                 : "l"(address));
    return pack;
#else
    return load<4>(address);
#endif
  }

  template <bool IsStreamed>
  struct Lines {
    const T* start;
    i64 stride;
    int count, depth;

    WL_DEVICE Lines(const Array<T>& array, u32 member, i64 first)
        : start(array.origin[member] + first * array.row_stride),
          stride(array.row_stride),
          count(capped(array.rows - first, lines)),
          depth(int(array.columns)) {}

    WL_DEVICE Run read(int first) const {
      Run run = {};
#pragma unroll
      for (int i = 0; i < 2 * steps; ++i) {
        const int line = i / steps * 8 + lane_id() / 4;
        const int at = first + i % steps * step_depth + lane_id() % 4 * 8;
        if (line >= count || at >= depth) continue;
        const u32* address = reinterpret_cast<const u32*>(start + line * stride + at);
        run.of[i / steps][i % steps] = IsStreamed ? stream(address) : load<4>(address);
      }
      return run;
    }
  };

  // By the few lines and then the many. The padding spreads a wave's stores over the banks.
  struct Parts {
    f32 of[waves][lines][lines + 4];
  };

  static WL_DEVICE void write(const Params& p, u32 member, i64 first, const Sums& sums) {
    auto& parts = shared<Parts>().of;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int other = i / 4 * 8 + lane_id() % 4 * 2 + i % 2;
      parts[wave_id()][other][i / 2 % 2 * 8 + lane_id() / 4] = sums[i / 4].at[i % 4];
    }
    sync_block();
    const i64 line = first + thread_id() % lines, other = thread_id() / lines;
    if (line >= p.many.rows || other >= p.few.rows) return;
    f32 sum = 0;
#pragma unroll
    for (int wave = 0; wave < waves; ++wave) sum += parts[wave][other][thread_id() % lines];
    p.output.finish(p.output.scaling(), member, p.has_few_rows ? other : line,
                    p.has_few_rows ? line : other, sum);
  }
};

}  // namespace wl
