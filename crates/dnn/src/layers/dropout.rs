//! Dropout from a seed.

use wavelane_hal::Float;
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::rows::{RowFunction, Rows, Scalar, Strip};
use wavelane_primitives::{Elementary, in_compute_type};

use crate::error::{naming, require};
use crate::operations::{FLOATS, Operand};
use crate::{Dnn, Result, TensorView, TensorViewMut};

static SOURCE: Source = embed!("dropout.hip");
pub(super) static DROPOUT: RowFunction =
    RowFunction::pointwise::<2, Params>(&SOURCE, "wl::Dropout", FLOATS);

/// Zeroes elements at random, and scales the rest so that the mean is kept.
///
/// Which ones depends only on the seed and on their indices in row-major order, on every device.
/// The gradient is therefore the same call on `dy`, and no mask is stored.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Dropout {
    /// The chance that an element is dropped, from zero to one.
    pub probability: f64,
    /// Give each call of a training run its own.
    pub seed: u64,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    start: u64,
    threshold: u64,
    factor: f64,
}

/// An output of SplitMix64.
#[inline(always)]
fn random(start: u64, index: u64) -> u64 {
    let bits = start.wrapping_add((index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

fn on_cpu<S: Scalar + Elementary>(
    Params { start, threshold, factor }: Params,
    &strip: &Strip<'_, 2>,
) {
    let factor = S::of(factor);
    strip.map(
        [1],
        0,
        #[inline(always)]
        move |i, [x]: [S; 1]| {
            if random(start, strip.number(i) as u64) >> 11 < threshold {
                S::ZERO
            } else {
                factor * x
            }
        },
    );
}

impl Dnn {
    /// `y = dropout(x)`.
    pub fn dropout<'a, T: Float>(
        &self,
        dropout: Dropout,
        x: impl Into<TensorView<'a, T>>,
        y: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        naming("dropout", || self.drop_out(dropout, x.into().tensor, y.into().tensor))
    }

    /// `x = dropout(x)`.
    pub fn dropout_in_place<'a, T: Float>(
        &self,
        dropout: Dropout,
        x: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        let x = x.into().tensor;
        naming("dropout_in_place", || self.drop_out(dropout, x, x))
    }

    fn drop_out<'a>(
        &self,
        Dropout { probability, seed }: Dropout,
        x: Operand<'a>,
        y: Operand<'a>,
    ) -> Result<()> {
        require((0.0..=1.0).contains(&probability), "probability", || {
            format!("it is {probability}, and not from 0 to 1")
        })?;
        let threshold = (probability * (1u64 << 53) as f64) as u64;
        let params =
            Params { start: random(seed, 0), threshold, factor: 1.0 / (1.0 - probability) };
        let rows = Rows::new([y.shaped("y", x.shape())?, x]).numbered(|_| true);
        let on_cpu = |strip: &Strip<'_, 2>| in_compute_type!(x.element, on_cpu(params, strip));
        // SAFETY: the views have one shape and one float type, and the first is mutable.
        Ok(unsafe { self.context.each_strip((&DROPOUT, x.element), params, rows, &on_cpu) }?)
    }
}
