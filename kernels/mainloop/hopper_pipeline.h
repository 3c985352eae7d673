// How Hopper's main loops are fed.
//
// Blocks are persistent. In each, one thread has TMA fill a ring of stages, while the
// other waves multiply them. The loads run on into the next tile while the sums of the last are
// being written.
//
// A Loader is made from the problem, a tile and its first step, and each `load(a, b, barrier)`
// starts the copies of the next stage. Operands that TMA cannot address need a Copier, which is
// made alike. All of a warpgroup call its `load(a, b)`.
#pragma once
#include "hopper_ring.h"
#include "tile_grid.h"

namespace wl::hopper {

// `Config` has the tile's size, `stages`, `multiplying_waves`, `loading_waves`, `shared_bytes`, and
// the `registers` that a multiplying thread claims, if an even share is too few. A step is `Planes`
// stages, whose lines hold `StepDepth` elements. Each multiplying wave has `OwnBytes` of shared
// memory to itself.
template <class Config, int StepDepth, int Planes, int OwnBytes>
struct Pipeline {
  static constexpr int tile_rows = Config::tile_rows, tile_columns = Config::tile_columns;
  static constexpr int stages = Config::stages, multiplying_waves = Config::multiplying_waves;
  static constexpr bool trades_registers = Config::registers != 0;
  static constexpr int threads = (multiplying_waves + Config::loading_waves) * wave_size;
  static constexpr int blocks_per_unit = 1;
  static constexpr bool awaits_by_itself = true;

  // A transposed operand comes in square slabs, even if the tile has fewer rows.
  struct Stage {
    u8 a[(tile_rows < StepDepth ? StepDepth : tile_rows) * line_bytes];
    u8 b[tile_columns * line_bytes];
  };
  struct Memory {
    Stage stage[stages];
    u8 own[multiplying_waves][OwnBytes];
    RingBarriers<stages> barriers;
  };
  static_assert(sizeof(Memory) + atom_bytes <= Config::shared_bytes);

  struct Ring : StageRing<stages> {
    Memory& memory;

    WL_DEVICE explicit Ring(Memory& memory) : StageRing<stages>{memory.barriers}, memory(memory) {}
  };

  // Calls `consume(ring, wave)` in each multiplying wave.
  template <class Loader, class Copier = void, class Problem, class Consume>
  static WL_DEVICE void feed(const Problem& problem, Consume consume) {
    Memory& memory = atoms_of_shared<Memory>();
    constexpr bool may_copy = !is_same<Copier, void>;
    bool copies = false;
    if constexpr (may_copy) copies = Copier::is_needed(problem);
    memory.barriers.prepare(copies ? Config::loading_waves * wave_size : 1,
                            multiplying_waves * (is_paired ? 2 : 1));
    sync_block();
    if constexpr (is_paired) sync_pair();

    // The shuffle shows the compiler that the whole wave takes the same branch.
    const int wave = shuffle_bits(wave_id(), 0);
    if (wave < multiplying_waves) {
      if constexpr (trades_registers) claim_registers<Config::registers>();
      await_earlier_kernels();
      consume(Ring{memory}, wave);
    } else {
      if constexpr (trades_registers) release_registers<registers_left_by(Config::registers)>();
      if constexpr (may_copy) {
        if (copies) return copy<Copier>(problem, Ring{memory});
      }
      if (wave == multiplying_waves && elect()) produce<Loader>(problem, Ring{memory});
    }
  }

 private:
  template <class Copier, class Problem>
  static WL_DEVICE void copy(const Problem& problem, Ring ring) {
    WorkTile work;
    for (WorkTiles work_tiles; work_tiles.next(problem.grid, work);) {
      const Tile tile = problem.grid.tile(work.tile, tile_rows, tile_columns);
      await_earlier_kernels();
      Copier copier(problem, tile, work.first_step);
#pragma unroll 1
      for (int left = work.steps; left > 0; --left) {
        const u32 claimed = ring.claim();
        copier.load(ring.memory.stage[claimed].a, ring.memory.stage[claimed].b);
        arrive_after_copies(ring.barriers.filled[claimed]);
      }
    }
    finish_element_copies();
  }

  template <class Loader, class Problem>
  static WL_DEVICE void produce(const Problem& problem, Ring ring) {
    const u32 bytes = sizeof(Stage) - problem.grid.absent_lines * line_bytes;
    WorkTile work;
    for (WorkTiles work_tiles; work_tiles.next(problem.grid, work);) {
      const Tile tile = problem.grid.tile(work.tile, tile_rows, tile_columns);
      await_earlier_kernels();
      Loader loader(problem, tile, work.first_step);
#pragma unroll 1
      for (int left = work.steps * Planes; left > 0; --left) {
        const u32 claimed = ring.claim();
        Stage& stage = ring.memory.stage[claimed];
        loader.load(stage.a, stage.b, ring.expect(claimed, bytes));
      }
    }
    // The block must outlast its partner's arrivals.
    for (int left = is_paired ? stages : 0; left > 0; --left) ring.claim();
  }
};

}  // namespace wl::hopper
