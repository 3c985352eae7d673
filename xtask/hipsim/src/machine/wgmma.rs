//! One thread's share of a 64 × N × 16 warpgroup product.

use half::{bf16, f16};

use super::tensor_map::swizzle;

const DEPTH: usize = 16;

/// Mirrors the struct in hopper.h.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WarpgroupProduct {
    sums: *mut f32,
    a: u64,
    b: u64,
    count: u32,
    a_transposed: bool,
    b_transposed: bool,
    is_bf16: bool,
    accumulate: bool,
}

impl WarpgroupProduct {
    /// # Safety
    /// The sums are alive, and the descriptors name memory after `shared`.
    pub unsafe fn run(&self, thread: usize, shared: *const u8) {
        let read = |descriptor, transposed, index| -> [f32; DEPTH] {
            std::array::from_fn(|depth| {
                let address = address(descriptor, transposed, index, depth);
                // SAFETY: the caller's promise.
                let bits = unsafe { shared.add(address).cast::<u16>().read() };
                if self.is_bf16 {
                    bf16::from_bits(bits).to_f32()
                } else {
                    f16::from_bits(bits).to_f32()
                }
            })
        };
        let (wave, lane) = (thread / 32 % 4, thread % 32);
        let rows = [0, 8].map(|half| read(self.a, self.a_transposed, wave * 16 + lane / 4 + half));
        // SAFETY: the caller's promise.
        let sums = unsafe { std::slice::from_raw_parts_mut(self.sums, self.count as usize) };
        for (group, sums) in sums.chunks_mut(4).enumerate() {
            let columns =
                [0, 1].map(|i| read(self.b, self.b_transposed, group * 8 + lane % 4 * 2 + i));
            for (position, sum) in sums.iter_mut().enumerate() {
                let terms =
                    rows[position / 2].iter().zip(&columns[position % 2]).map(|(a, b)| a * b);
                *sum = terms.sum::<f32>() + if self.accumulate { *sum } else { 0.0 };
            }
        }
    }
}

/// Where a descriptor with the 128-byte swizzle keeps one depth of one row or column.
fn address(descriptor: u64, transposed: bool, index: usize, depth: usize) -> usize {
    let field = |bit: u32| ((descriptor >> bit & 0x3fff) << 4) as usize;
    let (start, leading, stride) = (field(0), field(16), field(32));
    swizzle(if transposed {
        start + index / 64 * leading + index % 64 * 2 + depth / 8 * stride + depth % 8 * 128
    } else {
        start + index / 8 * stride + index % 8 * 128 + depth * 2
    })
}
