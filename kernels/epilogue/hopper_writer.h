// How a wave's 16 rows of sums leave Hopper's registers.
#pragma once
#include "hopper.h"
#include "matrix.h"
#include "piece_writer.h"

namespace wl::hopper {

// What a wave has of shared memory.
constexpr int staging_bytes = tile::StagedSums<f32, line_elements>::bytes;

template <class T, int Columns>
class WaveWriter {
 public:
  using Sum = Wide<T>;
  using Sums = Sum[Columns / 2];
  using Staged = tile::StagedSums<Sum, line_elements>;

  // `memory` is the wave's own, and has room for one staged piece.
  WL_DEVICE WaveWriter(const Output<T>& output, u8* memory) : output(output), memory(memory) {}

  // TMA writes whole 16 bytes, and would spill over the end of a ragged line.
  WL_DEVICE bool can_map(const Tile& own) const {
    return output.epilogue.is_bare && own.columns % 8 == 0 && output.keeps(own);
  }

  // It adds no tensor that is not made of packs.
  static WL_DEVICE bool is_quick(const QuickEpilogue<T>& quick) {
    return quick.applies && (quick.is_packed || quick.addend_factor == 0);
  }

  // Rounds each 64 columns into one half of the memory, while TMA stores the other half.
  WL_DEVICE void write_mapped(const TensorMap& map, const Tile& own, const Sums& sums) {
#pragma unroll
    for (int first = 0; first < Columns; first += line_elements) {
      if (own.rows <= 0 || first >= own.columns) break;
      u8* const half = free_half();
#pragma unroll
      for (int i = 0; i < 4; ++i) put_square<T>(half, i * 16, sums + first / 2 + i * 8);
      send(map, half, own, first);
    }
  }

  // Sums of 16 bits are finished where they are, and change lanes only once they are rounded. The
  // map is null unless TMA can store them.
  WL_DEVICE void write_quickly(const QuickEpilogue<T>& quick, const TensorMap* map, const Tile& own,
                               const Sums& sums, bool is_blank) {
    if (own.rows <= 0) return;
    const PieceRows<T> rows(output, own, 0);
    const Packed lanes;
    const auto each_pack = [&](int first, auto visit) {
#pragma unroll
      for (int turn = 0; turn < Packed::turns; ++turn) {
        T* const start = rows[lanes.row(turn)];
        if (start && first + lanes.column() < own.columns)
          visit(turn, start + first + lanes.column());
      }
    };
    const auto staged = [&](u8* half, int turn) -> Chunk& {
      return reinterpret_cast<Chunk&>(rounded(half, lanes.row(turn), lanes.column()));
    };

    const bool adds = quick.addend_factor != 0, is_bare = output.epilogue.is_bare;
    if (adds && !output.epilogue.has_residual) fetch_addend(own);
    Columnwise affine = {};
    if (const int left = own.columns - lane_id(); !is_bare && left > 0)
      affine = quick.template affine<held_columns>(own, lane_id(), (left - 1) / wave_size + 1,
                                                   wave_size);
#pragma unroll 1
    for (int first = 0; first < own.columns; first += line_elements) {
      u8* const half = free_half();
      if (adds) {
        each_pack(first, [&](int turn, T* place) {
          start_copy(reinterpret_cast<u8*>(&staged(half, turn)), quick.addend_of(place), true);
        });
        commit_copies();
      }
      Squares squares = {};
      if (!is_blank) pick(squares, first, sums);
      if (!is_bare) {
        scale(squares, affine);
        if (adds) add_staged(squares, half, quick.addend_factor);
        quick.activate(squares);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) put_square<T>(half, i * 16, squares[i].at);
      if (map && quick.is_packed) {
        send(*map, half, own, first);
        continue;
      }
      sync_wave();
      if (quick.is_packed) {
        Chunk packs[Packed::turns];
#pragma unroll
        for (int turn = 0; turn < Packed::turns; ++turn) packs[turn] = staged(half, turn);
        each_pack(first,
                  [&](int turn, T* place) { *reinterpret_cast<Chunk*>(place) = packs[turn]; });
      } else {
        store_elements(rows, half, first, smaller(first + line_elements, own.columns));
      }
    }
  }

  // A blank tile, of a phase with no taps, has stale sums. To clear them would stall all products.
  WL_DEVICE void write(const Tile& own, const Sums& sums, bool is_blank = false) const {
    if (own.rows <= 0) return;
    if (!is_half<T> && !is_blank && output.epilogue.is_bare && output.runs_down)
      return scatter(own, sums);
    finish();
    const Staged staged = {reinterpret_cast<Sum*>(memory)};
#pragma unroll 1
    for (int first = 0; first < own.columns; first += line_elements) {
      const Tile piece = own.part(0, first, 16, line_elements);
      sync_wave();
#pragma unroll 1
      for (int i = lane_id(); is_blank && i < 16 * line_elements / 4; i += wave_size) {
        store<4>(staged.memory + 4 * i, {});
      }
#pragma unroll
      for (int i = 0; i < Columns / 4; ++i) {
        if (is_blank || i / 16 * line_elements != first) continue;
        store(staged.at(own_row(i % 2), own_column() + i % 16 / 2 * 8), pair(sums, i / 2, i % 2));
      }
      sync_wave();
      if constexpr (is_half<T>) {
        PieceWriter<T, Staged>::write_runs(output, piece, staged);
      } else {
        PieceWriter<T, Staged>(output, piece).write(0, staged);
      }
    }
    sync_wave();
  }

  WL_DEVICE void set_aside(Sum* slot, int pitch, const Tile& own, const Sums& sums) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (own_row(half) >= own.rows) break;
#pragma unroll
      for (int i = 0; i < Columns / 8; ++i) {
        store(slot + own_row(half) * pitch + i * 8 + own_column(), pair(sums, i, half));
      }
    }
  }

  // Starts bringing a tile's residual, or else its old output, into the L2 cache.
  WL_DEVICE void fetch_addend(const Tile& own) const {
    const int row = lane_id() % 16;
    if (!output.is_matrix || !output.has_packs || row >= own.rows) return;
    const T* const line = output.line(own.batch, own.row + row) + own.column;
#pragma unroll 1
    for (int column = lane_id() / 16 * line_elements; column < own.columns;
         column += 2 * line_elements) {
      wl::prefetch(reinterpret_cast<const u8*>(line + column) + output.epilogue.residual_distance);
    }
  }

  // TMA or other lanes may still be reading the memory.
  WL_DEVICE void finish() const {
    if (lane_id() == 0) wait_store_reads<0>();
    sync_wave();
  }

 private:
  // A lane's sums of 64 columns.
  using Squares = Pack<f32, 8>[4];
  using Packed = PieceLanes<line_elements, chunk_bytes / sizeof(T)>;

  // The lanes take turns at holding each column's bias and normalization.
  static constexpr int held_columns = Columns > 128 ? 8 : Columns / wave_size;
  using Columnwise = typename QuickEpilogue<T>::template Affine<held_columns>;

  // The half of the memory that TMA was not sent to last.
  WL_DEVICE u8* free_half() const {
    if (lane_id() == 0) wait_store_reads<1>();
    sync_wave();
    return memory + sent_pieces % 2 * (Staged::bytes / 2);
  }

  static WL_DEVICE T& rounded(u8* half, int row, int column) {
    return *reinterpret_cast<T*>(half + swizzled(row, column * sizeof(T)));
  }

  WL_DEVICE void send(const TensorMap& map, const u8* lines, const Tile& own, int first) {
    ++sent_pieces;
    fence_for_copies();
    sync_wave();
    if (lane_id() != 0) return;
    store_tile(map, lines, int(own.column) + first, int(own.row), int(own.batch));
    commit_stores();
  }

  WL_DEVICE void store_elements(const PieceRows<T>& rows, u8* half, int first, int end) const {
    const i64 stride = output.column_stride;
    if (output.runs_down) {
      return store_down(rows, stride, first, end,
                        [&](int row, int column) { return rounded(half, row, column); });
    }
    const PieceLanes<line_elements, 1> lanes;
#pragma unroll 4
    for (int row = 0; row < 16; ++row) {
      T* const start = rows[row];
#pragma unroll
      for (int move = 0; move < 2; ++move) {
        const int column = first + lanes.column(move);
        const T value = rounded(half, row, lanes.column(move));
        if (start && column < end) start[column * stride] = value;
      }
    }
  }

  // Registers cannot be indexed, and a branch costs less than the selections that would replace it.
  static WL_DEVICE void pick(Squares& squares, int first, const Sums& sums) {
#pragma unroll
    for (int piece = 0; piece < Columns / line_elements; ++piece) {
      if (piece * line_elements != first) continue;
#pragma unroll
      for (int i = 0; i < 32; ++i) squares[i / 8].at[i % 8] = sums[piece * 32 + i];
#pragma unroll
      for (auto& square : squares) pin(square.at);
    }
  }

  // Uses up the first 64 columns.
  static WL_DEVICE void scale(Squares& squares, Columnwise& affine) {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int column = i / 2 * 8 + i % 2, holder = column % wave_size + own_column();
      const f32 factor = shuffle(affine.factor[column / wave_size], holder);
      const f32 offset = shuffle(affine.offset[column / wave_size], holder);
      f32* const own = squares[i / 4].at + i / 2 % 2 * 4 + i % 2;
      own[0] = fma(own[0], factor, offset), own[2] = fma(own[2], factor, offset);
    }
#pragma unroll
    for (int i = 2; i < held_columns; ++i)
      affine.factor[i - 2] = affine.factor[i], affine.offset[i - 2] = affine.offset[i];
  }

  static WL_DEVICE void add_staged(Squares& squares, u8* half, f32 factor) {
    wait_copies<0>();
    sync_wave();
#pragma unroll
    for (int square = 0; square < 4; ++square) {
      const int row = lane_id() % 16, column = square * 16 + lane_id() / 16 * 8;
      const auto terms = bit_cast<Pack<T, 8>>(
          matrix::read_squares<false>(reinterpret_cast<const u8*>(&rounded(half, row, column))));
#pragma unroll
      for (int i = 0; i < 8; ++i)
        squares[square].at[i] = fma(factor, widen(terms.at[i]), squares[square].at[i]);
    }
    sync_wave();
  }

  static WL_DEVICE Pack<Sum, 2> pair(const Sums& sums, int eighth, int half) {
    return {sums[eighth * 4 + half * 2], sums[eighth * 4 + half * 2 + 1]};
  }

  // Lanes that hold one column have neighbouring rows, which suits an image whose channels are
  // first.
  WL_DEVICE void scatter(const Tile& own, const Sums& sums) const {
    const i64 stride = output.column_stride;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      T* place =
          own_row(half) < own.rows ? output.line(own.batch, own.row + own_row(half)) : nullptr;
      if (!place) continue;
      place += (own.column + own_column()) * stride;
#pragma unroll
      for (int i = 0; i < Columns / 8; ++i, place += 8 * stride) {
        const Pack<T, 2> values = narrowed<T>(pair(sums, i, half));
        if (i * 8 + own_column() < own.columns) place[0] = values.at[0];
        if (i * 8 + own_column() + 1 < own.columns) place[stride] = values.at[1];
      }
    }
  }

  const Output<T>& output;
  u8* memory;
  u32 sent_pieces = 0;
};

}  // namespace wl::hopper
