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
  // Whether its weights are whole numbers times `scale()`.
  static constexpr bool has_one_scale = encoding == Encoding::q8_0 || encoding == Encoding::q4_0;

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
    } else if constexpr (has_one_scale) {
      const auto [word, mask] = unsigned_codes(i);
      return scale() * field(word, byte + nibble, mask, (mask + 1) / 2);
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

  WL_DEVICE f32 scale() const { return half(group_scale); }

  // The `i`th and the next, each rounded once to a 16-bit float. `i` is even.
  template <class T>
  WL_DEVICE u32 pair(int i) const {
    if constexpr (is_same<Stored, T>) {
      return codes.at[i / 2];
    } else if constexpr (!counts_in_pairs<T>) {
      return narrow_pair<T>((*this)[i], (*this)[i + 1]);
    } else if constexpr (is_same<T, f16>) {
      return fma_pair<T>(whole_pair<T>(i), group_scale * both, minus * both);
    } else {
      // bf16 lacks the scale's last three bits, but their product with a code is exact.
      const f32 exact = scale(), coarse = bit_cast<f32>(bit_cast<u32>(exact) & 0xffff0000);
      const f32 difference = exact - coarse, fine = exact == coarse ? 0 : difference;
      const u32 whole = whole_pair<T>(i),
                rest = fma_pair<T>(whole, upper_halves(fine, fine), minus * both);
      return fma_pair<T>(whole, upper_halves(coarse, coarse), rest);
    }
  }

  // The same without their scale, and so exactly. In bf16 they may be halved some times.
  template <class T, int Halvings = 0>
  WL_DEVICE u32 whole_pair(int i) const {
    const auto [word, mask] = unsigned_codes(i);
    const u32 zero = (mask + 1) / 2, nibble = 4 * (i / 16);
    if constexpr (counts_in_pairs<T>) {
      // As the fraction of 1024 in f16, or of 128 in bf16, a code counts in ones.
      constexpr u32 base = is_same<T, f16> ? 0x6400 : 0x4300,
                    one = is_same<T, f16> ? 0x3c00 : 0x3f80;
      constexpr u32 halved = Halvings << 7;
      const u32 based = masked_into(interleave_bytes(word) >> (4 * (i % 4) + nibble), mask * both,
                                    (base - halved) * both);
      return fma_pair<T>(based, one * both, (minus | (base - halved) | zero) * both);
    } else {
      const int shift = 8 * (i % 4) + nibble;
      const f32 low = field(word, shift, mask, zero, Halvings),
                high = field(word, shift + 8, mask, zero, Halvings);
      return is_same<T, bf16> ? upper_halves(low, high) : narrow_pair<T>(low, high);
    }
  }

 private:
  static constexpr u32 both = 0x10001, minus = 0x8000;
  // The fraction of bf16 is too short for a byte.
  template <class T>
  static constexpr bool counts_in_pairs =
      has_pair_arithmetic<T> && has_one_scale && (is_same<T, f16> || encoding == Encoding::q4_0);

  struct Codes {
    u32 word, mask;
  };

  // The word that has the `i`th code, counted from the least, and the bits of a code.
  WL_DEVICE Codes unsigned_codes(int i) const {
    const u32 word = codes.at[i / 4 % 4];
    return encoding == Encoding::q8_0 ? Codes{word ^ 0x80808080, 0xff} : Codes{word, 0xf};
  }

  static WL_DEVICE u32 upper_halves(f32 low, f32 high) {
    return halves(bit_cast<u32>(low), bit_cast<u32>(high), true);
  }

  // A NaN loses its payload, for `narrow_pair`.
  static WL_DEVICE f32 half(u32 bits) {
    const f32 value = f16_to_f32(u16(bits));
    return value == value ? value : bit_cast<f32>(0x7fc00000u);
  }

  // Some bits of a word, less `zero`. They stay where they are, as part of a float's fraction,
  // which is quicker than a shift and a conversion.
  static WL_DEVICE f32 field(u32 word, int shift, u32 mask, int zero, int halvings = 0) {
    if (shift >= 16) word >>= 16, shift -= 16;
    return bit_cast<f32>(masked_into(word, mask << shift, (150 - shift - halvings) << 23)) -
           f32((1 << (23 - shift)) + zero) / (1 << halvings);
  }
};

}  // namespace wl
