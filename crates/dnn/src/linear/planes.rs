//! Quantised weights as a device holds them. A file's blocks mix codes with scales, and no wide
//! load is aligned in them, so each kind gets a plane of its own. For each group of 32 weights:
//!
//! | Plane | Q8_0 | Q4_0 | Q4_K | Q6_K |
//! |---|---|---|---|---|
//! | codes | 32 `i8` | 16 bytes: weights i and i + 16 in byte i | the same | the same, of the low bits |
//! | high bits | | | | 8 bytes: weights i, i + 8, i + 16 and i + 24 in byte i |
//! | group scales | an `f16` | an `f16` | a scale and a minimum, as `u8` | two `i8` |
//! | block scales, for 8 groups | | | an `f16` for each of those two | an `f16`, and padding |

use smallvec::SmallVec;
use wavelane_hal::{Access, Buffer, DevicePtr, Stream};
use wavelane_kcache::{apply, mirrored};

use super::{BlockFormat, Stored, Weights};
use crate::Result;
use crate::error::{naming, require};

pub(super) const GROUP: usize = 32;

/// A matrix of quantised weights on a device.
#[derive(Debug)]
pub struct QuantizedMatrix {
    format: BlockFormat,
    shape: [usize; 2],
    memory: Buffer<u8>,
    /// Where each plane starts.
    starts: [usize; 4],
}

impl QuantizedMatrix {
    /// Takes a matrix of (outputs, inputs) whose rows are whole blocks, as in a GGUF file.
    pub fn upload(
        stream: &Stream,
        format: BlockFormat,
        shape: [usize; 2],
        blocks: &[u8],
    ) -> Result<Self> {
        let ([rows, depth], len) = (shape, format.block_len());
        naming("upload", || {
            require(depth.is_multiple_of(len), "shape", || {
                format!("a row of {depth} is not whole {format} blocks of {len}")
            })?;
            let needed = rows.saturating_mul(depth / len).saturating_mul(format.block_bytes());
            require(blocks.len() == needed, "blocks", || {
                format!(
                    "there are {} bytes, and {rows} × {depth} in {format} has {needed}",
                    blocks.len()
                )
            })
        })?;
        let mut planes: [Vec<u8>; 4] = Default::default();
        blocks.chunks(format.block_bytes()).for_each(|block| spread(format, block, &mut planes));
        let starts = std::array::from_fn(|plane| planes[..plane].iter().map(Vec::len).sum());
        Ok(Self { format, shape, memory: stream.upload(&planes.concat())?, starts })
    }

    /// Its format.
    pub fn format(&self) -> BlockFormat {
        self.format
    }

    /// Its outputs and inputs.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The device memory that it takes.
    pub fn bytes(&self) -> usize {
        self.memory.len()
    }
}

fn spread(
    format: BlockFormat,
    block: &[u8],
    [codes, high_bits, group_scales, block_scales]: &mut [Vec<u8>; 4],
) {
    let mut push_nibbles = |bytes: &[u8], shift: usize| {
        codes
            .extend((0..16).map(|i| bytes[i] >> shift & 0xf | (bytes[i + 16] >> shift & 0xf) << 4));
    };
    match format {
        BlockFormat::Q8_0 | BlockFormat::Q4_0 => {
            group_scales.extend(&block[..2]);
            codes.extend(&block[2..]);
        }
        BlockFormat::Q4_K => {
            block_scales.extend(&block[..4]);
            let (sixes, nibbles) = block[4..].split_at(12);
            for group in 0..8 {
                push_nibbles(&nibbles[group / 2 * GROUP..], group % 2 * 4);
                group_scales.extend([0, 4].map(|kind| match group {
                    0..4 => sixes[kind + group] & 0x3f,
                    _ => sixes[group + 4] >> kind & 0xf | sixes[kind + group - 4] >> 6 << 4,
                }));
            }
        }
        BlockFormat::Q6_K => {
            group_scales.extend(&block[192..208]);
            block_scales.extend([block[208], block[209], 0, 0]);
            for (half, quarter) in (0..8).map(|group| (group / 4, group % 4)) {
                push_nibbles(&block[half * 64 + quarter % 2 * GROUP..], quarter / 2 * 4);
                let high = |i: usize| block[128 + half * GROUP + i] >> (2 * quarter) & 3;
                high_bits
                    .extend((0..8).map(|i| (0..4).map(|j| high(i + 8 * j) << (2 * j)).sum::<u8>()));
            }
        }
    }
}

/// Mirrors `Planes` in weights.h. Floats have only codes, and perhaps row scales.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Planes {
    pub codes: DevicePtr,
    pub high_bits: DevicePtr,
    pub group_scales: DevicePtr,
    pub block_scales: DevicePtr,
    pub row_scales: DevicePtr,
    pub pitch: isize,
    pub row_scale_stride: isize,
    pub rows: u32,
    pub depth: u32,
}

impl Planes {
    pub fn of(weights: Weights<'_>) -> Self {
        let ([rows, depth], none) = (weights.shape(), DevicePtr::NULL);
        let ([codes, high_bits, group_scales, block_scales], pitch, scales) = match weights.0 {
            Stored::Plain { matrix, scales } => {
                let pitch = matrix.strides[0].wrapping_mul(matrix.element.size() as isize);
                ([matrix.at.address(), none, none, none], pitch, scales)
            }
            Stored::Quantized(QuantizedMatrix { format, memory, starts, .. }) => {
                let first = memory.as_slice().access().address();
                let pitch = if *format == BlockFormat::Q8_0 { depth } else { depth / 2 };
                (starts.map(|start| first.byte_offset(start as isize)), pitch as isize, None)
            }
        };
        Self {
            codes,
            high_bits,
            group_scales,
            block_scales,
            row_scales: scales.map_or(none, |scales| scales.access().address()),
            pitch,
            row_scale_stride: scales
                .filter(|scales| scales.len() > 1)
                .map_or(0, |scales| scales.strides()[0]),
            rows: rows as u32,
            depth: depth as u32,
        }
    }

    #[inline(always)]
    pub fn rows_from(self, top: usize, count: usize) -> Self {
        let groups = (top * self.depth as usize / GROUP) as isize;
        Self {
            codes: self.codes.byte_offset(self.pitch.wrapping_mul(top as isize)),
            high_bits: self.high_bits.byte_offset(8 * groups),
            group_scales: self.group_scales.byte_offset(2 * groups),
            block_scales: self.block_scales.byte_offset(groups / 2),
            row_scales: self.row_scales.byte_offset(self.row_scale_stride * 4 * top as isize),
            rows: count as u32,
            ..self
        }
    }
}

impl<'a> Weights<'a> {
    pub(super) fn accesses(self) -> SmallVec<[Access<'a>; 4]> {
        match self.0 {
            Stored::Plain { matrix, scales } => {
                [matrix.at].into_iter().chain(scales.map(|it| it.access())).collect()
            }
            Stored::Quantized(matrix) => [matrix.memory.as_slice().access()].into_iter().collect(),
        }
    }
}
