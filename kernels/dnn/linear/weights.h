// A matrix of weights in any format, as chunks of 16 bytes of codes. linear/planes.rs says how the
// quantised ones are stored.
#pragma once
#include "fp8.h"
#include "pairs.h"

namespace wl {

// Mirrors `Encoding` in linear/gpu.rs.
enum class Encoding : u32 { plain, q8_0, q4_0, q4_k, q6_k };

struct Planes {
  const u8* codes;
  const u32* high_bits;
  const u16* group_scales;
  const u32* block_scales;
  // It may be null.
  const f32* row_scales;
  // The bytes between rows of codes, and the elements between their scales.
  i64 pitch, row_scale_stride;
  i32 rows, depth;

  WL_DEVICE f32 row_scale(int row) const {
    return row_scales ? row_scales[row * row_scale_stride] : 1;
  }
};

template <class T>
struct Lines {
  T* data;
  i64 row_stride, column_stride;
};

template <class T>
struct LinearParams {
  Planes weights;
  // Its rows are aligned and contiguous.
  Lines<const T> x;
  Lines<T> y;
  // The rows of x and y.
  i32 tokens;
  // In a block of the kernel for matrix cores.
  i32 waves;
};

template <class Config>
struct WeightChunk {
  using Stored = typename Config::Stored;
  static constexpr auto encoding = Encoding(Config::encoding);
  static constexpr int count = encoding == Encoding::plain  ? chunk_bytes / sizeof(Stored)
                               : encoding == Encoding::q8_0 ? 16
                                                            : 32;
  Chunk codes;
  Pack<u32, 2> high_bits;
  u32 group_scale, block_scale;

  // The `index`th of a row. One that is all zero bits has zero weights.
  static WL_DEVICE WeightChunk read(const Planes& planes, u32 row, u32 index) {
    WeightChunk chunk = {
        load_streamed(planes.codes + row * planes.pitch + index * u64(chunk_bytes)), {}, 0, 0};
    if constexpr (encoding != Encoding::plain) {
      const u64 group = u64(row) * (u32(planes.depth) / 32) + index / (32 / count);
      chunk.group_scale = planes.group_scales[group];
      if constexpr (encoding >= Encoding::q4_k) chunk.block_scale = planes.block_scales[group / 8];
      if constexpr (encoding == Encoding::q6_k)
        chunk.high_bits = load<2>(planes.high_bits + 2 * group);
    }
    return chunk;
  }

  // The `i`th weight, exactly.
  WL_DEVICE f32 operator[](int i) const {
    const int byte = 8 * (i % 4), nibble = 4 * (i / 16);
    if constexpr (encoding == Encoding::plain) {
      return widen(bit_cast<Pack<Stored, count>>(codes).at[i]);
    } else if constexpr (encoding == Encoding::q8_0) {
      return half(group_scale) * field(codes.at[i / 4] ^ 0x80808080, byte, 0xff, 128);
    } else if constexpr (encoding == Encoding::q4_0) {
      return half(group_scale) * field(codes.at[i / 4 % 4], byte + nibble, 0xf, 8);
    } else if constexpr (encoding == Encoding::q4_k) {
      return fma(half(block_scale) * f32(group_scale & 0xff),
                 field(codes.at[i / 4 % 4], byte + nibble, 0xf, 0),
                 -half(block_scale >> 16) * f32(group_scale >> 8));
    } else {
      const u32 low = codes.at[i / 4 % 4] >> nibble & 0x0f0f0f0f;
      const u32 high = high_bits.at[i / 4 % 2] >> 2 * (i / 8) & 0x03030303;
      return half(block_scale) * f32(i8(group_scale >> 2 * nibble)) *
             field(low | high << 4, byte, 0x3f, 32);
    }
  }

 private:
  // A NaN loses its payload, for `narrow_pair`.
  static WL_DEVICE f32 half(u32 bits) {
    const f32 value = f16_to_f32(u16(bits));
    return value == value ? value : bit_cast<f32>(0x7fc00000u);
  }

  // Some bits of a word, less `zero`. They stay where they are, as part of a float's fraction,
  // which is quicker than a shift and a conversion.
  static WL_DEVICE f32 field(u32 word, int shift, u32 mask, int zero) {
    if (shift >= 16) word >>= 16, shift -= 16;
    return bit_cast<f32>(masked_into(word, mask << shift, (150 - shift) << 23)) -
           f32((1 << (23 - shift)) + zero);
  }
};

}  // namespace wl
