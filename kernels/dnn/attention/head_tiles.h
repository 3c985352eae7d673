// Tokens' heads as tiles in shared memory, and their products.
#pragma once
#include "by_wave.h"
#include "chained_tile.h"
#include "rough.h"
#include "shared_tile.h"

namespace wl {

// A head is cut into slabs of this many columns.
constexpr int slab_columns = 64, attention_waves = 4;

// Some tokens' heads. A product sums along the heads, or else over the tokens.
template <class Config, int Tokens, bool SumsAlongHead>
class HeadTile {
  using T = typename Config::Element;
  static constexpr auto unit = matrix::Unit(Config::unit);
  static constexpr int slabs = Config::slabs, slice_depth = tile::Lanes<unit, T>::slice_depth;
  using Slab = tile::SharedTile<unit, T, SumsAlongHead ? Tokens : slab_columns,
                                SumsAlongHead ? slab_columns : Tokens, SumsAlongHead,
                                attention_waves * wave_size>;

 public:
  static constexpr int bytes = slabs * Slab::bytes;
  // Whether chunks go straight to shared memory, and not through registers.
  static constexpr bool is_direct = matrix::is_mma(unit);

  // Starts to load the heads at `head_of(token)`. Columns past their size repeat earlier ones, or
  // with `Pads` are zero, as are the tokens from `count` on.
  template <bool Pads = false, class HeadOf>
  WL_DEVICE void start(u8* memory, int size, HeadOf head_of, int count = Tokens) {
    const u32 thread = Slab::pinned_thread();
#pragma unroll
    for (int i = 0; i < Slab::chunks; ++i) {
      const int token = SumsAlongHead ? Slab::line(i, thread) : Slab::depth(i, thread);
      const T* const head = head_of(token);
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab) {
        const int column =
            slab * slab_columns + (SumsAlongHead ? Slab::depth(i, thread) : Slab::line(i, thread));
        const bool exists = !Pads || (column < size && token < count);
        const T* const from = head + smaller<u32>(column, size - chunk_bytes / sizeof(T));
        if constexpr (is_direct) {
          start_copy(Slab::place(memory + slab * Slab::bytes, i), from, exists);
        } else {
          const Chunk chunk = load_streamed(from);
#pragma unroll
          for (int word = 0; word < 4; ++word) held[slab][i].at[word] = exists ? chunk.at[word] : 0;
        }
      }
    }
    if constexpr (is_direct) commit_copies();
  }

  // Completes this thread's part. The tile is whole after a barrier.
  WL_DEVICE void finish(u8* memory) const {
    if constexpr (is_direct) {
      wait_copies<0>();
    } else {
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab) Slab::store(memory, slab * Slab::bytes, held[slab]);
    }
  }

  // The slices of a whole head.
  static constexpr int slices = slabs * slab_columns / slice_depth;

  // Reads 16 tokens, from `first + 16 square` on, at one slice of their heads.
  template <tile::Operand Of>
  static WL_DEVICE auto token_reader(const u8* memory, int first = 0) {
    const typename Slab::template Reader<Of> reader(first);
    return [=](int square, int slice) {
      constexpr int in_slab = slices / slabs;
      return reader(memory, slice / in_slab * Slab::bytes, square, slice % in_slab);
    };
  }

  // Adds the products of `read(square, slice)`'s tokens with this tile's.
  template <int Down, int Across, class Read>
  static WL_DEVICE void score(tile::ChainedSums<unit, T, Down, Across>& sums, Read read,
                              const u8* memory) {
    const auto read_own = token_reader<tile::Operand::b>(memory);
#pragma unroll
    for (int slice = 0; slice < slices; ++slice) {
      tile::Fragment<unit, T, tile::Operand::a> a[Down];
      tile::Fragment<unit, T, tile::Operand::b> b[Across];
#pragma unroll
      for (int i = 0; i < Down; ++i) a[i] = read(i, slice);
#pragma unroll
      for (int i = 0; i < Across; ++i) b[i] = read_own(i, slice);
      sums.multiply(a, b);
      if (matrix::is_wmma(unit) || slice == slices - 1) sums.pin(), keep_order();
    }
  }

  // Adds this tile's heads, each times a column of the weights.
  template <class Sums, int Down, int Across>
  static WL_DEVICE void weigh(Sums (&sums)[slabs],
                              tile::ChainedSums<unit, T, Down, Across>& weights, const u8* memory) {
    const typename Slab::template Reader<tile::Operand::b> read(0);
#pragma unroll
    for (int slice = 0; slice < Tokens / slice_depth; ++slice) {
      tile::Fragment<unit, T, tile::Operand::a> a[Down];
      weights.operands(slice, a);
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab) {
        tile::Fragment<unit, T, tile::Operand::b> b[slab_columns / tile::side];
#pragma unroll
        for (int i = 0; i < slab_columns / tile::side; ++i)
          b[i] = read(memory, slab * Slab::bytes, i, slice);
        sums[slab].multiply(a, b);
        if constexpr (matrix::is_wmma(unit)) sums[slab].pin(), keep_order();
      }
    }
  }

 private:
  Chunk held[is_direct ? 1 : slabs][Slab::chunks];
};

// A wave's sums for the whole heads of its rows.
template <class Config>
struct HeadSums {
  using Slab = tile::ChainedSums<matrix::Unit(Config::unit), typename Config::Element, Config::down,
                                 slab_columns / tile::side>;
  Slab slabs[Config::slabs];

  template <class Visit>
  WL_DEVICE void each(int own_row, Visit visit) {
#pragma unroll
    for (int i = 0; i < Config::slabs * Slab::own_columns; ++i) {
      visit(slabs[i / Slab::own_columns](own_row, i % Slab::own_columns));
    }
  }

  // All the wave must ask together.
  WL_DEVICE bool is_finite(int own_row) {
    f32 zero = 0;
    each(own_row, [&](f32 sum) { zero = fma(sum, 0.0f, zero); });
    return Slab::over_row(zero, [](f32 a, f32 b) { return a + b; }) == 0;
  }

  template <class U>
  WL_DEVICE void write(int own_row, U* head, int size, f32 factor) {
#pragma unroll
    for (int i = 0; i < Config::slabs * Slab::own_columns; i += Slab::run) {
      const int slab = i / Slab::own_columns, own = i % Slab::own_columns;
      const int column = slab * slab_columns + Slab::column(own);
      Pack<U, Slab::run> run;
#pragma unroll
      for (int j = 0; j < Slab::run; ++j)
        run.at[j] = narrow<U>(factor * slabs[slab](own_row, own + j));
      if (column < size) store(head + column, run);
    }
  }
};

}  // namespace wl
