//! Factors that may lie on the host or on the device.

use std::marker::PhantomData;

use wavelane_hal::{Access, Buffer, DevicePtr, Element, ElementType, Slice, c32, c64, f16};
use wavelane_kcache::{apply, mirrored};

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
        Self {
            factor: Factor { width: Width::of(T::TYPE), ..Factor::known(value.to_c64()) },
            len: 1,
            element: PhantomData,
        }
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

#[derive(Debug, Clone, Copy)]
enum Source<'a> {
    Known(c64),
    Memory(Access<'a>),
}

/// A scalar's type, given the routine's compute type. Mirrors `Width` in array.h.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(u32)]
enum Width {
    Whole,
    RealPart,
    Half,
}

impl Width {
    fn of(element: ElementType) -> Self {
        match element {
            ElementType::F16 => Self::Half,
            _ if element.is_complex() => Self::Whole,
            _ => Self::RealPart,
        }
    }
}

/// A [`Scalar`] without its type.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Factor<'a> {
    source: Source<'a>,
    width: Width,
    is_conjugated: bool,
}

/// Mirrors `Scalar` in array.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct ScalarParams {
    bits: [u64; 2],
    address: DevicePtr,
    width: Width,
    is_conjugated: u32,
}

impl<'a> Factor<'a> {
    pub const ZERO: Self = Self::known(c64::ZERO);
    pub const ONE: Self = Self::known(c64::ONE);

    pub const fn known(value: c64) -> Self {
        Self { source: Source::Known(value), width: Width::Whole, is_conjugated: false }
    }

    pub fn real(value: f64) -> Self {
        Self { width: Width::RealPart, ..Self::known(value.into()) }
    }

    pub fn at(access: Access<'a>, stored: ElementType) -> Self {
        Self { source: Source::Memory(access), width: Width::of(stored), is_conjugated: false }
    }

    pub fn of<T: Element>(scalar: impl Into<Scalar<'a, T>>) -> Result<Self> {
        let Scalar { factor, len, .. } = scalar.into();
        if len == 1 {
            Ok(factor)
        } else {
            Err(Error::Invalid {
                field: "scalar",
                reason: format!("a factor such as alpha is one number, and this buffer has {len}"),
            })
        }
    }

    pub fn conjugated(self) -> Self {
        match self.source {
            Source::Known(value) => Self { source: Source::Known(value.conj()), ..self },
            Source::Memory(_) => Self { is_conjugated: !self.is_conjugated, ..self },
        }
    }

    /// The value, if the host has it.
    pub fn value(&self) -> Option<c64> {
        match self.source {
            Source::Known(value) => Some(value),
            Source::Memory(_) => None,
        }
    }

    /// Whether the host knows it to be this number.
    pub fn is(&self, number: f64) -> bool {
        self.value() == Some(number.into())
    }

    pub fn is_real(&self) -> bool {
        self.width != Width::Whole
    }

    pub fn access(&self) -> Option<Access<'a>> {
        match self.source {
            Source::Known(_) => None,
            Source::Memory(access) => Some(access),
        }
    }

    /// # Safety
    /// If it is in memory, that is the host's, and `compute` is the routine's compute type.
    pub unsafe fn read(&self, compute: ElementType) -> c64 {
        let address = match self.source {
            Source::Known(value) => return value,
            Source::Memory(access) => access.address(),
        };
        // SAFETY: the caller's promise.
        let value = unsafe {
            match if self.is_real() { compute.real() } else { compute } {
                _ if self.width == Width::Half => address.as_ptr::<f16>().read().to_c64(),
                ElementType::F32 => address.as_ptr::<f32>().read().to_c64(),
                ElementType::F64 => address.as_ptr::<f64>().read().to_c64(),
                ElementType::C32 => address.as_ptr::<c32>().read().to_c64(),
                ElementType::C64 => address.as_ptr::<c64>().read(),
                _ => address.as_ptr::<i32>().read().to_c64(),
            }
        };
        if self.is_conjugated { value.conj() } else { value }
    }

    pub fn params(&self, element: ElementType) -> ScalarParams {
        let value = self.value().unwrap_or_default();
        let bits = match element.compute() {
            ElementType::F64 | ElementType::C64 => bytemuck::cast(value),
            ElementType::I32 => [i32::from_c64(value).cast_unsigned().into(), 0],
            _ => [bytemuck::cast(c32::from_c64(value)), 0],
        };
        let address = self.access().map_or(DevicePtr::NULL, |access| access.address());
        ScalarParams { bits, address, width: self.width, is_conjugated: self.is_conjugated.into() }
    }
}
