//! The numbers that operations compute with.

use std::fmt::{self, Debug};
use std::ops::{Add, AddAssign, Div, Mul, Neg, Sub};

use bytemuck::Pod;
use half::{bf16, f16};
use num_complex::Complex;

use crate::fp8::{f8e4m3, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, round_to_odd};

/// A complex number of two `f32`.
#[allow(non_camel_case_types, reason = "it is named like the other numbers")]
pub type c32 = Complex<f32>;
/// A complex number of two `f64`.
#[allow(non_camel_case_types, reason = "it is named like the other numbers")]
pub type c64 = Complex<f64>;

/// An element type as a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the type of that name")]
pub enum ElementType {
    F16,
    Bf16,
    F32,
    F64,
    C32,
    C64,
    I8,
    I32,
    U8,
    U32,
    I64,
    F8E4M3,
    F8E5M2,
    F8E4M3Fnuz,
    F8E5M2Fnuz,
}

impl ElementType {
    /// The types that are [`Float`].
    pub const FLOATS: &[Self] = &[Self::F16, Self::Bf16, Self::F32, Self::F64];
    /// The types that are [`Field`].
    pub const FIELDS: &[Self] = &[Self::F32, Self::F64, Self::C32, Self::C64];
    /// The floats of eight bits.
    pub const FP8: &[Self] = &[Self::F8E4M3, Self::F8E5M2, Self::F8E4M3Fnuz, Self::F8E5M2Fnuz];
    /// The integers.
    pub const INTEGERS: &[Self] = &[Self::I8, Self::U8, Self::I32, Self::U32, Self::I64];

    /// The name that Rust and the kernel prelude both use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::C32 => "c32",
            Self::C64 => "c64",
            Self::I8 => "i8",
            Self::I32 => "i32",
            Self::U8 => "u8",
            Self::U32 => "u32",
            Self::I64 => "i64",
            Self::F8E4M3 => "f8e4m3",
            Self::F8E5M2 => "f8e5m2",
            Self::F8E4M3Fnuz => "f8e4m3fnuz",
            Self::F8E5M2Fnuz => "f8e5m2fnuz",
        }
    }

    /// Bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::F8E4M3 | Self::F8E5M2 | Self::F8E4M3Fnuz | Self::F8E5M2Fnuz => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::C32 | Self::I64 => 8,
            Self::C64 => 16,
        }
    }

    /// The type that sums of this type are kept in.
    pub const fn compute(self) -> Self {
        match self {
            Self::F16 | Self::Bf16 => Self::F32,
            Self::F8E4M3 | Self::F8E5M2 | Self::F8E4M3Fnuz | Self::F8E5M2Fnuz => Self::F32,
            Self::I8 => Self::I32,
            other => other,
        }
    }

    /// The type of the real part.
    pub const fn real(self) -> Self {
        match self {
            Self::C32 => Self::F32,
            Self::C64 => Self::F64,
            other => other,
        }
    }

    /// Whether it is one of the [floats of eight bits](Self::FP8).
    pub const fn is_fp8(self) -> bool {
        matches!(self, Self::F8E4M3 | Self::F8E5M2 | Self::F8E4M3Fnuz | Self::F8E5M2Fnuz)
    }

    /// Whether there is an imaginary part.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C32 | Self::C64)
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

/// A number that kernels know by name.
pub trait Element: sealed::Sealed + Pod + Send + Sync + Debug + PartialEq {
    /// The type of scalars and sums: `f32` for the narrower floats, `i32` for `i8`, else the same.
    type Compute: Element<Compute = Self::Compute>;
    /// This type as a value.
    const TYPE: ElementType;
    /// The gap between one and the next larger value; zero for integers.
    const EPSILON: f64;
    /// The smallest positive normal value.
    const MIN_NORMAL: f64;

    /// Converts exactly to the compute type.
    fn widen(self) -> Self::Compute;
    /// Rounds to nearest from the compute type.
    fn narrow(value: Self::Compute) -> Self;
    /// Converts to the widest type, which is exact but for an `i64` past 2⁵³.
    fn to_c64(self) -> c64;
    /// Rounds to nearest, or truncates and wraps for an integer. A real type drops the
    /// imaginary part.
    fn from_c64(value: c64) -> Self;

    /// As [`from_c64`](Self::from_c64).
    #[inline]
    fn from_f64(value: f64) -> Self {
        Self::from_c64(value.into())
    }
}

/// `f16`, `bf16`, `f32` or `f64`.
pub trait Float: Element<Compute = <Self as Float>::Wide> {
    /// The compute type, which is real.
    type Wide: Real;

    /// Converts exactly to `f64`.
    #[inline]
    fn to_f64(self) -> f64 {
        self.to_c64().re
    }
}

/// `f32`, `f64`, [`c32`] or [`c64`]: a type that arithmetic is done in.
pub trait Field:
    Element<Compute = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Neg<Output = Self>
    + AddAssign
{
    /// The type of the real part.
    type Real: Real;
    /// Zero.
    const ZERO: Self;
    /// One.
    const ONE: Self;

    /// The real and imaginary parts.
    fn parts(self) -> [Self::Real; 2];
    /// The complex conjugate.
    fn conjugate(self) -> Self;
    /// The quotient, without overflow on the way.
    fn divide(self, divisor: Self) -> Self;
}

/// `f32` or `f64`.
pub trait Real: Float<Wide = Self> + Field<Real = Self> + PartialOrd + Div<Output = Self> {}

macro_rules! elements {
    ($($type:ty: $tag:ident in $compute:ty, $limits:expr, $narrow:expr, $to_c64:expr, $from_c64:expr;)*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            type Compute = $compute;
            const TYPE: ElementType = ElementType::$tag;
            const EPSILON: f64 = $limits.0;
            const MIN_NORMAL: f64 = $limits.1;

            #[inline]
            fn widen(self) -> $compute {
                self.into()
            }

            #[inline]
            fn narrow(value: $compute) -> Self {
                $narrow(value)
            }

            #[inline]
            fn to_c64(self) -> c64 {
                $to_c64(self)
            }

            #[inline]
            fn from_c64(value: c64) -> Self {
                $from_c64(value)
            }
        }
    )*};
}

const HALF: (f64, f64) = (f16::EPSILON.to_f64_const(), f16::MIN_POSITIVE.to_f64_const());
const BRAIN: (f64, f64) = (bf16::EPSILON.to_f64_const(), bf16::MIN_POSITIVE.to_f64_const());
const SINGLE: (f64, f64) = (f32::EPSILON as f64, f32::MIN_POSITIVE as f64);
const DOUBLE: (f64, f64) = (f64::EPSILON, f64::MIN_POSITIVE);
const INTEGER: (f64, f64) = (0.0, 1.0);

#[inline]
fn real(value: impl Into<f64>) -> c64 {
    c64::new(value.into(), 0.0)
}

elements! {
    f16: F16 in f32, HALF, f16::from_f32, real, |z: c64| f16::from_f64(z.re);
    bf16: Bf16 in f32, BRAIN, bf16::from_f32, real, |z: c64| bf16::from_f64(z.re);
    f32: F32 in f32, SINGLE, f32::from, real, |z: c64| z.re as f32;
    f64: F64 in f64, DOUBLE, f64::from, real, |z: c64| z.re;
    c32: C32 in c32, SINGLE, c32::from, |z: c32| c64::new(z.re.into(), z.im.into()),
        |z: c64| c32::new(z.re as f32, z.im as f32);
    c64: C64 in c64, DOUBLE, c64::from, c64::from, c64::from;
    i8: I8 in i32, INTEGER, |sum| sum as i8, real, |z: c64| z.re as i128 as i8;
    i32: I32 in i32, INTEGER, i32::from, real, |z: c64| z.re as i128 as i32;
    u8: U8 in u8, INTEGER, u8::from, real, |z: c64| z.re as i128 as u8;
    u32: U32 in u32, INTEGER, u32::from, real, |z: c64| z.re as i128 as u32;
    i64: I64 in i64, INTEGER, i64::from, |n| real(n as f64), |z: c64| z.re as i128 as i64;
    f8e4m3: F8E4M3 in f32, f8e4m3::LIMITS, f8e4m3::from_f32, real,
        |z: c64| f8e4m3::from_f32(round_to_odd(z.re));
    f8e5m2: F8E5M2 in f32, f8e5m2::LIMITS, f8e5m2::from_f32, real,
        |z: c64| f8e5m2::from_f32(round_to_odd(z.re));
    f8e4m3fnuz: F8E4M3Fnuz in f32, f8e4m3fnuz::LIMITS, f8e4m3fnuz::from_f32, real,
        |z: c64| f8e4m3fnuz::from_f32(round_to_odd(z.re));
    f8e5m2fnuz: F8E5M2Fnuz in f32, f8e5m2fnuz::LIMITS, f8e5m2fnuz::from_f32, real,
        |z: c64| f8e5m2fnuz::from_f32(round_to_odd(z.re));
}

impl Float for f16 {
    type Wide = f32;
}

impl Float for bf16 {
    type Wide = f32;
}

macro_rules! fields {
    ($($real:ty),*) => {$(
        impl Float for $real {
            type Wide = Self;
        }

        impl Real for $real {}

        impl Field for $real {
            type Real = Self;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            #[inline]
            fn parts(self) -> [Self; 2] {
                [self, 0.0]
            }

            #[inline]
            fn conjugate(self) -> Self {
                self
            }

            #[inline]
            fn divide(self, divisor: Self) -> Self {
                self / divisor
            }
        }

        impl Field for Complex<$real> {
            type Real = $real;
            const ZERO: Self = Self::new(0.0, 0.0);
            const ONE: Self = Self::new(1.0, 0.0);

            #[inline]
            fn parts(self) -> [$real; 2] {
                [self.re, self.im]
            }

            #[inline]
            fn conjugate(self) -> Self {
                self.conj()
            }

            #[inline]
            fn divide(self, divisor: Self) -> Self {
                // Smith's method, which squares nothing and takes an infinite divisor.
                let (Self { re: a, im: b }, Self { re: c, im: d }) = (self, divisor);
                if c.abs() >= d.abs() {
                    Self::new(a + b * (d / c), b - a * (d / c)).unscale(c + d * (d / c))
                } else {
                    Self::new(a * (c / d) + b, b * (c / d) - a).unscale(c * (c / d) + d)
                }
            }
        }
    )*};
}

fields!(f32, f64);
