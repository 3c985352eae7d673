//! Factors that may lie on the host or on the device.

use wavelane_hal::{Access, DevicePtr, Element, ElementType, bf16, c32, c64, f16};
use wavelane_kcache::{apply, mirrored};

#[derive(Debug, Clone, Copy)]
enum Source<'a> {
    Known(c64),
    Memory(Access<'a>),
}

/// A scalar's type, given the routine's compute type. Mirrors `Width` in operands.h.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(u32)]
enum Width {
    Whole,
    RealPart,
    Half,
    Brain,
}

impl Width {
    fn of(element: ElementType) -> Self {
        match element {
            ElementType::F16 => Self::Half,
            ElementType::Bf16 => Self::Brain,
            _ if element.is_complex() => Self::Whole,
            _ => Self::RealPart,
        }
    }
}

/// A number such as alpha, on the host or on the device, without its type.
#[derive(Debug, Clone, Copy)]
pub struct Factor<'a> {
    source: Source<'a>,
    width: Width,
    is_conjugated: bool,
}

/// Mirrors `Scalar` in operands.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ScalarParams {
    bits: [u64; 2],
    address: DevicePtr,
    width: Width,
    is_conjugated: u32,
}

impl<'a> Factor<'a> {
    /// Zero.
    pub const ZERO: Self = Self::known(c64::ZERO);
    /// One.
    pub const ONE: Self = Self::known(c64::ONE);

    /// A number that the host has.
    #[inline]
    pub const fn known(value: c64) -> Self {
        Self { source: Source::Known(value), width: Width::Whole, is_conjugated: false }
    }

    /// A real one.
    #[inline]
    pub fn real(value: f64) -> Self {
        Self { width: Width::RealPart, ..Self::known(value.into()) }
    }

    /// A number in memory, of this type.
    #[inline]
    pub fn at(access: Access<'a>, stored: ElementType) -> Self {
        Self { source: Source::Memory(access), width: Width::of(stored), is_conjugated: false }
    }

    /// A number that the caller gave in this type.
    #[inline]
    pub fn typed<T: Element>(value: T) -> Self {
        Self { width: Width::of(T::TYPE), ..Self::known(value.to_c64()) }
    }

    /// Its conjugate.
    #[inline]
    pub fn conjugated(self) -> Self {
        match self.source {
            Source::Known(value) => Self { source: Source::Known(value.conj()), ..self },
            Source::Memory(_) => Self { is_conjugated: !self.is_conjugated, ..self },
        }
    }

    /// The value, if the host has it.
    #[inline]
    pub fn value(&self) -> Option<c64> {
        match self.source {
            Source::Known(value) => Some(value),
            Source::Memory(_) => None,
        }
    }

    /// Whether the host knows it to be this number.
    #[inline]
    pub fn is(&self, number: f64) -> bool {
        self.value() == Some(number.into())
    }

    /// Whether its type is real.
    #[inline]
    pub fn is_real(&self) -> bool {
        self.width != Width::Whole
    }

    /// Its memory, unless the host has it.
    #[inline]
    pub fn access(&self) -> Option<Access<'a>> {
        match self.source {
            Source::Known(_) => None,
            Source::Memory(access) => Some(access),
        }
    }

    /// Its value.
    ///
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
                _ if self.width == Width::Brain => address.as_ptr::<bf16>().read().to_c64(),
                ElementType::F32 => address.as_ptr::<f32>().read().to_c64(),
                ElementType::F64 => address.as_ptr::<f64>().read().to_c64(),
                ElementType::C32 => address.as_ptr::<c32>().read().to_c64(),
                ElementType::C64 => address.as_ptr::<c64>().read(),
                _ => address.as_ptr::<i32>().read().to_c64(),
            }
        };
        if self.is_conjugated { value.conj() } else { value }
    }

    /// The kernel parameter, for operands of this type.
    #[inline]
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
