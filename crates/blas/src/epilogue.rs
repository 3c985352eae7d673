//! What `gemm_ex` does to a sum before it stores it.

use wavelane_hal::{Element, ElementType, Vector, bf16, c32, c64, f16};

use crate::engine::accesses;
use crate::gemm::GemmCall;
use crate::{Activation, Blas, Error, Result, Vectors};

/// An input type whose products can be stored as `U`.
pub trait SummedInto<U: Element>: Element {}

impl SummedInto<f16> for f16 {}
impl SummedInto<f32> for f16 {}
impl SummedInto<bf16> for bf16 {}
impl SummedInto<f32> for bf16 {}
impl SummedInto<f32> for f32 {}
impl SummedInto<f64> for f64 {}
impl SummedInto<c32> for c32 {}
impl SummedInto<c64> for c64 {}
impl SummedInto<i32> for i8 {}

#[derive(Debug, Clone, Copy)]
enum Bias<'a, U> {
    PerRow(Vector<'a, U>),
    PerColumn(Vector<'a, U>),
}

/// `c = activation(alpha · a · b + beta · c + bias)`, in the product's own kernel.
#[derive(Debug, Clone, Copy)]
pub struct Epilogue<'a, U> {
    bias: Option<Bias<'a, U>>,
    activation: Activation,
}

impl<U> Default for Epilogue<'_, U> {
    fn default() -> Self {
        Self { bias: None, activation: Activation::Identity }
    }
}

impl<'a, U: Element> Epilogue<'a, U> {
    /// No bias and no activation.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `bias[i]` to all of row `i`, in every member of a batch.
    pub fn bias_per_row(self, bias: impl Into<Vector<'a, U>>) -> Self {
        Self { bias: Some(Bias::PerRow(bias.into())), ..self }
    }

    /// Adds `bias[j]` to all of column `j`, in every member of a batch.
    pub fn bias_per_column(self, bias: impl Into<Vector<'a, U>>) -> Self {
        Self { bias: Some(Bias::PerColumn(bias.into())), ..self }
    }

    /// Applies this function last. Integers have only [`Activation::Relu`], and complex numbers none.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    pub(crate) fn added_to(self, blas: &Blas, product: GemmCall<'a>) -> Result<GemmCall<'a>> {
        let (activation, c) = (self.activation, product.c);
        let applies = match activation {
            Activation::Identity => true,
            Activation::Relu => !U::TYPE.is_complex(),
            _ => ElementType::FLOATS.contains(&U::TYPE),
        };
        if !applies {
            return Err(Error::Invalid {
                field: "activation",
                reason: format!("{activation:?} is not defined for {}", U::TYPE),
            });
        }
        let Some(which @ (Bias::PerRow(vector) | Bias::PerColumn(vector))) = self.bias else {
            return Ok(GemmCall { activation, ..product });
        };
        let vector = Vectors::from(vector).array;
        let stride = vector.form.strides[0];
        let (side, count, strides) = match which {
            Bias::PerRow(_) => ("row", c.rows(), [stride, 0]),
            Bias::PerColumn(_) => ("column", c.columns(), [0, stride]),
        };
        blas.stream().check_operands(&accesses(&[&vector], &[]))?;
        if vector.rows() != count {
            return Err(Error::Shape {
                routine: "gemm",
                first: "the length of the bias".to_owned(),
                first_size: vector.rows(),
                second: format!("the {side} count of c"),
                second_size: count,
            });
        }
        Ok(GemmCall {
            bias: vector.spacing().map(|(first, _)| (first, strides)),
            activation,
            ..product
        })
    }
}
