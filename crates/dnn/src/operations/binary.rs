//! Arithmetic and comparisons of two tensors, and the choice between two.

use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::rows::{Room, RowFunction, Rows, Scalar, Strip};

use super::{NUMBERS, Number, Operand, TensorView, TensorViewMut, broadcast, in_scalar};
use crate::error::naming;
use crate::{Dnn, Result};

static SOURCE: Source = embed!("operations/", "binary.hip");
pub(super) static BINARY: RowFunction =
    RowFunction::pointwise::<3, Binary>(&SOURCE, "wl::Binary", NUMBERS);
pub(super) static COMPARE: RowFunction =
    RowFunction::pointwise::<3, Comparison>(&SOURCE, "wl::Compare", NUMBERS);
pub(super) static SELECT: RowFunction =
    RowFunction::pointwise::<4, u32>(&SOURCE, "wl::Select", NUMBERS);

/// Arithmetic on two numbers. Integers wrap round.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Binary {
    /// a + b.
    Add,
    /// a − b.
    Subtract,
    /// a · b.
    Multiply,
    /// a / b. Integers round towards zero, and give zero if b is.
    Divide,
    /// aᵇ. Integers round towards zero.
    Power,
    /// The larger, or NaN if either is.
    Max,
    /// The smaller, or NaN if either is.
    Min,
}

/// How one number may stand to another. With NaN, only `NotEqual` holds.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
#[allow(missing_docs, reason = "each is its name")]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

pub(super) trait Arithmetic: Scalar {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, other: Self) -> Self;
    fn power(self, exponent: Self) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

macro_rules! methods {
    ($($name:ident: $function:expr,)*) => {$(
        #[inline(always)]
        fn $name(self, other: Self) -> Self {
            $function(self, other)
        }
    )*};
}

macro_rules! floats {
    ($($real:ty),*) => {$(
        impl Arithmetic for $real {
            methods! {
                plus: std::ops::Add::add,
                minus: std::ops::Sub::sub,
                times: std::ops::Mul::mul,
                over: std::ops::Div::div,
                power: Self::powf,
            }
        }
    )*};
}

floats!(f32, f64);

impl Arithmetic for i64 {
    methods! {
        plus: Self::wrapping_add,
        minus: Self::wrapping_sub,
        times: Self::wrapping_mul,
    }

    #[inline(always)]
    fn over(self, other: Self) -> Self {
        if other == 0 { 0 } else { self.wrapping_div(other) }
    }

    fn power(mut self, exponent: Self) -> Self {
        let (mut bits, mut result) = (exponent.unsigned_abs(), 1);
        while bits > 0 {
            result = if bits % 2 == 1 { result.times(self) } else { result };
            if exponent < 0 && self.unsigned_abs() != 1 {
                return 0;
            }
            (self, bits) = (self.times(self), bits / 2);
        }
        result
    }
}

/// Sets the first operand from the other two, with a loop for each case.
macro_rules! for_each_case {
    ($strip:ident, $choice:expr, |$a:ident, $b:ident| $($case:pat => $value:expr,)*) => {
        match $choice {
            $($case => $strip.map([1, 2], 0, #[inline(always)] |_, [$a, $b]: [S; 2]| $value),)*
        }
    };
}

fn compute<S: Arithmetic>(operation: Binary, strip: &Strip<'_, 3>) {
    for_each_case! { strip, operation, |a, b|
        Binary::Add => a.plus(b),
        Binary::Subtract => a.minus(b),
        Binary::Multiply => a.times(b),
        Binary::Divide => a.over(b),
        Binary::Power => a.power(b),
        Binary::Max => if (a < b) | b.is_nan() { b } else { a },
        Binary::Min => if (b < a) | b.is_nan() { b } else { a },
    }
}

fn compare<S: Scalar>(comparison: Comparison, strip: &Strip<'_, 3>) {
    for_each_case! { strip, comparison, |a, b|
        Comparison::Equal => i64::from(a == b),
        Comparison::NotEqual => i64::from(a != b),
        Comparison::Less => i64::from(a < b),
        Comparison::LessOrEqual => i64::from(a <= b),
        Comparison::Greater => i64::from(a > b),
        Comparison::GreaterOrEqual => i64::from(a >= b),
    }
}

fn select<S: Scalar>(strip: &Strip<'_, 4>) {
    let mut room = Room::<i64>::new();
    let conditions = strip.read(3, &mut room);
    strip.map(
        [1, 2],
        0,
        #[inline(always)]
        move |i, [a, b]: [S; 2]| if conditions[i] != 0 { a } else { b },
    );
}

impl Dnn {
    /// `y = a ∘ b`. The inputs are broadcast to the shape of `y`, as in NumPy.
    pub fn binary<'a, T: Number>(
        &self,
        operation: Binary,
        a: impl Into<TensorView<'a, T>>,
        b: impl Into<TensorView<'a, T>>,
        y: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        naming("binary", || {
            self.combine(operation, [y.into().tensor, a.into().tensor, b.into().tensor])
        })
    }

    /// `a = a ∘ b`.
    pub fn binary_in_place<'a, T: Number>(
        &self,
        operation: Binary,
        a: impl Into<TensorViewMut<'a, T>>,
        b: impl Into<TensorView<'a, T>>,
    ) -> Result<()> {
        let a = a.into().tensor;
        naming("binary_in_place", || self.combine(operation, [a, a, b.into().tensor]))
    }

    /// Sets `y` to one where the comparison of `a` with `b` holds, and else to zero.
    pub fn compare<'a, T: Number>(
        &self,
        comparison: Comparison,
        a: impl Into<TensorView<'a, T>>,
        b: impl Into<TensorView<'a, T>>,
        y: impl Into<TensorViewMut<'a, u8>>,
    ) -> Result<()> {
        naming("compare", || {
            self.relate(comparison, [y.into().tensor, a.into().tensor, b.into().tensor])
        })
    }

    /// Sets `y` to `b` where the condition is zero, and else to `a`.
    pub fn select<'a, T: Number>(
        &self,
        condition: impl Into<TensorView<'a, u8>>,
        a: impl Into<TensorView<'a, T>>,
        b: impl Into<TensorView<'a, T>>,
        y: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        let operands = [y.into().tensor, a.into().tensor, b.into().tensor];
        naming("select", || self.choose(operands, condition.into().tensor))
    }

    fn combine(&self, operation: Binary, operands: [Operand<'_>; 3]) -> Result<()> {
        let (element, rows) = (operands[1].element, Rows::new(met(operands)?));
        let on_cpu = |strip: &Strip<'_, 3>| in_scalar!(element, compute(operation, strip));
        // SAFETY: the views have one shape and one type, and the first is mutable.
        Ok(unsafe { self.context.each_strip((&BINARY, element), operation, rows, &on_cpu) }?)
    }

    fn relate(&self, comparison: Comparison, operands: [Operand<'_>; 3]) -> Result<()> {
        let (element, rows) = (operands[1].element, Rows::new(met(operands)?));
        let on_cpu = |strip: &Strip<'_, 3>| in_scalar!(element, compare(comparison, strip));
        // SAFETY: the views have one shape, and the first is mutable bytes.
        Ok(unsafe { self.context.each_strip((&COMPARE, element), comparison, rows, &on_cpu) }?)
    }

    fn choose<'a>(&self, operands: [Operand<'a>; 3], condition: Operand<'a>) -> Result<()> {
        let [y, a, b] = met(operands)?;
        let rows = Rows::new([y, a, b, broadcast("condition", condition, y.shape())?]);
        let on_cpu = |strip: &Strip<'_, 4>| in_scalar!(y.element, select(strip));
        // SAFETY: the views have one shape, the first is mutable, and the last is bytes.
        Ok(unsafe { self.context.each_strip((&SELECT, y.element), 0u32, rows, &on_cpu) }?)
    }
}

fn met([y, a, b]: [Operand<'_>; 3]) -> Result<[Operand<'_>; 3]> {
    Ok([y, broadcast("a", a, y.shape())?, broadcast("b", b, y.shape())?])
}
