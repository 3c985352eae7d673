//! Runs of elements on the CPU, as slices of their compute type.

use half::slice::HalfFloatSliceExt;
use wavelane_hal::{DevicePtr, ElementType, Float, bf16, f16};

use crate::Elementary;

/// The most elements in a [`Run`]. A few such stay in the fastest cache.
pub const RUN: usize = 512;

/// Runs code that is compiled for the processor's widest vectors. Only what is inlined gains, so
/// mark the closure and all that it calls `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}

/// Room for a run that cannot be used where it lies.
#[derive(Debug, Clone, Copy)]
#[repr(align(64))]
pub struct Staging<S>(pub [S; RUN]);

impl<S: Elementary> Default for Staging<S> {
    fn default() -> Self {
        Self([S::ZERO; RUN])
    }
}

/// Evenly spaced floats in the host's memory.
#[derive(Debug, Clone, Copy)]
pub struct Run {
    /// Their type.
    pub element: ElementType,
    /// The first one.
    pub first: DevicePtr,
    /// The elements between neighbours.
    pub stride: isize,
    /// How many there are, up to [`RUN`].
    pub len: usize,
}

impl Run {
    /// The values, in place or else in `staging`.
    ///
    /// # Safety
    /// The elements exist, and nothing writes them meanwhile. `S` is their compute type.
    #[inline(always)]
    pub unsafe fn read<S: Elementary>(self, staging: &mut Staging<S>) -> &[S] {
        // SAFETY: the caller's promise.
        unsafe {
            if self.stride == 1 && self.element == S::TYPE {
                return self.slice();
            }
            self.copy(staging)
        }
    }

    /// As [`read`](Self::read), but always in `staging`, so that the run can then be written.
    ///
    /// # Safety
    /// As for [`read`](Self::read).
    pub unsafe fn copy<S: Elementary>(self, staging: &mut Staging<S>) -> &[S] {
        let values = &mut staging.0[..self.len];
        // SAFETY: the caller's promise.
        unsafe {
            match (self.element, self.stride) {
                (ElementType::F16, 1) => {
                    self.slice::<f16>().convert_to_f32_slice(bytemuck::cast_slice_mut(values))
                }
                (own, 1) if own == S::TYPE => values.copy_from_slice(self.slice()),
                (ElementType::F16, _) => self.gather::<f16, S>(values),
                (ElementType::Bf16, _) => self.gather::<bf16, S>(values),
                _ => self.gather::<S, S>(values),
            }
        }
        values
    }

    /// Has `fill` write the values, in place or else in `staging`, and rounds them.
    ///
    /// # Safety
    /// The elements exist, and nothing else uses them meanwhile. `S` is their compute type.
    #[inline(always)]
    pub unsafe fn write<S: Elementary>(
        self,
        staging: &mut Staging<S>,
        fill: impl FnOnce(&mut [S]),
    ) {
        let is_direct = self.stride == 1 && self.element == S::TYPE;
        // SAFETY: the caller's promise.
        unsafe {
            fill(if is_direct { self.slice_mut() } else { &mut staging.0[..self.len] });
            if !is_direct {
                self.store(&staging.0[..self.len]);
            }
        }
    }

    /// Rounds these values into the run.
    ///
    /// # Safety
    /// As for [`write`](Self::write), and there is one value for each element.
    pub unsafe fn store<S: Elementary>(self, values: &[S]) {
        // SAFETY: the caller's promise.
        unsafe {
            match (self.element, self.stride) {
                (ElementType::F16, 1) => {
                    self.slice_mut::<f16>().convert_from_f32_slice(bytemuck::cast_slice(values))
                }
                (own, 1) if own == S::TYPE => self.slice_mut().copy_from_slice(values),
                (ElementType::F16, _) => self.scatter::<f16, S>(values),
                (ElementType::Bf16, _) => self.scatter::<bf16, S>(values),
                _ => self.scatter::<S, S>(values),
            }
        }
    }

    #[inline(always)]
    unsafe fn slice<'a, T>(self) -> &'a [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.first.as_ptr(), self.len) }
    }

    #[inline(always)]
    unsafe fn slice_mut<'a, T>(self) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.first.as_ptr(), self.len) }
    }

    unsafe fn gather<T: Float, S: Elementary>(self, values: &mut [S]) {
        let first = self.first.as_ptr::<T>();
        at_stride(
            self.stride,
            #[inline(always)]
            move |stride| {
                for (i, value) in values.iter_mut().enumerate() {
                    // SAFETY: the caller's promise.
                    *value = bytemuck::cast(unsafe { *first.offset(i as isize * stride) }.widen());
                }
            },
        );
    }

    unsafe fn scatter<T: Float, S: Elementary>(self, values: &[S]) {
        let first = self.first.as_ptr::<T>();
        at_stride(
            self.stride,
            #[inline(always)]
            move |stride| {
                for (i, &value) in values.iter().enumerate() {
                    // SAFETY: the caller's promise.
                    unsafe {
                        *first.offset(i as isize * stride) = T::narrow(bytemuck::cast(value))
                    };
                }
            },
        );
    }
}

/// Makes the common strides constants, whose loops can be vectorised.
#[inline(always)]
fn at_stride(stride: isize, mut work: impl FnMut(isize)) {
    vectorised(
        #[inline(always)]
        move || match stride {
            0 => work(0),
            1 => work(1),
            2 => work(2),
            _ => work(stride),
        },
    );
}
