//! One thread's share of a warpgroup product of 64 rows, over 32 bytes of the depth.

use half::{bf16, f16};

use super::tensor_map::swizzle;

const DEPTH_BYTES: usize = 32;

#[derive(Clone, Copy)]
#[repr(u32)]
#[allow(dead_code, reason = "kernels make them")]
enum Factor {
    F16,
    Bf16,
    I8,
    E4m3,
    E5m2,
}

/// The bytes of a row or a column, in pairs.
type Line = [u16; DEPTH_BYTES / 2];

impl Factor {
    fn depth(self) -> usize {
        if matches!(self, Self::F16 | Self::Bf16) { DEPTH_BYTES / 2 } else { DEPTH_BYTES }
    }

    fn decode(self, line: Line) -> [f32; DEPTH_BYTES] {
        let byte = |i: usize| line[i / 2] >> (8 * (i % 2)) & 0xff;
        let mut values = [0.0; DEPTH_BYTES];
        for (i, value) in values.iter_mut().enumerate().take(self.depth()) {
            *value = match self {
                Self::F16 => f16::from_bits(line[i]).to_f32(),
                Self::Bf16 => bf16::from_bits(line[i]).to_f32(),
                Self::I8 => (byte(i) as i8).into(),
                Self::E4m3 if byte(i) & 0x7f == 0x7f => f32::NAN,
                Self::E4m3 => {
                    f16::from_bits((byte(i) & 0x80) << 8 | (byte(i) & 0x7f) << 7).to_f32() * 256.0
                }
                Self::E5m2 => f16::from_bits(byte(i) << 8).to_f32(),
            };
        }
        values
    }
}

/// Mirrors `Product` in hopper.h.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WarpgroupProduct {
    sums: *mut f32,
    a: u64,
    b: u64,
    count: u32,
    factor: Factor,
    a_transposed: bool,
    b_transposed: bool,
    accumulate: bool,
    /// Whether the thread's two rows of A came from registers.
    has_rows: bool,
    rows: [Line; 2],
}

impl WarpgroupProduct {
    /// # Safety
    /// The sums are alive, and the descriptors name memory after `shared`.
    pub unsafe fn run(&self, thread: usize, shared: *const u8) {
        let read = |descriptor, transposed, index| {
            self.factor.decode(std::array::from_fn(|pair| {
                // SAFETY: the caller's promise.
                unsafe {
                    shared.add(address(descriptor, transposed, index, pair)).cast::<u16>().read()
                }
            }))
        };
        let (wave, lane) = (thread / 32 % 4, thread % 32);
        let rows = [0, 1].map(|half| match self.has_rows {
            true => self.factor.decode(self.rows[half]),
            false => read(self.a, self.a_transposed, wave * 16 + lane / 4 + 8 * half),
        });
        // SAFETY: the caller's promise.
        let sums = unsafe { std::slice::from_raw_parts_mut(self.sums, self.count as usize) };
        for (group, sums) in sums.chunks_mut(4).enumerate() {
            let columns =
                [0, 1].map(|i| read(self.b, self.b_transposed, group * 8 + lane % 4 * 2 + i));
            for (position, sum) in sums.iter_mut().enumerate() {
                let row = &rows[position / 2][..self.factor.depth()];
                let terms = row.iter().zip(&columns[position % 2]).map(|(a, b)| a * b);
                let (new, old) = (terms.sum::<f32>(), if self.accumulate { *sum } else { 0.0 });
                *sum = match self.factor {
                    Factor::I8 => f32::from_bits(old.to_bits().wrapping_add_signed(new as i32)),
                    _ => old + new,
                };
            }
        }
    }
}

/// Where a descriptor with the 128-byte swizzle keeps one pair of bytes of one row or column.
fn address(descriptor: u64, transposed: bool, index: usize, pair: usize) -> usize {
    let field = |bit: u32| ((descriptor >> bit & 0x3fff) << 4) as usize;
    let (start, leading, stride) = (field(0), field(16), field(32));
    swizzle(if transposed {
        start + index / 64 * leading + index % 64 * 2 + pair / 8 * stride + pair % 8 * 128
    } else {
        start + index / 8 * stride + index % 8 * 128 + pair * 2
    })
}
