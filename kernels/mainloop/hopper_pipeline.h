// How Hopper's main loops are fed.
//
// Blocks are persistent. In each, one thread has TMA fill a ring of stages, while the
// other waves multiply them. The loads run on into the next tile while the sums of the last are
// being written.
//
// A Loader is made from the problem, a tile and its first step, and each `load(a, b, barrier)`
// starts the copies of the next stage.
#pragma once
#include "hopper.h"
#include "tile_grid.h"

namespace wl::hopper {

// `Config` has the tile's size, `stages`, `multiplying_waves`, `shared_bytes`, and the `registers`
// that a multiplying thread claims, if an even share is too few. A step is `Planes` stages, whose
// lines hold `StepDepth` elements. Each multiplying wave has `OwnBytes` of shared memory to itself.
template <class Config, int StepDepth, int Planes, int OwnBytes>
struct Pipeline {
  static constexpr int tile_rows = Config::tile_rows, tile_columns = Config::tile_columns;
  static constexpr int stages = Config::stages, multiplying_waves = Config::multiplying_waves;
  // To trade registers, the loading thread needs a whole warpgroup that gives up its own.
  static constexpr bool trades_registers = Config::registers != 0;
  static constexpr int threads = (multiplying_waves + (trades_registers ? 4 : 1)) * wave_size;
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
    Barrier filled[stages], emptied[stages];
  };
  static_assert(sizeof(Memory) + atom_bytes <= Config::shared_bytes);

  struct Ring {
    Memory& memory;
    u32 stage = 0, lap = 0;

    WL_DEVICE void advance() {
      if (++stage == stages) stage = 0, lap ^= 1;
    }

    // Waits for the next stage, and returns its number.
    WL_DEVICE u32 take() {
      // The shuffle lets the compiler keep the stage's addresses in the wave's uniform registers.
      const u32 taken = shuffle_bits(stage, 0);
      wait(memory.filled[taken], lap);
      advance();
      return taken;
    }

    // No lane of the wave may still be reading it. Ordinary reads need `fence_for_copies` too.
    WL_DEVICE void give_back(u32 taken) {
      if constexpr (is_paired) {
        arrive_in_pair(memory.emptied[taken]);
      } else if (lane_id() == 0) {
        arrive(memory.emptied[taken]);
      }
    }
  };

  // Calls `consume(ring, wave)` in each multiplying wave.
  template <class Loader, class Problem, class Consume>
  static WL_DEVICE void feed(const Problem& problem, Consume consume) {
    u8* const start = dynamic_shared();
    Memory& memory = *reinterpret_cast<Memory*>(start + (0u - shared_address(start)) % atom_bytes);
    if (thread_id() < stages) {
      init(memory.filled[thread_id()], 1);
      init(memory.emptied[thread_id()], multiplying_waves * (is_paired ? 2 : 1));
      fence_barrier_init();
    }
    sync_block();
    if constexpr (is_paired) sync_pair();

    // The shuffle shows the compiler that the whole wave takes the same branch.
    const int wave = shuffle_bits(wave_id(), 0);
    if (wave < multiplying_waves) {
      if constexpr (trades_registers) claim_registers<Config::registers>();
      await_earlier_kernels();
      consume(Ring{memory}, wave);
    } else {
      if constexpr (trades_registers) release_registers<504 - 2 * Config::registers>();
      if (wave == multiplying_waves && elect()) produce<Loader>(problem, Ring{memory});
    }
  }

 private:
  template <class Loader, class Problem>
  static WL_DEVICE void produce(const Problem& problem, Ring ring) {
    const u32 bytes = sizeof(Stage) - problem.grid.absent_lines * line_bytes;
    WorkTile work;
    for (WorkTiles work_tiles; work_tiles.next(problem.grid, work);) {
      const Tile tile = problem.grid.tile(work.tile, tile_rows, tile_columns);
      await_earlier_kernels();
      Loader loader(problem, tile, work.first_step);
#pragma unroll 1
      for (int left = work.steps * Planes; left > 0; --left, ring.advance()) {
        Barrier& filled = ring.memory.filled[ring.stage];
        Stage& stage = ring.memory.stage[ring.stage];
        wait(ring.memory.emptied[ring.stage], ring.lap ^ 1);
        arrive_expecting(filled, bytes);
        loader.load(stage.a, stage.b, filled);
      }
    }
    // The block must outlast its partner's arrivals.
    for (int left = is_paired ? stages : 0; left > 0; --left, ring.advance()) {
      wait(ring.memory.emptied[ring.stage], ring.lap ^ 1);
    }
  }
};

}  // namespace wl::hopper
