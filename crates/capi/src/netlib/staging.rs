//! Bringing the caller's arrays to the device: as they are on the CPU, and as copies on a GPU.

use std::cell::Cell;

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
    pub fn vector(start: *mut T, len: usize, step: i32) -> Self {
        Self { start, layout: Layout::strided([len], [step as isize]) }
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
