// What attention's kernels for Hopper share. attention/hopper.rs is the host's side.
//
// Blocks are persistent. Two warpgroups own 64 tokens of one head each, and a third has TMA stream
// the tokens that they meet. There are no lengths, pages or masks from memory.
#pragma once
#include "by_wave.h"
#include "chunks.h"
#include "hopper_ring.h"
#include "pairs.h"
#include "rough.h"

namespace wl::hopper {

constexpr int own_tokens = 128, owning_waves = own_tokens / 16, owners_registers = 240;
constexpr int attention_threads = (owning_waves + 4) * wave_size;
// Where a wave rounds 64 columns of its results.
using Staging = u8[16 * line_bytes];

// The tiles of own tokens, as they are dealt to the blocks.
struct HeadTiles {
  // A task is one tile, or else a long and a short one of a triangle.
  Divisor tasks_in_head;
  u32 tasks, tiles, is_folded;

  template <class Visit>
  WL_DEVICE void each(Visit visit) const {
#pragma unroll 1
    for (u32 task = block_id(); task < tasks; task += block_count()) {
      const auto [head, low] = tasks_in_head.divide(task);
#pragma unroll 1
      for (u32 tile = tiles - 1 - low;; tile = low) {
        visit(head, int(tile * own_tokens));
        if (!is_folded || tile == low) break;
      }
    }
  }
};

// Some tokens' heads, cut into slabs of 64 columns.
template <class Config, int Tokens>
struct MappedHeads {
  using T = typename Config::Element;
  static constexpr int slab_bytes = Tokens * line_bytes;

  u8 slabs[Config::slabs][slab_bytes];

  WL_DEVICE void load(const TensorMap& map, Barrier& barrier, u32 member, u32 head, int first) {
#pragma unroll
    for (int slab = 0; slab < Config::slabs; ++slab)
      load_tile(slabs[slab], map, barrier, slab * line_elements, first, head, member);
  }

  WL_DEVICE u32 described(int token = 0) const {
    return describe(shared_address(slabs) + token * line_bytes, slab_bytes);
  }

  // Starts the products of a warpgroup's own heads with these.
  template <class Own>
  WL_DEVICE void score(f32 (&scores)[Tokens / 2], const Own& own, int wave) const {
    const u32 a = own.described(wave / 4 * 64), b = described();
#pragma unroll
    for (int i = 0; i < 4 * Config::slabs; ++i) {
      const int in_slab = i % 4 * 2;
      product<T, false, false>(scores, a + i / 4 * Own::slab_bytes / 16 + in_slab,
                               b + i / 4 * slab_bytes / 16 + in_slab, i > 0);
    }
    commit_products();
  }

  // Starts adding these heads, each times a column of the weights.
  WL_DEVICE void weigh(f32 (&sums)[32 * Config::slabs],
                       const u32 (&weights)[Tokens / 16][4]) const {
    const u32 b = described();
#pragma unroll
    for (int i = 0; i < Tokens / 16; ++i)
      product_from_registers<T, true>(sums, weights[i], b + i * line_bytes);
    commit_products();
  }

  static WL_DEVICE void round(const f32 (&scores)[Tokens / 2], u32 (&weights)[Tokens / 16][4]) {
#pragma unroll
    for (int i = 0; i < Tokens / 4; ++i)
      weights[i / 4][i % 4] = narrow_pair<T>(scores[2 * i], scores[2 * i + 1]);
  }
};

// Which of its two rows a lane's ith sum is in, and in which column.
constexpr int half_of(int i) { return i / 2 % 2; }
WL_DEVICE int column_of(int i) { return i / 4 * 8 + i % 2 + own_column(); }

// The streamed tokens that each of a lane's two rows meets.
struct Meetings {
  Span of[2];

  // Gives this value to each sum of a step whose tokens do not meet. All the wave asks together.
  template <class... Sums>
  WL_DEVICE void hide(int first, f32 value, Sums&... sums) const {
    constexpr int step = 2 * (sizeof(sums) + ...) / sizeof...(sums) / sizeof(f32);
    const Span both = of[0].within(of[1]);
    if (ballot(first < both.begin || first + step > both.end) == 0) return;
#pragma unroll
    for (int i = 0; i < step / 2; ++i) {
      const auto [begin, end] = of[half_of(i)];
      const bool meets = u32(first - begin + column_of(i)) < u32(larger(end - begin, 0));
      ((sums[i] = meets ? sums[i] : value), ...);
    }
  }
};

// The merger of what the four lanes of a row have.
template <class Merge>
WL_DEVICE f32 over_row(f32 value, Merge merge) {
  value = merge(value, shuffle(value, lane_id() ^ 1));
  return merge(value, shuffle(value, lane_id() ^ 2));
}

// Writes a wave's 16 heads, each times a factor, at `place(row)` unless that is null. It returns a
// bit for each of the lane's rows that is not finite.
template <class T, int N, class Place>
WL_DEVICE u32 write_heads(f32 (&sums)[N], const f32 (&factors)[2], int size, Staging& staging,
                          Place place) {
  constexpr int across = line_bytes / chunk_bytes, turns = 16 * across / wave_size;
  const u32 lane = pinned_lane();
  const auto row = [&](int turn) -> int { return lane / across + turn * (wave_size / across); };
  T* const own_place = place(lane % 16);
  f32 zeros[2] = {};
#pragma unroll
  for (int slab = 0; slab < N / 32; ++slab) {
    f32 scaled[32];
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      scaled[i] = sums[slab * 32 + i] * factors[half_of(i)];
      zeros[half_of(i)] = fma(scaled[i], 0.0f, zeros[half_of(i)]);
    }
    sync_wave();
#pragma unroll
    for (int i = 0; i < 4; ++i) put_square<T>(staging, i * 16, scaled + i * 8);
    sync_wave();
    const int byte = lane % across * chunk_bytes, column = slab * line_elements + byte / sizeof(T);
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      T* const head = shuffle(own_place, row(turn));
      const Chunk chunk = *reinterpret_cast<const Chunk*>(staging + swizzled(row(turn), byte));
      if (head && column < size) *reinterpret_cast<Chunk*>(head + column) = chunk;
    }
  }
  sync_wave();
  return (zeros[0] != 0) << own_row(0) | (zeros[1] != 0) << own_row(1);
}

// Calls `own(wave)` in each owning wave, and `feed(wave)` in the others, which count from zero too.
template <class Own, class Feed>
WL_DEVICE void divide_roles(Own own, Feed feed) {
  sync_block();
  const int wave = uniform_wave_id();
  if (wave < owning_waves) {
    claim_registers<owners_registers>();
    await_earlier_kernels();
    own(wave);
  } else {
    release_registers<registers_left_by(owners_registers)>();
    await_earlier_kernels();
    feed(wave - owning_waves);
  }
}

}  // namespace wl::hopper
