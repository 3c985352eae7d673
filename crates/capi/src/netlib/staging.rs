//! Bringing the caller's arrays to the device: as they are on the CPU, and as copies on a GPU.

use std::cell::Cell;

use wavelane_blas::classic::host::{Block, Line};
use wavelane_blas::hal::DevicePtr;
use wavelane_blas::{Blas, Buffer, Element, Layout, View, ViewMut};

use super::call::Outcome;

thread_local!(static COPIES_BACK: Cell<usize> = const { Cell::new(0) });

/// How often this thread has overwritten a caller's array with a GPU's result.
pub fn copies_back() -> usize {
    COPIES_BACK.get()
}

/// An array in the caller's memory. Arrays may interleave, so no reference is ever made to one.
pub struct Host<T, const N: usize> {
    pub start: *mut T,
    pub layout: Layout<N>,
}

impl<T> Host<T, 1> {
    #[inline(always)]
    pub fn vector(start: *mut T, len: usize, step: i32) -> Self {
        let offset =
            if step < 0 { len.saturating_sub(1) * step.unsigned_abs() as usize } else { 0 };
        Self { start, layout: Layout { offset, shape: [len], strides: [step as isize] } }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.layout.shape[0]
    }

    #[inline(always)]
    pub fn line(&self) -> Line<T> {
        Line { first: self.start.wrapping_add(self.layout.offset), stride: self.layout.strides[0] }
    }
}

impl<T> Host<T, 2> {
    /// For strides that are not negative.
    #[inline(always)]
    pub fn matrix(start: *mut T, shape: [usize; 2], strides: [isize; 2]) -> Self {
        Self { start, layout: Layout { offset: 0, shape, strides } }
    }

    #[inline(always)]
    pub fn block(&self) -> Block<T> {
        Block { first: self.start, strides: self.layout.strides }
    }
}

pub struct Staged<T, const N: usize> {
    buffer: Buffer<T>,
    layout: Layout<N>,
}

impl<T: Element, const N: usize> Staged<T, N> {
    pub fn view(&self) -> Outcome<View<'_, T, N>> {
        Ok(self.buffer.view(self.layout)?)
    }
}

impl<T: Element, const N: usize> Host<T, N> {
    /// The addresses of the elements, in the order of a packed copy.
    fn elements(&self) -> impl Iterator<Item = *mut T> {
        self.layout.indices().map(|index| self.start.wrapping_add(self.layout.position(index)))
    }

    pub unsafe fn read(&self, blas: &Blas) -> Outcome<Staged<T, N>> {
        let (stream, layout) = (blas.stream(), self.layout);
        if stream.device().is_cpu() {
            let buffer =
                Buffer::from_raw(stream.device(), DevicePtr::from_ptr(self.start), layout.span());
            return Ok(Staged { buffer, layout });
        }
        let packed: Vec<T> = self.elements().map(|element| element.read()).collect();
        Ok(Staged { buffer: stream.upload(&packed)?, layout: layout.shape.into() })
    }

    /// Lends the array to be changed, and brings the changes back.
    pub unsafe fn write(
        &self,
        blas: &Blas,
        change: impl FnOnce(ViewMut<'_, T, N>) -> Outcome,
    ) -> Outcome {
        let Staged { mut buffer, layout } = self.read(blas)?;
        change(buffer.view_mut(layout)?)?;
        if !buffer.device().is_cpu() {
            self.elements()
                .zip(blas.stream().download(&buffer)?)
                .for_each(|(element, value)| element.write(value));
            COPIES_BACK.set(copies_back() + 1);
        }
        Ok(())
    }
}
