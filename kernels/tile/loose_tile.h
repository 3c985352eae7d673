// A step of an operand in shared memory, of any shape, order and alignment.
//
// It is copied as runs of neighbours, in the aligned chunks that hold them, and so from no other
// page. Every element keeps its place within a chunk, which leaves a plain strided array.
#pragma once
#include "chunks.h"
#include "register_tile.h"

namespace wl::tile {

// In bytes. A pitch is in shared memory, and a step is in global memory.
struct LooseLayout {
  // From one step of the depth to the next, which is whole chunks.
  i64 step;
  u32 start, member_pitch, line_pitch, depth_pitch, run_pitch;
  i32 member_step, run_step;
  // What each line and depth adds to a run.
  u32 line_span, depth_span;
  // The runs are the lines, or else the depths. There is one if it holds both.
  u32 has_run_for_line;
  // Of a whole tile.
  Divisor chunks_in_run, runs;
};

// The matrix cores multiply each part of a `T` as a `Factor`.
template <Unit U, class T, class Factor, int Threads>
class LooseTile {
 public:
  // `corner` is that of the first step.
  WL_DEVICE LooseTile(const LooseLayout& layout, const T* corner, int members, int lines)
      : layout(layout),
        next(reinterpret_cast<const u8*>(corner)),
        start(layout.start + u32(reinterpret_cast<u64>(corner)) % chunk_bytes),
        members(members),
        lines(lines) {}

  // Starts to bring the next step to a stage.
  WL_DEVICE void fill(u8* stage, u32 depth) {
    constexpr int in_flight = is_mma(U) ? 2 : 4;
    const int span = sizeof(T) + (lines - 1) * layout.line_span + (depth - 1) * layout.depth_span;
    const u32 runs = smaller(layout.has_run_for_line ? lines : depth, layout.runs.value);
    const u32 count = ((members - 1) * layout.runs.value + runs) * layout.chunks_in_run.value;
#pragma unroll 1
    for (u32 first = thread_id(); first < count; first += in_flight * Threads) {
      Chunk* places[in_flight];
      [[maybe_unused]] Chunk chunks[in_flight] = {};
      bool exists[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const auto [in_tile, chunk] = layout.chunks_in_run.divide(first + i * Threads);
        const auto [member, run] = layout.runs.divide(in_tile);
        const u32 own_start = start + member * layout.member_pitch + run * layout.run_pitch;
        const int own = chunk * chunk_bytes - own_start % chunk_bytes;
        const u8* const from =
            next + int(own + member * layout.member_step + run * layout.run_step);
        places[i] = reinterpret_cast<Chunk*>(stage + (own_start + own));
        exists[i] = (member < members) & (run < runs) & (own < span);
        if constexpr (is_mma(U)) {
          if (exists[i]) start_copy(reinterpret_cast<u8*>(places[i]), from, true);
        } else {
          if (exists[i]) chunks[i] = load_streamed(in_global_memory(from));
        }
      }
#pragma unroll
      for (int i = 0; i < in_flight && !is_mma(U); ++i) {
        if (exists[i]) *places[i] = chunks[i];
      }
    }
    next += layout.step;
  }

  // Reads the fragments of some squares, element by element. Lines past the last repeat it.
  template <Operand Of, int Squares>
  class Reader {
    using Layout = Lanes<U, Factor>;
    using Read = Fragment<U, Factor, Of>;
    static constexpr int items = Layout::slice_depth / Layout::groups;

   public:
    WL_DEVICE Reader(const LooseTile& tile, u32 member, u32 first)
        : pitch(tile.layout.depth_pitch) {
#pragma unroll
      for (int i = 0; i < Squares * Layout::lines; ++i) {
        const u32 line = first + i / Layout::lines * side + Layout::line(i % Layout::lines);
        starts[i] =
            pinned(tile.start + member * tile.layout.member_pitch + Layout::group() * pitch +
                   smaller(line, tile.lines - 1) * tile.layout.line_pitch);
      }
    }

    // The slice from `first` on, whose depths its groups take in turn. A ragged one has only
    // `depth`.
    template <bool IsRagged, int Parts>
    WL_DEVICE void read(Read (&into)[Parts][Squares], const u8* stage, int first, int depth,
                        bool is_conjugated) const {
      const int last = depth - 1 - Layout::group();
#pragma unroll
      for (int i = 0; i < Parts * Squares; ++i) {
        const int part = i / Squares, square = i % Squares;
        into[part][square] = Read::of([&](int own) {
          Pack<Factor, items> read;
          typename Layout::Part kept = {};
#pragma unroll
          for (int j = 0; j < items; ++j) {
            const int at =
                first + (IsRagged ? smaller(j * Layout::groups, last) : j * Layout::groups);
            const u8* const place = stage + at * int(pitch) + starts[square * Layout::lines + own];
            read.at[j] = reinterpret_cast<const RealOf<T>*>(place)[part];
            if constexpr (Parts > 1) read.at[j] = part && is_conjugated ? -read.at[j] : read.at[j];
            if (!IsRagged || j * Layout::groups <= last) keep(kept, j);
          }
          auto words = bit_cast<typename Layout::Part>(read);
#pragma unroll
          for (int j = 0; j < Layout::part_words; ++j) words.at[j] &= kept.at[j];
          return words;
        });
      }
    }

    // The same for a whole slice of lines that are aligned words. Its groups take those in turn, so
    // both operands must be read alike.
    WL_DEVICE void read_words(Read (&into)[Squares], const u8* stage, int first) const {
      const u8* const own_first = stage + (first - Layout::group()) * int(sizeof(T));
#pragma unroll
      for (int square = 0; square < Squares; ++square) {
        into[square] = Read::of([&](int own) {
          const u32* const line =
              reinterpret_cast<const u32*>(own_first + starts[square * Layout::lines + own]);
          typename Layout::Part words;
#pragma unroll
          for (int j = 0; j < Layout::part_words; ++j)
            words.at[j] = line[j * Layout::groups + Layout::group()];
          return words;
        });
      }
    }

   private:
    // Sets the bits of one item.
    static WL_DEVICE void keep(typename Layout::Part& mask, int item) {
#pragma unroll
      for (int byte = item * sizeof(Factor); byte < (item + 1) * int(sizeof(Factor)); ++byte)
        mask.at[byte / 4] |= 0xffu << byte % 4 * 8;
    }

    u32 pitch, starts[Squares * Layout::lines];
  };

 private:
  const LooseLayout& layout;
  const u8* next;
  u32 start, members, lines;
};

}  // namespace wl::tile
