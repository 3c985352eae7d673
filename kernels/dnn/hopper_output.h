// How a convolution's sums leave Hopper's registers, where TMA cannot store them.
#pragma once
#include "hopper_product.h"
#include "product_output.h"

namespace wl::hopper {

// The phases of a strided data gradient that one launch can take.
constexpr int most_phases = 4;

// The pixels that one phase writes, as a part of the rows that all the phases count.
struct Lattice {
  i64 offset;
  u32 width, height;
};

// The batch counts groups, and then the phases that meet a tap. The first of them also writes the
// lattices of those that meet none. Only an output that `Fuses` has a quick way with epilogues.
template <class T, bool Fuses>
struct Output : ProductOutput<T> {
  Lattice lattices[most_phases];
  // If the output is mapped.
  i64 row_stride;
  Divisor groups;
  u32 first_blank, phases;
  // Whether the rows are made of whole, aligned packs of eight.
  u32 has_packs;

  WL_DEVICE u32 phase_of(const Tile& tile) const { return groups.divide(u32(tile.batch)).quotient; }
  WL_DEVICE u32 group_of(const Tile& tile) const {
    return groups.divide(u32(tile.batch)).remainder;
  }

  WL_DEVICE i64 first_channel(const Tile& tile) const {
    return group_of(tile) * this->channels_per_batch + tile.column;
  }

  // A row of the tile from its first column on, or null if there is none.
  WL_DEVICE T* line(const Tile& tile, int down, u32 phase) const {
    const Point<u32> at = this->rows[u32(tile.row) + down];
    const Lattice& lattice = lattices[phase];
    if (down >= tile.rows || at.x >= lattice.width || at.y >= lattice.height) return nullptr;
    return this->data + lattice.offset + group_of(tile) * this->batch_strides.rest +
           at.offset(this->row_strides) + tile.column * this->column_stride;
  }
};

// The way for any epilogue and layout. Each lane takes eight columns, and lanes run along whichever
// way the output is contiguous.
template <class T, bool Fuses>
WL_DEVICE void finish_piece(const Output<T, Fuses>& output, const Scaling<T>&, const Tile& piece,
                            const PieceOfSums& sums) {
  const int lanes_across = output.column_stride == 1 ? 8 : 2;
  const u32 phase = output.phase_of(piece);
  const int blanks = phase == 0 ? output.phases - output.first_blank : 0;
#pragma unroll 1
  for (int column = lane_id() % lanes_across * 8; column < piece.columns;
       column += lanes_across * 8) {
    const int count = piece.columns - column;
    typename Finishing<T>::template Affine<8> affine = {};
    if (output.finishing.is_fused) {
      const i64 channel = output.first_channel(piece) + column;
      affine = output.finishing.template affine<8>({{nullptr, 0, count}, channel, 1});
    }
#pragma unroll 1
    for (int i = lane_id() / lanes_across; i < 16 * (1 + blanks); i += wave_size / lanes_across) {
      T* line = output.line(piece, i % 16, i < 16 ? phase : output.first_blank + i / 16 - 1);
      if (!line) continue;
      output.finishing.write({line + column * output.column_stride, output.column_stride, count},
                             affine, i < 16 ? load<8>(sums.at(i, column)) : Pack<f32, 8>{});
    }
  }
}

// The quick ways for one wave's 16 rows.
template <class T, bool Fuses, int Count>
struct WaveOfSums {
  static constexpr int pieces = 2 * Count / line_elements;

  const Output<T, Fuses>& output;
  const Tile& tile;
  int top;
  const f32 (&sums)[Count];
  const PieceOfSums& buffer;

  WL_DEVICE void write_partial() const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (top + own_row(half) >= tile.rows) break;
      f32* line = output.partial(tile.batch, tile.row + top + own_row(half), tile.column);
#pragma unroll
      for (int i = 0; i < Count / 4; ++i) {
        if (i * 8 < tile.columns) store(line + i * 8 + own_column(), pair(i, half));
      }
    }
  }

  // Lanes that hold one column have neighbouring rows, which suits an image whose channels are
  // first.
  WL_DEVICE void scatter() const {
    const i64 stride = output.column_stride;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      T* place = output.line(tile, top + own_row(half), output.phase_of(tile));
      if (!place) continue;
      place += own_column() * stride;
#pragma unroll
      for (int i = 0; i < Count / 4; ++i, place += 8 * stride) {
        const Pack<T, 2> values = narrowed<T>(pair(i, half));
        if (i * 8 + own_column() < tile.columns) place[0] = values.at[0];
        if (i * 8 + own_column() + 1 < tile.columns) place[stride] = values.at[1];
      }
    }
  }

  WL_DEVICE void write_packs() const {
    const Lines lines = lines_of(output.phase_of(tile));
    u8* const rounded = reinterpret_cast<u8*>(buffer.memory);
#pragma unroll
    for (int piece = 0; piece < pieces; ++piece) {
      if (piece * line_elements >= tile.columns) break;
      sync_wave();
#pragma unroll
      for (int i = 0; i < 4; ++i) put_square<T>(rounded, i * 16, sums + piece * 32 + i * 8);
      sync_wave();
      each_pack(lines, piece, [&](int i, T* pack) {
        const u8* place = rounded + swizzled(pack_row(i), pack_column() * sizeof(T));
        store(reinterpret_cast<u32*>(pack), load<4>(reinterpret_cast<const u32*>(place)));
      });
    }
    if (output.phase_of(tile) > 0) return;
#pragma unroll 1
    for (u32 blank = output.first_blank; blank < output.phases; ++blank) {
      const Lines zeros = lines_of(blank);
#pragma unroll
      for (int piece = 0; piece < pieces; ++piece) {
        each_pack(zeros, piece, [](int, T* pack) { store<4>(reinterpret_cast<u32*>(pack), {}); });
      }
    }
  }

  // Each lane takes two columns of each piece, and so works out only their normalization.
  WL_DEVICE void write_fused() const {
    using Finishing = wl::Finishing<T>;
    const Finishing& finishing = output.finishing;
    const int rows = tile.rows - top;
    if (rows <= 0) return;
    T* const corner = output.line(tile, top, 0);
    if (finishing.has_residual && lane_id() % 16 < rows) {
      const T* line = corner + lane_id() % 16 * output.row_stride;
      for (int column = lane_id() / 16 * line_elements; column < tile.columns;
           column += 2 * line_elements) {
        finishing.fetch_residual(line + column);
      }
    }
#pragma unroll 1
    for (int piece = 0; piece * line_elements < tile.columns; ++piece) {
      sync_wave();
#pragma unroll
      for (int i = 0; i < Count / 2; ++i) {
        if (i / 16 != piece) continue;
        store(buffer.at(own_row(i % 2), own_column() + i % 16 / 2 * 8), pair(i / 2, i % 2));
      }
      sync_wave();
      const int column = piece * line_elements + lane_id() * 2;
      if (column >= tile.columns) continue;
      typename Finishing::template Words<2> residuals[16] = {};
      T* place = corner + column;
      if (finishing.has_residual) {
#pragma unroll
        for (int row = 0; row < 16; ++row, place += output.row_stride) {
          if (row < rows) residuals[row] = finishing.template residual_of<2>(place);
        }
      }
      const auto affine =
          finishing.template affine<2>({{nullptr, 0, 2}, output.first_channel(tile) + column, 1});
      place = corner + column;
#pragma unroll
      for (int row = 0; row < 16; ++row, place += output.row_stride) {
        const Pack<f32, 2> own = load<2>(buffer.at(row, lane_id() * 2));
        if (row < rows) store(place, finishing.simply_finished(affine, own, residuals[row]));
      }
    }
  }

 private:
  // Of each piece, a lane writes one pack in each of four rows.
  struct Lines {
    T* at[4];
  };

  static WL_DEVICE int pack_row(int i) { return lane_id() / 8 + i * 4; }
  static WL_DEVICE int pack_column() { return lane_id() % 8 * 8; }

  WL_DEVICE Pack<f32, 2> pair(int eighth, int half) const {
    return {sums[eighth * 4 + half * 2], sums[eighth * 4 + half * 2 + 1]};
  }

  WL_DEVICE Lines lines_of(u32 phase) const {
    Lines lines;
#pragma unroll
    for (int i = 0; i < 4; ++i) lines.at[i] = output.line(tile, top + pack_row(i), phase);
    return lines;
  }

  template <class Visit>
  WL_DEVICE void each_pack(const Lines& lines, int piece, Visit visit) const {
    const int column = piece * line_elements + pack_column();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (lines.at[i] && column < tile.columns) visit(i, lines.at[i] + column);
    }
  }
};

template <class T, bool Fuses, int Count>
WL_DEVICE void finish_tile(const Output<T, Fuses>& output, const Scaling<T>& scaling,
                           const Tile& tile, int wave, const f32 (&sums)[Count],
                           const PieceOfSums& buffer) {
  const WaveOfSums<T, Fuses, Count> own = {output, tile, wave * 16, sums, buffer};
  if (output.partials) return own.write_partial();
  if constexpr (sizeof(T) == 2) {
    if (output.has_packs && output.finishing.is_bare) return own.write_packs();
    if constexpr (Fuses) {
      const bool is_regular = output.is_mapped && output.has_packs;
      if (is_regular && output.finishing.is_simple) return own.write_fused();
    }
  } else if (output.finishing.is_bare && output.first_blank == output.phases) {
    return own.scatter();
  }
  finish_tile<Output<T, Fuses>, T, Count>(output, scaling, tile, wave, sums, buffer);
}

}  // namespace wl::hopper
