//! llama.cpp's blocks of quantised weights, as GGUF files store them.

use std::fmt;

use wavelane_hal::{f16, threads};

use crate::Result;
use crate::error::{naming, require};

/// A way to store a run of weights as small integers and their scales.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(non_camel_case_types, reason = "these are their names in GGUF")]
pub enum BlockFormat {
    /// 32 weights of 8 bits, and a scale.
    Q8_0,
    /// 32 weights of 4 bits, and a scale.
    Q4_0,
    /// 256 weights of 4 bits, with a scale and a minimum for each 32.
    Q4_K,
    /// 256 weights of 6 bits, with a scale for each 16.
    Q6_K,
}

impl BlockFormat {
    /// All of them.
    pub const ALL: [Self; 4] = [Self::Q8_0, Self::Q4_0, Self::Q4_K, Self::Q6_K];

    /// The weights in a block.
    pub const fn block_len(self) -> usize {
        match self {
            Self::Q8_0 | Self::Q4_0 => 32,
            Self::Q4_K | Self::Q6_K => 256,
        }
    }

    /// The bytes of a block.
    pub const fn block_bytes(self) -> usize {
        match self {
            Self::Q8_0 => 34,
            Self::Q4_0 => 18,
            Self::Q4_K => 144,
            Self::Q6_K => 210,
        }
    }

    /// The blocks that llama.cpp makes of these weights, for `Q8_0` and `Q4_0`.
    pub fn quantize(self, weights: &[f32]) -> Result<Vec<u8>> {
        const TASK: usize = 1 << 10;
        let (blocks, rest) = weights.as_chunks::<32>();
        naming("quantize", || {
            require(self.block_len() == 32, "format", || {
                format!("{self} can be read, but not made")
            })?;
            require(rest.is_empty(), "weights", || {
                format!("{} are not whole blocks of 32", weights.len())
            })?;
            let largest = f16::MAX.to_f32() * if self == Self::Q8_0 { 127.0 } else { 8.0 };
            let wrong = weights.iter().position(|weight| weight.is_nan() || weight.abs() > largest);
            require(wrong.is_none(), "weights", || {
                let index = wrong.unwrap_or_default();
                format!("number {index} is {}, which {self} cannot hold", weights[index])
            })
        })?;
        let parts = threads::map(blocks.len().div_ceil(TASK), &|task| {
            let mut bytes = Vec::with_capacity(TASK * self.block_bytes());
            for block in blocks[task * TASK..].iter().take(TASK) {
                self.push_block(block, &mut bytes);
            }
            bytes
        });
        Ok(parts.concat())
    }

    fn push_block(self, block: &[f32; 32], bytes: &mut Vec<u8>) {
        let extreme = block
            .iter()
            .fold(block[0], |extreme, &it| if it.abs() > extreme.abs() { it } else { extreme });
        let scale = if self == Self::Q8_0 { extreme.abs() / 127.0 } else { extreme / -8.0 };
        let inverse = if scale == 0.0 { 0.0 } else { 1.0 / scale };
        bytes.extend(f16::from_f32(scale).to_le_bytes());
        if self == Self::Q8_0 {
            bytes.extend(
                block.iter().map(|weight| ((weight * inverse).round() as i8).cast_unsigned()),
            );
        } else {
            let code = |i: usize| ((block[i] * inverse + 8.5) as u8).min(15);
            bytes.extend((0..16).map(|i| code(i) | code(i + 16) << 4));
        }
    }
}

impl fmt::Display for BlockFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
