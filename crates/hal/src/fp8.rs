//! Floats of eight bits. fp8.h is the GPU's twin.

use std::fmt;

use bytemuck::{Pod, Zeroable};

/// What tells the four types apart.
#[derive(Clone, Copy)]
struct Encoding {
    fraction_bits: u32,
    bias: u32,
    /// The bits of the largest finite number.
    largest: u32,
    /// Whether the bits of a negative zero are the only NaN.
    has_unsigned_zero: bool,
}

impl Encoding {
    const SIGN: u32 = 0x80;

    #[inline(always)]
    fn decode(self, bits: u8) -> f32 {
        let (sign, size) = (u32::from(bits) & Self::SIGN, u32::from(bits) & !Self::SIGN);
        let normal =
            f32::from_bits((size << (23 - self.fraction_bits)) + ((127 - self.bias) << 23));
        let value = match size {
            0 if self.has_unsigned_zero && sign != 0 => f32::NAN,
            0x7c if self.largest == 0x7b => f32::INFINITY,
            _ if size > self.largest => f32::NAN,
            _ if size >> self.fraction_bits == 0 => size as f32 * self.least(),
            _ => normal,
        };
        f32::from_bits(value.to_bits() | sign << 24)
    }

    #[inline(always)]
    fn encode(self, value: f32) -> u8 {
        let (sign, size) = (value.to_bits() >> 24 & Self::SIGN, value.abs().to_bits());
        let (dropped, rebase) = (23 - self.fraction_bits, (127 - self.bias) << 23);
        let rounded = match size.checked_sub(rebase).filter(|rebased| rebased >> 23 > 0) {
            Some(bits) => (bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped,
            None => (value.abs() / self.least()).round_ties_even() as u32,
        };
        (match (value.is_nan(), self.has_unsigned_zero) {
            (true, true) => Self::SIGN,
            (true, false) => sign | 0x7f,
            (false, true) if rounded == 0 => 0,
            _ => sign | rounded.min(self.largest),
        }) as u8
    }

    /// The smallest positive number.
    #[inline(always)]
    fn least(self) -> f32 {
        f32::from_bits((128 - self.bias - self.fraction_bits) << 23)
    }
}

macro_rules! floats {
    ($($(#[$doc:meta])* $name:ident: $fraction_bits:literal, $bias:literal, $largest:literal, $has_unsigned_zero:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, Pod, Zeroable)]
        #[repr(transparent)]
        #[allow(non_camel_case_types, reason = "it is named like the other numbers")]
        pub struct $name(u8);

        impl $name {
            const ENCODING: Encoding = Encoding {
                fraction_bits: $fraction_bits,
                bias: $bias,
                largest: $largest,
                has_unsigned_zero: $has_unsigned_zero,
            };
            /// Its epsilon, and its smallest normal number.
            pub(crate) const LIMITS: (f64, f64) =
                (1.0 / (1 << $fraction_bits) as f64, 2.0 / (1 << $bias) as f64);
            /// The largest finite value.
            pub const MAX: Self = Self($largest);

            /// The number with these bits.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// Its bits.
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// Rounds to nearest. What is too large, an infinity too, becomes ±[`MAX`](Self::MAX).
            #[inline(always)]
            pub fn from_f32(value: f32) -> Self {
                Self(Self::ENCODING.encode(value))
            }
        }

        impl From<$name> for f32 {
            #[inline(always)]
            fn from(value: $name) -> Self {
                $name::ENCODING.decode(value.0)
            }
        }

        impl From<$name> for f64 {
            #[inline]
            fn from(value: $name) -> Self {
                f32::from(value).into()
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                f32::from(*self) == f32::from(*other)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f32::from(*self).fmt(f)
            }
        }
    )*};
}

floats! {
    /// OCP's E4M3, which reaches 448 and has no infinity.
    f8e4m3: 3, 7, 0x7e, false;
    /// OCP's E5M2, which reaches 57,344.
    f8e5m2: 2, 15, 0x7b, false;
    /// gfx942's E4M3, which reaches 240 and has no infinity or negative zero.
    f8e4m3fnuz: 3, 8, 0x7f, true;
    /// gfx942's E5M2, which reaches 57,344 and has no infinity or negative zero.
    f8e5m2fnuz: 2, 16, 0x7f, true;
}

/// An `f32` that rounds to any narrower float as `value` itself would: if inexact, it is the odd
/// one of the two neighbours.
#[inline(always)]
pub fn round_to_odd(value: f64) -> f32 {
    let near = value as f32;
    if f64::from(near) == value || value.is_nan() {
        return near;
    }
    f32::from_bits((near.to_bits() - u32::from(f64::from(near).abs() > value.abs())) | 1)
}
