// The main loop for every matrix core but Hopper's: MFMA, WMMA and mma.sync.
//
// A ring of stages in shared memory is filled some steps ahead of the products. A problem has a
// `grid` and an `output`. Its `Loader<A, B>` is made from it, a tile and a work tile, for two
// shared tiles. That has a `buffer` and an `offset` for each chunk of either operand in one step,
// and can `advance`. What lies past an edge is `absent`, so the loop knows of none.
//
// The quick way to multiply fails on some numbers: on tiny ones if the matrix cores flush, and on
// huge ones in split precision. A tile that meets one is multiplied again.
#pragma once
#include "chains.h"
#include "piece_writer.h"
#include "split_tile.h"

namespace wl {

template <class Config, bool AAlongDepth, bool BAlongDepth>
struct MatrixLoop {
  using T = typename Config::Element;
  static constexpr int tile_rows = Config::tile_rows, tile_columns = Config::tile_columns;
  static constexpr int wave_rows = Config::wave_rows, wave_columns = Config::wave_columns;
  static constexpr int waves_across = tile_columns / wave_columns;
  static constexpr int threads = tile_rows / wave_rows * waves_across * wave_size;
  static constexpr int blocks_per_unit = Config::blocks_per_unit;

  template <template <class, class> class Loader, class Problem>
  static WL_DEVICE void solve(const Problem& problem) {
    WorkTile work;
    for (WorkTiles work_tiles; work_tiles.next(reread(problem).grid, work);) {
      const Tile tile = reread(problem).grid.tile(work.tile, tile_rows, tile_columns);
      if (reread(problem).output.skips(tile)) continue;
      Sums sums = {};
      const auto loader = [&] { return Loader<A, B>(reread(problem), tile, work); };
      const int chain_steps = reread(problem).grid.chain_steps;
      if (work.steps > 0 && accumulate<true>(sums, loader(), work.steps, chain_steps)) {
        sums = {};
        accumulate<false>(sums, loader(), work.steps, chain_steps);
      }
      write(reread(problem), tile, work, sums);
      sync_shared();
    }
  }

 private:
  static constexpr auto unit = matrix::Unit(Config::unit);
  static constexpr int stages = Config::stages, depth = Config::tile_depth;
  static constexpr int down = wave_rows / tile::side, across = wave_columns / tile::side;

  using Tiles = tile::TilesOf<unit, T, Config::is_split>;
  using A = typename Tiles::template Shared<tile_rows, depth, AAlongDepth, threads>;
  using B = typename Tiles::template Shared<tile_columns, depth, BAlongDepth, threads>;
  using Sums = typename Tiles::template Sums<down, across>;
  using Staged = tile::StagedSums<Wide<T>, wave_columns>;
  static constexpr int stage_bytes = A::bytes + B::bytes, chunks = A::chunks + B::chunks;
  static_assert(stages * stage_bytes <= Config::shared_bytes);
  static_assert(threads / wave_size * Staged::bytes <= Config::shared_bytes);

  // Whether chunks go straight to shared memory, and not through registers.
  static constexpr bool is_direct =
      (matrix::is_mma(unit) || unit == matrix::Unit::cdna_4) && A::is_copied && B::is_copied;
  // A turn multiplies one slice of some of the wave's rows. Its fragments are read a turn ahead,
  // but on RDNA and in split precision, where the registers are too few.
  static constexpr int slices = depth / Sums::Layout::slice_depth;
  static constexpr int bands = matrix::is_mma(unit) ? 1 : 2, turns = slices * bands;
  static constexpr bool reads_ahead = !matrix::is_wmma(unit) && !Config::is_split;
  // With two stages, copies must arrive within the step.
  static constexpr int filling_turns = stages == 2 ? 1 : turns - 1;

  struct Fragments {
    typename Sums::A a[down / bands];
    typename Sums::B b[across];
  };

  struct alignas(16) Memory {
    u8 bytes[Config::shared_bytes];
  };

  static WL_DEVICE u8* memory() {
    if constexpr (matrix::is_mma(unit)) {
      return dynamic_shared();
    } else {
      return shared<Memory>().bytes;
    }
  }

  static WL_DEVICE u32 wave() { return uniform(A::pinned_thread() / wave_size); }
  static WL_DEVICE int wave_top() { return wave() / waves_across * wave_rows; }
  static WL_DEVICE int wave_left() { return wave() % waves_across * wave_columns; }

  // Brings one step after another to shared memory.
  template <class Loader>
  class Feed {
   public:
    // The least magnitudes that this thread has passed on, if the matrix cores flush.
    u32 least = ~0u;

    WL_DEVICE explicit Feed(const Loader& loader) : loader(loader) {
      if constexpr (!is_direct) fetch(true);
    }

    // Direct copies are spread over the parts. The others are loaded a step before they are stored.
    WL_DEVICE void fill(u32 stage, int part, int parts, bool is_first = false) {
      if constexpr (is_direct) {
#pragma unroll
        for (int i = 0; i < chunks; ++i) {
          if (i * parts / chunks != part) continue;
          const int of_b = i - A::chunks;
          if (of_b < 0)
            start_copy(A::place(memory() + stage, i), loader.buffer_a(),
                       loader.offset_a(i, is_first));
          if (of_b >= 0) {
            start_copy(B::place(memory() + stage + A::bytes, of_b), loader.buffer_b(),
                       loader.offset_b(of_b, is_first));
          }
        }
        if (part == parts - 1) commit_copies();
      } else if (part == 0) {
        if constexpr (matrix::flushes<unit, T>) {
          // From the last load back, so that one wait serves all.
#pragma unroll
          for (int i = 4 * chunks - 1; i >= 0; --i) {
            const Chunk& chunk = i / 4 < A::chunks ? a[i / 4] : b[i / 4 - A::chunks];
            least = matrix::least_magnitudes(least, chunk.at[i % 4]);
          }
        }
        A::store(memory(), stage, a), B::store(memory(), stage + A::bytes, b);
        fetch(false);
      }
    }

    WL_DEVICE void advance() { loader.advance(); }

    // Waits until every thread's chunks have arrived, but for those of the latest steps.
    template <int Steps>
    WL_DEVICE void publish() const {
      if constexpr (is_direct) wait_copies<Steps, chunks>();
      sync_shared();
    }

   private:
    WL_DEVICE void fetch(bool is_first) {
#pragma unroll
      for (int i = 0; i < chunks; ++i) {
        const int of_b = i - A::chunks;
        const Buffer buffer = of_b < 0 ? loader.buffer_a() : loader.buffer_b();
        const u32 offset =
            of_b < 0 ? loader.offset_a(i, is_first) : loader.offset_b(of_b, is_first);
        (of_b < 0 ? a[i] : b[of_b]) = load_chunk(buffer, offset);
      }
    }

    Loader loader;
    Chunk a[A::chunks], b[B::chunks];
  };

  // Returns whether the quick way may have failed.
  template <bool IsQuick, class Loader>
  static WL_DEVICE bool accumulate(Sums& sums, const Loader& loader, int steps, int chain_steps) {
    if constexpr (!IsQuick && !matrix::flushes<unit, T> && !Config::is_split) return false;
    Feed<Loader> feed(loader);
    if constexpr (!is_direct) feed.advance();
#pragma unroll
    for (int stage = 0; stage < stages - 1; ++stage) {
      feed.fill(stage * stage_bytes, 0, 1, stage == 0);
      feed.advance();
    }
    feed.template publish<stages - 2>();

    const typename A::template Reader<tile::Operand::a> read_a(wave_top());
    const typename B::template Reader<tile::Operand::b> read_b(wave_left());
    u32 reading = 0, filling = (stages - 1) * stage_bytes;
    const auto read = [&](Fragments& into, int turn) {
#pragma unroll
      for (int i = 0; i < across && turn % bands == 0; ++i) {
        into.b[i] = read_b(memory() + A::bytes, reading, i, turn / bands);
      }
#pragma unroll
      for (int i = 0; i < down / bands; ++i) {
        into.a[i] = read_a(memory(), reading, turn % bands * down / bands + i, turn / bands);
      }
    };
    const auto next_stage = [&] {
      feed.template publish<stages - 2>();
      if constexpr (stages == 2) {
        filling ^= stage_bytes, reading ^= stage_bytes;
      } else {
        filling = reading;
        reading = reading + stage_bytes == stages * stage_bytes ? 0 : reading + stage_bytes;
      }
    };

    Fragments current;
    if constexpr (reads_ahead) read(current, 0);
    const auto step = [&] {
#pragma unroll
      for (int turn = 0; turn < turns; ++turn) {
        if constexpr (!reads_ahead) {
          if (turn == 0) feed.fill(filling, 0, 1), feed.advance();
          keep_order();
          read(current, turn);
        }
        Fragments next = current;
        if (reads_ahead && turn == turns - 1) next_stage();
        if constexpr (reads_ahead) read(next, (turn + 1) % turns);
        if (reads_ahead && turn < filling_turns) feed.fill(filling, turn, filling_turns);
        keep_order();
        if (reads_ahead && turn == 0) raise_priority(true);
        sums.template multiply<IsQuick>(current.a, current.b, turn % bands * down / bands);
        if (reads_ahead && turn == turns - 1) raise_priority(false);
        keep_order();
        current = next;
      }
      reads_ahead ? feed.advance() : next_stage();
    };
    add_in_chains<Wide<T>, Config::carries>(sums, steps, chain_steps, [&](int count) {
#pragma unroll 1
      do step();
      while (--count > 0);
      matrix::settle();
    });
    feed.template publish<0>();
    if constexpr (IsQuick && matrix::flushes<unit, T>) return any(matrix::has_tiny<T>(feed.least));
    if constexpr (IsQuick && Config::is_split) return any(sums.are_in_doubt());
    return false;
  }

  // The vote of the whole block, while its shared memory is free.
  static WL_DEVICE bool any(bool vote) {
    u32* const votes = reinterpret_cast<u32*>(memory());
    votes[wave()] = ballot(vote) != 0;
    sync_shared();
    const bool is_carried = ballot(votes[lane_id() % (threads / wave_size)]) != 0;
    sync_shared();
    return is_carried;
  }

  // Registers cannot be indexed, so each turn of the loop picks its squares by branches.
  template <class Problem>
  static WL_DEVICE void write(const Problem& problem, const Tile& tile, const WorkTile& work,
                              const Sums& sums) {
    const Staged staged = {reinterpret_cast<Wide<T>*>(memory() + wave() * Staged::bytes)};
    const Tile own = tile.part(wave_top(), wave_left(), wave_rows, wave_columns);
    if (own.columns <= 0) return;
    const PieceWriter<typename Config::Result, Staged> writer(problem.output, own, work.slot < 0);
#pragma unroll 1
    for (int top = 0; top < own.rows; top += tile::side) {
      sync_wave();
#pragma unroll
      for (int i = 0; i < down; ++i) {
        if (i * tile::side != top) continue;
        sums.each_run(i, [&](int row, int column, auto run) {
          if constexpr (Config::is_scaled) problem.scales.apply(own, top + row, column, run);
          store(staged.at(row, column), run);
        });
      }
      sync_wave();
      if (work.slot < 0) {
        writer.write(top, staged);
      } else {
        Wide<T>* const slot = problem.grid.stream_k.template slot<Wide<T>>(work.slot);
        set_aside(slot + (wave_top() + top) * tile_columns + wave_left(), tile_columns,
                  own.rows - top, staged);
      }
    }
  }
};

// Where a thread's chunks lie in a plain matrix, from the corner of one step of a tile.
template <class Shared>
class ChunkOffsets {
 public:
  // `pitch` is the bytes between the lines, or between the depths if the lines are neighbours.
  WL_DEVICE ChunkOffsets(u32 pitch, int lines) {
    constexpr u32 size = sizeof(typename Shared::Element);
    const u32 thread = Shared::pinned_thread();
#pragma unroll
    for (int i = 0; i < Shared::chunks; ++i) {
      const u32 line = Shared::line(i, thread), depth = Shared::depth(i, thread);
      const u32 offset =
          Shared::is_along_depth ? line * pitch + depth * size : depth * pitch + line * size;
      offsets[i] = int(line) < lines ? offset : absent;
    }
  }

  WL_DEVICE u32 operator()(int i) const { return offsets[i]; }
  WL_DEVICE u32 operator()(int i, int depth_left, u32 thread = Shared::thread()) const {
    return Shared::depth(i, thread) < depth_left ? offsets[i] : absent;
  }

 private:
  u32 offsets[Shared::chunks];
};

}  // namespace wl
