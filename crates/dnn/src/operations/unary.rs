//! The elementary functions.

use wavelane_hal::Float;
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::rows::{RowFunction, Rows, Scalar, Strip};
use wavelane_primitives::{Elementary, in_compute_type};

use super::{FLOATS, Operand, TensorView, TensorViewMut, broadcast};
use crate::error::naming;
use crate::{Dnn, Result};

static SOURCE: Source = embed!("operations/", "unary.hip");
pub(super) static UNARY: RowFunction =
    RowFunction::pointwise::<2, Unary>(&SOURCE, "wl::Unary", FLOATS);

/// A function of one float. The activations are [`Activation`](crate::Activation)s.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Unary {
    /// −x.
    Negate,
    /// |x|.
    Abs,
    /// −1, 0 or 1.
    Sign,
    /// 1 / x.
    Reciprocal,
    /// √x.
    Sqrt,
    /// 1 / √x.
    ReciprocalSqrt,
    /// eˣ.
    Exp,
    /// The natural logarithm.
    Log,
    /// The sine, of radians.
    Sin,
    /// The cosine, of radians.
    Cos,
    /// The hyperbolic tangent.
    Tanh,
    /// The error function.
    Erf,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Rounds to the nearest whole number, and a tie to the even one.
    Round,
}

fn compute<S: Scalar + Elementary>(function: Unary, strip: &Strip<'_, 2>) {
    macro_rules! for_each_case {
        (|$x:ident| $($case:ident => $value:expr,)*) => {
            match function {
                $(Unary::$case => strip.map([1], 0, #[inline(always)] |_, [$x]: [S; 1]| $value),)*
            }
        };
    }
    for_each_case! { |x|
        Negate => -x,
        Abs => x.abs(),
        Sign => if x < S::ZERO { -S::ONE } else if x > S::ZERO { S::ONE } else { x },
        Reciprocal => S::ONE / x,
        Sqrt => x.sqrt(),
        ReciprocalSqrt => S::ONE / x.sqrt(),
        Exp => x.exp(),
        Log => x.ln(),
        Sin => S::of(x.to_f64().sin()),
        Cos => S::of(x.to_f64().cos()),
        Tanh => tanh(x),
        Erf => S::of(libm::erf(x.to_f64())),
        Floor => S::of(x.to_f64().floor()),
        Ceil => S::of(x.to_f64().ceil()),
        Round => S::of(x.to_f64().round_ties_even()),
    }
}

#[inline(always)]
fn tanh<S: Elementary>(x: S) -> S {
    let fall = (S::of(-2.0) * x.abs()).exp_m1();
    (if x < S::ZERO { fall } else { fall.abs() }) / (fall + S::of(2.0))
}

impl Dnn {
    /// `y = function(x)`.
    pub fn unary<'a, T: Float>(
        &self,
        function: Unary,
        x: impl Into<TensorView<'a, T>>,
        y: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        naming("unary", || self.apply(function, x.into().tensor, y.into().tensor))
    }

    /// `x = function(x)`.
    pub fn unary_in_place<'a, T: Float>(
        &self,
        function: Unary,
        x: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        let x = x.into().tensor;
        self.apply(function, x, x)
    }

    fn apply<'a>(&self, function: Unary, x: Operand<'a>, y: Operand<'a>) -> Result<()> {
        let rows = Rows::new([y, broadcast("x", x, y.shape())?]);
        let on_cpu = |strip: &Strip<'_, 2>| in_compute_type!(y.element, compute(function, strip));
        // SAFETY: the views have one shape and one float type, and the first is mutable.
        Ok(unsafe { self.context.each_strip((&UNARY, y.element), function, rows, &on_cpu) }?)
    }
}
