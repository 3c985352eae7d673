//! The types that functions of rows compute in, and their conversions. `convert` in rounding.h is
//! the GPU's twin.

use std::mem::MaybeUninit;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use half::slice::HalfFloatSliceExt;
use wavelane_hal::{
    Element, ElementType, bf16, f8e4m3, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f16, round_to_odd,
};

use crate::engine::{RUN, Run, vectorised};

/// `f64` for itself, `f32` for the other floats, or `i64` for the integers. It is read from those,
/// and written to any real type.
pub trait Scalar: Element + PartialOrd {
    /// Converts a run of elements.
    ///
    /// # Safety
    /// They exist, and there is a place for each.
    unsafe fn load(run: Run, values: *mut Self);

    /// Converts values into a run.
    ///
    /// # Safety
    /// Its elements exist, nothing else uses them meanwhile, and there is a value for each.
    unsafe fn store(run: Run, values: &[Self]);
}

/// Room on the stack for the values of a strip. Making it costs nothing.
#[repr(align(64))]
pub struct Room<S>([MaybeUninit<S>; RUN]);

impl<S: Scalar> Default for Room<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Scalar> Room<S> {
    /// Empty room.
    #[inline(always)]
    pub const fn new() -> Self {
        Self([MaybeUninit::uninit(); RUN])
    }

    /// Holds a function of each index.
    #[inline(always)]
    pub fn fill(&mut self, len: usize, value: impl Fn(usize) -> S) -> &[S] {
        for (i, place) in self.0[..len].iter_mut().enumerate() {
            place.write(value(i));
        }
        // SAFETY: they have just been written.
        unsafe { from_raw_parts(self.0.as_ptr().cast(), len) }
    }

    /// # Safety
    /// The elements exist, and nothing writes them while the values are in use.
    #[inline]
    pub(super) unsafe fn read(&mut self, run: Run) -> &[S] {
        // SAFETY: the caller's promise, and a run fits.
        unsafe {
            if run.stride == 1 && run.element == S::TYPE {
                return from_raw_parts(run.first.as_ptr(), run.len);
            }
            S::load(run, self.0.as_mut_ptr().cast());
            from_raw_parts(self.0.as_ptr().cast(), run.len)
        }
    }
}

/// Converts `len` elements. Neighbours are taken in vectors.
#[inline(always)]
unsafe fn convert<A: Copy, B>(
    (from, from_stride): (*const A, isize),
    (to, to_stride): (*mut B, isize),
    len: usize,
    function: impl Fn(A) -> B + Copy,
) {
    // SAFETY: the caller's promise.
    unsafe {
        if (from_stride, to_stride) == (1, 1) {
            return vectorised(
                #[inline(always)]
                move || {
                    for i in 0..len {
                        to.add(i).write(function(*from.add(i)));
                    }
                },
            );
        }
        for i in 0..len as isize {
            to.offset(i * to_stride).write(function(*from.offset(i * from_stride)));
        }
    }
}

/// Converts a run of one of these types with `From`.
macro_rules! load {
    ($run:ident, $values:ident, $($type:ty),*) => {
        match $run.element {
            $(<$type>::TYPE => {
                convert(($run.first.as_ptr::<$type>(), $run.stride), ($values, 1), $run.len, Self::from)
            })*
            other => unreachable!("{other} is not computed in {}", Self::TYPE),
        }
    };
}

/// Converts into a run: with `as`, or for a narrow float from the `f32` that `$single` gives.
macro_rules! store {
    ($run:ident, $values:ident, $single:expr) => {
        store!($run, $values, $single; f32, f64, i8, u8, i32, u32, i64; f16, bf16, f8e4m3, f8e5m2, f8e4m3fnuz, f8e5m2fnuz)
    };
    ($run:ident, $values:ident, $single:expr; $($plain:ty),*; $($narrow:ty),*) => {
        match $run.element {
            $(<$plain>::TYPE => convert(($values.as_ptr(), 1), ($run.first.as_ptr(), $run.stride), $run.len, |x| x as $plain),)*
            $(<$narrow>::TYPE => convert(($values.as_ptr(), 1), ($run.first.as_ptr(), $run.stride), $run.len, |x| <$narrow>::from_f32($single(x))),)*
            other => unreachable!("{other} is not real"),
        }
    };
}

impl Scalar for f32 {
    unsafe fn load(run: Run, values: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe {
            if (run.element, run.stride) == (ElementType::F16, 1) {
                values.write_bytes(0, run.len);
                let halves = from_raw_parts(run.first.as_ptr::<f16>(), run.len);
                return halves.convert_to_f32_slice(from_raw_parts_mut(values, run.len));
            }
            load!(run, values, f16, bf16, f32, f8e4m3, f8e5m2, f8e4m3fnuz, f8e5m2fnuz)
        }
    }

    unsafe fn store(run: Run, values: &[Self]) {
        // SAFETY: the caller's promise.
        unsafe {
            if (run.element, run.stride) == (ElementType::F16, 1) {
                let halves = from_raw_parts_mut(run.first.as_ptr::<f16>(), run.len);
                return halves.convert_from_f32_slice(values);
            }
            store!(run, values, std::convert::identity)
        }
    }
}

impl Scalar for f64 {
    unsafe fn load(run: Run, values: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe { load!(run, values, f64) }
    }

    unsafe fn store(run: Run, values: &[Self]) {
        // SAFETY: the caller's promise.
        unsafe { store!(run, values, round_to_odd) }
    }
}

impl Scalar for i64 {
    unsafe fn load(run: Run, values: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe { load!(run, values, i8, u8, i32, u32, i64) }
    }

    unsafe fn store(run: Run, values: &[Self]) {
        #[inline(always)]
        fn single(value: i64) -> f32 {
            round_to_odd(value as f64)
        }
        // SAFETY: the caller's promise.
        unsafe { store!(run, values, single) }
    }
}
