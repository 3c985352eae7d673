//! The numbers that operations compute with.

use std::fmt::{self, Debug};
use std::ops::{Add, AddAssign, Div, Mul, Neg, Sub};

use bytemuck::Pod;
use half::{bf16, f16};

/// An element type as a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ElementType {
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    Bf16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
}

impl ElementType {
    /// Every floating-point type.
    pub const FLOATS: &[Self] = &[Self::F16, Self::Bf16, Self::F32, Self::F64];

    /// The name that Rust and the kernel prelude both use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        }
    }

    /// Bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    /// The type that sums of this type are kept in.
    pub const fn compute(self) -> Self {
        match self {
            Self::F16 | Self::Bf16 | Self::F32 => Self::F32,
            Self::F64 => Self::F64,
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A type that kernels know by name.
pub trait Element: sealed::Sealed + Pod + Send + Sync + Debug + PartialEq {
    /// This type as a value.
    const TYPE: ElementType;
}

/// `f16`, `bf16`, `f32` or `f64`.
pub trait Float: Element {
    /// The type of scalars and sums: `f32` for the 16-bit types, else the type itself.
    type Compute: Real;
    /// The gap between one and the next larger value.
    const EPSILON: f64;
    /// The smallest positive normal value.
    const MIN_NORMAL: f64;

    /// Converts exactly to the compute type.
    fn widen(self) -> Self::Compute;
    /// Rounds to nearest from the compute type.
    fn narrow(value: Self::Compute) -> Self;
    /// Converts exactly to `f64`.
    fn to_f64(self) -> f64;
    /// Rounds to nearest from `f64`.
    fn from_f64(value: f64) -> Self;
}

/// `f32` or `f64`: a type that arithmetic is done in.
pub trait Real:
    Float<Compute = Self>
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + AddAssign
{
    /// Zero.
    const ZERO: Self;
    /// One.
    const ONE: Self;
}

macro_rules! float {
    ($type:ty, $tag:ident, $compute:ty, $narrow:expr, $from_f64:expr) => {
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const TYPE: ElementType = ElementType::$tag;
        }

        impl Float for $type {
            type Compute = $compute;
            const EPSILON: f64 = float!(@exact $tag, <$type>::EPSILON);
            const MIN_NORMAL: f64 = float!(@exact $tag, <$type>::MIN_POSITIVE);

            #[inline]
            fn widen(self) -> $compute {
                self.into()
            }

            #[inline]
            fn narrow(value: $compute) -> Self {
                $narrow(value)
            }

            #[inline]
            fn to_f64(self) -> f64 {
                self.into()
            }

            #[inline]
            fn from_f64(value: f64) -> Self {
                $from_f64(value)
            }
        }
    };
    (@exact F32, $value:expr) => {
        $value as f64
    };
    (@exact F64, $value:expr) => {
        $value
    };
    (@exact $half:ident, $value:expr) => {
        $value.to_f64_const()
    };
}

float!(f16, F16, f32, f16::from_f32, f16::from_f64);
float!(bf16, Bf16, f32, bf16::from_f32, bf16::from_f64);
float!(f32, F32, f32, f32::from, |value| value as f32);
float!(f64, F64, f64, f64::from, f64::from);

impl Real for f32 {
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;
}

impl Real for f64 {
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;
}
