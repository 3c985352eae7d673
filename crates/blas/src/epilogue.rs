//! What `gemm_ex` does to a sum before it stores it.

use wavelane_hal::{
    Access, Element, ElementType, Float, Vector, bf16, c32, c64, f8e4m3, f8e4m3fnuz, f8e5m2,
    f8e5m2fnuz, f16,
};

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
impl<U: Float<Wide = f32>> SummedInto<U> for f8e4m3 {}
impl<U: Float<Wide = f32>> SummedInto<U> for f8e5m2 {}
impl<U: Float<Wide = f32>> SummedInto<U> for f8e4m3fnuz {}
impl<U: Float<Wide = f32>> SummedInto<U> for f8e5m2fnuz {}

#[derive(Debug, Clone, Copy)]
enum Bias<'a, U> {
    PerRow(Vector<'a, U>),
    PerColumn(Vector<'a, U>),
}

/// `c = activation(alpha · a · b + beta · c + bias)`, in the product's own kernel.
#[derive(Debug, Clone, Copy)]
pub struct Epilogue<'a, U> {
    bias: Option<Bias<'a, U>>,
    scales: [Option<Vector<'a, f32>>; 2],
    activation: Activation,
}

impl<U> Default for Epilogue<'_, U> {
    fn default() -> Self {
        Self { bias: None, scales: [None; 2], activation: Activation::Identity }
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

    /// For fp8: multiplies row `i` of `a` by `scales[i]`. A single scale is for all of `a`.
    pub fn scale_per_row(self, scales: impl Into<Vector<'a, f32>>) -> Self {
        Self { scales: [Some(scales.into()), self.scales[1]], ..self }
    }

    /// For fp8: multiplies column `j` of `b` by `scales[j]`. A single scale is for all of `b`.
    pub fn scale_per_column(self, scales: impl Into<Vector<'a, f32>>) -> Self {
        Self { scales: [self.scales[0], Some(scales.into())], ..self }
    }

    /// Applies this function last. Integers have only [`Activation::Relu`], and complex numbers none.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    pub(crate) fn add_to(&self, blas: &Blas, product: &mut GemmCall<'a>) -> Result<()> {
        let (activation, shape) = (self.activation, product.c.form.shape);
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
        product.activation = activation;
        if let Some(bias) = self.bias {
            let (axis, vector) = match bias {
                Bias::PerRow(vector) => (0, vector),
                Bias::PerColumn(vector) => (1, vector),
            };
            let strides = |stride| if axis == 0 { [stride, 0] } else { [0, stride] };
            let bias = per_line(blas, "bias", vector, axis, shape[axis])?;
            product.bias = bias.map(|(first, stride)| (first, strides(stride)));
        }
        for (axis, scales) in self.scales.iter().enumerate() {
            let Some(scales) = *scales else { continue };
            if !product.a.element.is_fp8() {
                let reason = format!("they are for fp8, and not for {}", product.a.element);
                return Err(Error::Invalid { field: "scales", reason });
            }
            let count = if scales.len() == 1 { 1 } else { shape[axis] };
            product.scales[axis] = per_line(blas, "scales", scales, axis, count)?;
        }
        Ok(())
    }
}

/// The start and the stride of a vector that has one number for each of `count` rows or columns.
fn per_line<'a, T: Element>(
    blas: &Blas,
    name: &str,
    vector: Vector<'a, T>,
    axis: usize,
    count: usize,
) -> Result<Option<(Access<'a>, isize)>> {
    let vector = Vectors::from(vector).array;
    blas.stream().check_operands(&accesses(&[&vector], &[]))?;
    if vector.rows() != count {
        return Err(Error::Shape {
            routine: "gemm",
            first: format!("the length of the {name}"),
            first_size: vector.rows(),
            second: format!("the {} count of c", ["row", "column"][axis]),
            second_size: count,
        });
    }
    let stride = if count == 1 { 0 } else { vector.form.strides[0] };
    Ok(vector.spacing().map(|(first, _)| (first, stride)))
}
