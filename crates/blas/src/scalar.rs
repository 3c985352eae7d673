//! Factors that may lie on the host or on the device.

use std::marker::PhantomData;

use wavelane_hal::{Buffer, Element, Slice};
use wavelane_primitives::Factor;

use crate::{Error, Result};

/// A factor such as alpha: a plain number, or a one-element buffer or slice on the device.
///
/// One on the device is read by the kernel. It never makes the host wait, and a graph sees its
/// value at each replay.
#[derive(Debug, Clone, Copy)]
pub struct Scalar<'a, T> {
    factor: Factor<'a>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> From<T> for Scalar<'_, T> {
    fn from(value: T) -> Self {
        Self { factor: Factor::typed(value), len: 1, element: PhantomData }
    }
}

impl<'a, T: Element> From<Slice<'a, T>> for Scalar<'a, T> {
    fn from(slice: Slice<'a, T>) -> Self {
        Self { factor: Factor::at(slice.access(), T::TYPE), len: slice.len(), element: PhantomData }
    }
}

impl<'a, T: Element> From<&'a Buffer<T>> for Scalar<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        buffer.as_slice().into()
    }
}

/// The scalar without its type, if it is one number.
pub(crate) fn factor<'a, T: Element>(scalar: impl Into<Scalar<'a, T>>) -> Result<Factor<'a>> {
    let Scalar { factor, len, .. } = scalar.into();
    let reason = || format!("a factor such as alpha is one number, and this buffer has {len}");
    if len == 1 { Ok(factor) } else { Err(Error::Invalid { field: "scalar", reason: reason() }) }
}
