// GEMM on matrix cores for products that fill no usual tile: thin, shallow, small or unaligned
// ones.
//
// The host gives the tile its shape, which may hold several members of a batch. A wave takes a
// patch of it and some slices of the depth. The blocks of a tile may share its depth too.
#include "gemm.h"
#include "loose_tile.h"

namespace wl {

template <class Config>
struct GemmFlexible {
  using T = typename Config::Element;
  using Result = typename Config::Result;
  using Sum = Wide<T>;
  static constexpr int threads = Config::threads, blocks_per_unit = Config::blocks_per_unit;
  static constexpr bool awaits_by_itself = true;

  struct Input {
    Lines<T> lines;
    tile::LooseLayout layout;
  };

  struct Params {
    Input inputs[2];
    // Blocks count tiles across, tiles down, shares and members. Tasks count patches across,
    // patches down, splits and members. The threads that write count columns, rows and members.
    Counter blocks, tasks, writers;
    u32 members, tile_members, tile_lines[2], share_depth;
    int step_depth;
    // Whether both inputs' lines are aligned words of several elements.
    u32 has_words;
    u32 stage_bytes;
    // A tile's sums in shared memory. At zero they take the place of the stages.
    u32 sums_start, sums_pitch, sums_in_split;
    // Where shares are set aside, if there are several.
    u32 slot_pitch;
    Sum* slots;
    Output<Result> output;
  };

  static WL_DEVICE void run(const Params& p) {
    const Block block(p);
    if (p.inputs[0].lines.origin.is_listed | p.inputs[1].lines.origin.is_listed)
      await_earlier_kernels();
    Feed feed = {block.input(p, 0), block.input(p, 1), block.depth};
    await_earlier_kernels();
#pragma unroll 1
    for (int stage = 1; stage < stages; ++stage) feed.fill(p, block);

    // The shuffle shows the compiler that the whole wave takes the same branches.
    const u32 wave = uniform(shuffle_bits(wave_id(), 0));
    const u32 tasks = p.tasks.x.value * p.tasks.y.value * splits(p) * block.members;
    // Only a single step can have more tasks than waves.
#pragma unroll 1
    for (u32 first = 0; first < tasks; first += waves) {
      const Point<u32> task = p.tasks[first + wave];
      const int top = task.y * side, left = task.x * side;
      const bool is_busy =
          int(task.rest) < block.members && top < block.lines[0] && left < block.lines[1];
      const Patch patch = {{feed.a, task.rest, u32(top)}, {feed.b, task.rest, u32(left)}};
      Sums sums = {};
      u32 stage = 0;
#pragma unroll 1
      for (int depth = block.depth; depth > 0; depth -= p.step_depth) {
        if (first == 0) wait_copies<stages - 2>(), sync_shared(), feed.fill(p, block);
        if (is_busy)
          multiply(p, sums, patch, block.memory + stage, task.z, smaller(depth, p.step_depth));
        stage = next_stage(p, stage);
      }
      matrix::settle();
      if (p.sums_start == 0) sync_shared();
      if (is_busy) stage_sums(p, block, task, sums);
    }
    sync_shared();
    write(p, block);
  }

 private:
  // What the matrix cores multiply: the parts of an element, or wider numbers.
  using Factor = typename Config::Factor;
  static constexpr auto unit = matrix::Unit(Config::unit);
  static constexpr int waves = threads / wave_size, stages = Config::stages;
  static constexpr int squares = Config::squares, side = squares * tile::side;
  static constexpr int parts = is_complex<T> ? 2 : 1;
  static constexpr int unrolled = matrix::is_mma(unit) && squares * parts == 1 ? 2 : 1;

  using Squares = tile::Accumulators<unit, Factor, squares, squares>;
  using Loose = tile::LooseTile<unit, T, Factor, threads>;
  static constexpr int slice_depth = Squares::Layout::slice_depth;

  struct Sums {
    Squares of[parts];
  };

  struct Patch {
    typename Loose::template Reader<tile::Operand::a, squares> a;
    typename Loose::template Reader<tile::Operand::b, squares> b;
  };

  struct Block {
    u8* const memory = pinned_shared();
    u32 member, share;
    int first[2], lines[2], members, first_depth, depth;

    WL_DEVICE explicit Block(const Params& p) {
      const Point<u32> at = p.blocks[block_id()];
      member = at.rest * p.tile_members, members = smaller(p.members - member, p.tile_members);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        first[i] = (i == 0 ? at.y : at.x) * p.tile_lines[i];
        lines[i] = smaller<int>(int(p.inputs[i].lines.count) - first[i], p.tile_lines[i]);
      }
      share = at.z, first_depth = share * p.share_depth;
      depth = smaller<int>(int(p.inputs[0].lines.depth) - first_depth, p.share_depth);
    }

    WL_DEVICE Loose input(const Params& p, int i) const {
      const Input& own = p.inputs[i];
      return {own.layout, own.lines.at(member, first[i], first_depth), members, lines[i]};
    }

    WL_DEVICE Sum* staged(const Params& p, u32 in_tile, u32 row, u32 column) const {
      Sum* const sums = reinterpret_cast<Sum*>(memory + p.sums_start);
      return sums + ((in_tile * p.tile_lines[0] + row) * p.sums_pitch + column);
    }
  };

  // Brings one step after another to shared memory.
  struct Feed {
    Loose a, b;
    int depth_left;
    u32 stage = 0;

    WL_DEVICE void fill(const Params& p, const Block& block) {
      if (depth_left > 0) {
        const u32 depth = smaller(depth_left, p.step_depth);
        a.fill(block.memory + stage, depth), b.fill(block.memory + stage, depth);
        depth_left -= depth, stage = next_stage(p, stage);
      }
      commit_copies();
    }
  };

  static WL_DEVICE u32 splits(const Params& p) { return p.tasks.z.value; }

  static WL_DEVICE u32 next_stage(const Params& p, u32 stage) {
    return stage == (stages - 1) * p.stage_bytes ? 0 : stage + p.stage_bytes;
  }

  static WL_DEVICE void multiply(const Params& p, Sums& sums, const Patch& patch, const u8* stage,
                                 int split, int depth) {
    int first = split * slice_depth;
    if constexpr (sizeof(T) < sizeof(u32)) {
#pragma unroll unrolled
      for (; p.has_words && first + slice_depth <= depth; first += splits(p) * slice_depth) {
        typename Squares::A a[squares];
        typename Squares::B b[squares];
        patch.a.read_words(a, stage, first), patch.b.read_words(b, stage, first);
        sums.of[0].multiply(a, b);
      }
    }
#pragma unroll unrolled
    for (; first + slice_depth <= depth; first += splits(p) * slice_depth)
      multiply_slice<false>(p, sums, patch, stage, first, slice_depth);
    if (first < depth) multiply_slice<true>(p, sums, patch, stage, first, depth - first);
  }

  template <bool IsRagged>
  static WL_DEVICE void multiply_slice(const Params& p, Sums& sums, const Patch& patch,
                                       const u8* stage, int first, int depth) {
    typename Squares::A a[parts][squares];
    typename Squares::B b[parts][squares];
    patch.a.template read<IsRagged>(a, stage, first, depth, p.inputs[0].lines.is_conjugated);
    patch.b.template read<IsRagged>(b, stage, first, depth, p.inputs[1].lines.is_conjugated);
    sums.of[0].multiply(a[0], b[0]);
    if constexpr (is_complex<T>) {
      sums.of[1].multiply(a[0], b[1]), sums.of[1].multiply(a[1], b[0]);
#pragma unroll
      for (auto& fragment : b[1]) fragment = fragment.negated();
      sums.of[0].multiply(a[1], b[1]);
    }
  }

  static WL_DEVICE void stage_sums(const Params& p, const Block& block, const Point<u32>& task,
                                   const Sums& sums) {
    using Real = RealOf<Sum>;
    constexpr int run = Squares::Layout::run;
    const int top = task.y * side, left = task.x * side;
    Sum* const corner = block.staged(p, task.rest, top, left) + task.z * p.sums_in_split;
#pragma unroll
    for (int i = 0; i < parts * squares; ++i) {
      sums.of[i / squares].each_run(i % squares, [&](int row, int column, auto own) {
        row += i % squares * tile::side;
        if (row >= block.lines[0] - top || column >= block.lines[1] - left) return;
        Real* const place = reinterpret_cast<Real*>(corner + row * p.sums_pitch + column);
        Pack<Real, run> rounded;
#pragma unroll
        for (int j = 0; j < run; ++j) {
          rounded.at[j] = Real(own.at[j]);
          if constexpr (parts > 1) place[j * parts + i / squares] = rounded.at[j];
        }
        if constexpr (parts == 1) store(place, rounded);
      });
    }
  }

  // A thread takes one column of every few rows.
  static WL_DEVICE void write(const Params& p, const Block& block) {
    const Point<u32> own = p.writers[thread_id()];
    if (int(own.x) >= block.lines[1] || int(own.y) >= block.lines[0] || own.rest > 0) return;
    const u32 rows_at_once = p.writers.y.value, step = rows_at_once * p.sums_pitch;
    const int count = p.writers.y.divide(block.lines[0] - own.y - 1).quotient + 1;
    const i64 row = block.first[0] + own.y, column = block.first[1] + own.x;
    const Output<Result>& output = p.output;
#pragma unroll 1
    for (int in_tile = own.z; in_tile < block.members; in_tile += p.writers.z.value) {
      const i64 member = block.member + in_tile;
      Sum* const sums = block.staged(p, in_tile, own.y, own.x);
      if (splits(p) > 1) add_splits(p, sums, step, count);
      if (const u32 shares = p.blocks.z.value; shares > 1) {
        const i64 line = (member * shares + block.share) * p.inputs[0].lines.count + row;
        Sum* const first = p.slots + line * p.slot_pitch + column;
        copy<Sum>(sums, step, {first, i64(rows_at_once) * p.slot_pitch, count});
        continue;
      }
      const Run<Result> run = {
          output.origin[member] + row * output.row_stride + column * output.column_stride,
          rows_at_once * output.row_stride, count};
      if (output.epilogue.is_bare) {
        copy(sums, step, run);
      } else {
        finish(output.epilogue, sums, step,
               {run, output.channel(member, row, column), rows_at_once * output.channels_per_row});
      }
    }
  }

  static WL_DEVICE void add_splits(const Params& p, Sum* sums, u32 step, int count) {
#pragma unroll 1
    for (; count > 0; --count, sums += step) {
      Sum sum = *sums;
#pragma unroll
      for (u32 split = 1; split < waves; ++split) {
        if (split < splits(p)) sum = plus(sum, sums[split * p.sums_in_split]);
      }
      *sums = sum;
    }
  }

  template <class To>
  static WL_DEVICE void copy(const Sum* sums, u32 step, const Run<To>& run) {
    To* place = in_global_memory(run.first);
#pragma unroll 4
    for (int i = 0; i < run.count; ++i, sums += step, place += run.stride)
      *place = narrow<To>(*sums);
  }

  static WL_DEVICE void finish(const Epilogue<Result>& epilogue, const Sum* sums, u32 step,
                               Outputs<Result> outputs) {
    constexpr int together = 4;
    Run<Result>& run = outputs.run;
#pragma unroll 1
    for (; run.count > 0; run.count -= together, sums += together * step) {
      Pack<Sum, together> own;
#pragma unroll
      for (int i = 0; i < together; ++i) own.at[i] = sums[smaller(i, run.count - 1) * step];
      epilogue.write(run, epilogue.template affine<together>(outputs), own);
      run.first += together * run.stride, outputs.channel += together * outputs.channel_step;
    }
  }
};

}  // namespace wl
