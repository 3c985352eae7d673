//! llama.cpp's blocks, weight by weight.

use wavelane_hal::f16;

use crate::BlockFormat;

/// The weights in whole blocks.
pub fn dequantize(format: BlockFormat, blocks: &[u8]) -> Vec<f32> {
    let each = |block| (0..format.block_len()).map(move |index| weight(format, block, index));
    blocks.chunks_exact(format.block_bytes()).flat_map(each).collect()
}

fn weight(format: BlockFormat, block: &[u8], i: usize) -> f32 {
    let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
    let signed = |at: usize| f32::from(block[at].cast_signed());
    // The `part`th field of this width in a byte.
    let field = |at: usize, width: usize, part: usize| {
        f32::from(block[at] >> (width * part) & ((1 << width) - 1))
    };
    match format {
        BlockFormat::Q8_0 => half(0) * signed(2 + i),
        BlockFormat::Q4_0 => half(0) * (field(2 + i % 16, 4, i / 16) - 8.0),
        BlockFormat::Q4_K => {
            let [scale, minimum] = [0, 1].map(|kind| match i / 32 {
                group @ 0..4 => field(4 + 4 * kind + group, 6, 0),
                group => field(8 + group, 4, kind) + 16.0 * field(4 * kind + group, 2, 3),
            });
            half(0) * scale * field(16 + i / 64 * 32 + i % 32, 4, i / 32 % 2) - half(2) * minimum
        }
        BlockFormat::Q6_K => {
            let low = field(i / 128 * 64 + i % 64, 4, i / 64 % 2);
            let high = field(128 + i / 128 * 32 + i % 32, 2, i / 32 % 4);
            half(208) * signed(192 + i / 16) * (low + 16.0 * high - 32.0)
        }
    }
}
