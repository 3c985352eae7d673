// GEMM on Hopper's f64 tensor cores, in f32, f64 and their complex types.
#include "gemm.h"
#include "gemm_mapped.h"
#include "hopper_double_loop.h"
#include "piece_writer.h"

namespace wl::hopper {

// A thread's part in copying the steps of one operand, element by element. They land as TMA would
// lay them out: in rows of shared memory that are lines, or else the depths of square slabs.
template <class T, int TileLines, bool AlongDepth, int Threads>
class ElementCopier {
  static constexpr int side = line_bytes / sizeof(T), rows_at_once = Threads / side;
  static constexpr int rows = TileLines < side && !AlongDepth ? side : TileLines;

 public:
  WL_DEVICE ElementCopier(const Lines<T>& lines, i64 member, i64 first, int count, int first_step)
      : pitch(int(AlongDepth ? lines.line_stride : lines.depth_stride)) {
    const int row = thread_id() % Threads / side, column = thread_id() % side;
    const int line = AlongDepth ? row : row / side * side + column;
    const int depth = first_step * side + (AlongDepth ? column : row % side);
    next = lines.at(member, first + line, depth), place = swizzled(row, column * sizeof(T));
    lines_left = count - line, depth_left = int(lines.depth) - depth;
  }

  // What the lines past the last hold reaches no output.
  WL_DEVICE void load(u8* panel) {
    // The registers are too few for what the compiler would work out ahead.
    const int pitch = pinned(this->pitch), lines_left = pinned(this->lines_left);
    const int places[] = {pinned(place), pinned(place ^ 4 * 16)};
#pragma unroll
    for (int row = 0; row < rows; row += rows_at_once) {
      const int depth = AlongDepth ? 0 : row % side, line = row - depth;
      if (line >= lines_left) continue;
      start_element_copy(panel + places[row / 4 % 2] + row * line_bytes,
                         stepped(next, pitch, AlongDepth ? line : depth) + (AlongDepth ? 0 : line),
                         depth < depth_left);
    }
    next = AlongDepth ? next + side : stepped(next, pitch, side), depth_left -= side;
  }

 private:
  static WL_DEVICE const T* stepped(const T* from, int pitch, int steps) {
    return reinterpret_cast<const T*>(reinterpret_cast<const u8*>(from) +
                                      i64(pitch) * (steps * int(sizeof(T))));
  }

  const T* next;
  int pitch, place, lines_left, depth_left;
};

template <class Config>
using StagedPiece = tile::StagedSums<typename Config::Element, Config::wave_columns>;

template <class Config>
struct GemmDouble : DoubleLoop<Config, StagedPiece<Config>::bytes> {
  using T = typename Config::Element;

  struct Params : MappedGemm<Config> {
    Lines<T> lines[2];
    u32 is_mapped;
  };

  static WL_DEVICE void run(const Params& p) {
    if (!p.begin(!Copier::is_needed(p))) return;
    Base::template solve<MappedLoader<Config, Base::step_depth, 1>, Copier>(
        p, [&](const WorkTile& work, Corner corner, const Sums& sums, u8* own_memory) {
          write(p, work, corner, sums, {reinterpret_cast<T*>(own_memory)});
        });
  }

 private:
  using Staged = StagedPiece<Config>;
  using Base = DoubleLoop<Config, Staged::bytes>;
  using Sums = typename Base::Sums;
  static constexpr int tile_rows = Config::tile_rows, tile_columns = Config::tile_columns;
  static constexpr int down = Base::down, across = Base::across;

  class Copier {
    static constexpr int threads = Config::loading_waves * wave_size;

   public:
    static WL_DEVICE bool is_needed(const Params& p) { return is_complex<T> || !p.is_mapped; }

    WL_DEVICE Copier(const Params& p, const Tile& tile, int first_step)
        : a(p.lines[0], tile.batch, tile.row, tile.rows, first_step),
          b(p.lines[1], tile.batch, tile.column, tile.columns, first_step) {}

    WL_DEVICE void load(u8* into_a, u8* into_b) { a.load(into_a), b.load(into_b); }

   private:
    ElementCopier<T, tile_rows, Config::a_along_depth, threads> a;
    ElementCopier<T, tile_columns, Config::b_along_depth, threads> b;
  };

  // Calls `visit(row, column, pair)` for a lane's sums in one piece of 16 rows.
  template <class Visit>
  static WL_DEVICE void each_pair(const Sums& sums, int piece, Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * across; ++i) {
      const auto sum = [&](int column) {
        const int at = i / across * 2 + column;
        return from_parts<T>(sums[piece][i % across][at],
                             sums[(Base::parts - 1) * down + piece][i % across][at]);
      };
      visit(own_row(i / across), i % across * 8 + own_column(), Pack<T, 2>{sum(0), sum(1)});
    }
  }

  static WL_DEVICE void write(const Params& p, const WorkTile& work, Corner corner,
                              const Sums& sums, const Staged& staged) {
    const Output<T>& output = p.output;
    const Tile own = p.grid.tile(work.tile, tile_rows, tile_columns)
                         .part(corner.top, corner.left, Base::wave_rows, Base::wave_columns);
    if (own.rows <= 0 || own.columns <= 0) return;
    const bool is_shared = work.slot >= 0;
    // A pair of c64 would be two stores, each of half a sector.
    if (is_shared || (sizeof(T) <= 8 && output.epilogue.is_bare && output.keeps(own) &&
                      output.is_whole_packs(own) && own.columns % 2 == 0)) {
      T* const start = is_shared
                           ? p.grid.stream_k.template slot<T>(work.slot) +
                                 corner.top * tile_columns + corner.left
                           : output.origin[own.batch] + own.row * output.row_stride + own.column;
      const i64 pitch = is_shared ? tile_columns : output.row_stride;
#pragma unroll
      for (int piece = 0; piece < down; ++piece) {
        each_pair(sums, piece, [&](int row, int column, const Pack<T, 2>& pair) {
          row += piece * 16;
          if (row < own.rows && column < own.columns) store(start + row * pitch + column, pair);
        });
      }
      return;
    }
    const PieceWriter<T, Staged> writer(output, own);
    // Registers cannot be indexed, so each turn picks its piece by branches.
#pragma unroll 1
    for (int top = 0; top < own.rows; top += 16) {
      sync_wave();
#pragma unroll
      for (int piece = 0; piece < down; ++piece) {
        if (piece * 16 != top) continue;
        each_pair(sums, piece, [&](int row, int column, const Pack<T, 2>& pair) {
          store(staged.at(row, column), pair);
        });
      }
      sync_wave();
      writer.write(top, staged);
    }
  }
};

}  // namespace wl::hopper
