//! The CPU's kernels for `f32` and `f64`, on raw addresses.
//!
//! A small call takes no lock, allocation or thread. No sum depends on the count of threads. The
//! types are any [`Field`], so that generic callers need no cast, but must not be complex.

mod block;
pub mod matvec;
mod product;
pub mod simd;
pub mod tile;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use block::Block;
pub use product::{Band, Product, SMALLEST_PRODUCT_TASK};

use std::mem::MaybeUninit;
use std::ops::Range;

use wavelane_hal::{Field, threads};

use super::kernel::{self, WIDTH};
use super::lines::Line;

/// Lends room for `len` elements, on its own cache lines.
#[inline(always)]
pub fn with_room<T>(len: usize, work: impl FnOnce(*mut T)) {
    const ON_STACK: usize = 7;
    let lines = (len * size_of::<T>()).div_ceil(size_of::<f64>() * WIDTH);
    let mut small = MaybeUninit::<[kernel::Line<f64>; ON_STACK]>::uninit();
    let mut large = (lines > ON_STACK).then(|| super::scratch::Lent::new(lines));
    work(large.as_mut().map_or(small.as_mut_ptr().cast(), |lent| lent.first().cast()));
}

/// Lends a line's elements side by side, as a copy if they are not.
///
/// # Safety
/// The line has `len` elements. If it `is_written`, this thread has them to itself.
#[inline(always)]
pub unsafe fn with_contiguous<T: Field>(
    line: Line<T>,
    len: usize,
    is_written: bool,
    work: impl FnOnce(*mut T),
) {
    let copied = if line.stride == 1 { 0 } else { len };
    // SAFETY: the caller's promise, and the room has as many elements.
    with_room(
        copied,
        #[inline(always)]
        |room: *mut T| unsafe {
            (0..copied).for_each(|i| *room.add(i) = *line.at(i));
            work(if line.stride == 1 { line.first } else { room });
            (0..if is_written { copied } else { 0 }).for_each(|i| *line.at(i) = *room.add(i));
        },
    );
}

/// Cuts `0..len` at multiples of `grain`, into a piece for each thread but no more than `most`.
#[inline(always)]
pub fn in_pieces(len: usize, grain: usize, most: usize, work: impl Fn(Range<usize>) + Sync) {
    if most.min(len / grain) <= 1 {
        return work(0..len);
    }
    let (grains, pieces) = (len.div_ceil(grain), most.min(len / grain).min(threads::count()));
    let edge = |piece: usize| (piece * grains / pieces * grain).min(len);
    threads::for_each(pieces, &|piece| work(edge(piece)..edge(piece + 1)));
}
