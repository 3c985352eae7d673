//! Products of activations with weights that are stored in fewer bits.

mod blocks;
mod cpu;
mod dense;
mod gpu;
mod planes;

pub use blocks::BlockFormat;
pub(crate) use gpu::{LinearKernel, kernels};
pub use planes::QuantizedMatrix;

use wavelane_hal::{Element, ElementType, Float, Matrix, MatrixMut, Vector};
use wavelane_primitives::{PACK_BYTES, Tensor};

use crate::error::{naming, require};
use crate::operations::Operand;
use crate::{Dnn, Result};
use planes::Planes;

/// The kernels count rows and columns in 32 bits, with room to spare.
const LARGEST_SIDE: usize = 1 << 28;

/// A matrix of (outputs, inputs), as PyTorch stores a linear layer. Make it from a matrix of floats,
/// from a borrowed [`QuantizedMatrix`], or with [`scaled`](Self::scaled).
#[derive(Debug, Clone, Copy)]
pub struct Weights<'a>(Stored<'a>);

#[derive(Debug, Clone, Copy)]
enum Stored<'a> {
    Plain { matrix: Operand<'a>, scales: Option<Vector<'a, f32>> },
    Quantized(&'a QuantizedMatrix),
}

impl<'a> Weights<'a> {
    /// Floats, usually fp8, times one scale for the whole matrix or one for each row. The rows must
    /// be contiguous, and made of whole, aligned packs of 16 bytes.
    pub fn scaled<W: Element<Compute = f32>>(
        matrix: Matrix<'a, W>,
        scales: impl Into<Vector<'a, f32>>,
    ) -> Self {
        Self(Stored::Plain { matrix: Tensor::of(matrix), scales: Some(scales.into()) })
    }

    /// The outputs and the inputs.
    pub fn shape(&self) -> [usize; 2] {
        match self.0 {
            Stored::Plain { matrix, .. } => [matrix.shape[0], matrix.shape[1]],
            Stored::Quantized(matrix) => matrix.shape(),
        }
    }

    fn checked(self, element: ElementType) -> Result<Self> {
        let [rows, depth] = self.shape();
        require(element != ElementType::F64, "y", || {
            "it is f64, and not f16, bf16 or f32".to_owned()
        })?;
        require(rows.max(depth) <= LARGEST_SIDE, "weights", || {
            format!("they are {rows} × {depth}, and 2²⁸ is the longest side")
        })?;
        let Stored::Plain { matrix, scales } = self.0 else { return Ok(self) };
        require(matrix.element != ElementType::F64, "weights", || "they are f64".to_owned())?;
        if let Some(count) = scales.map(|scales| scales.len()) {
            require(count == 1 || count == rows, "scales", || {
                format!("there are {count}, for {rows} rows")
            })?;
            require(has_packed_rows(&matrix), "weights", || {
                "scaled ones need contiguous rows of whole, aligned packs of 16 bytes".to_owned()
            })?;
        }
        Ok(self)
    }
}

impl<'a, W: Float> From<Matrix<'a, W>> for Weights<'a> {
    fn from(matrix: Matrix<'a, W>) -> Self {
        Self(Stored::Plain { matrix: Tensor::of(matrix), scales: None })
    }
}

impl<'a> From<&'a QuantizedMatrix> for Weights<'a> {
    fn from(matrix: &'a QuantizedMatrix) -> Self {
        Self(Stored::Quantized(matrix))
    }
}

fn has_packed_rows(matrix: &Operand<'_>) -> bool {
    let pack = PACK_BYTES / matrix.element.size();
    matrix.strides[1] == 1
        && matrix.shape[1].is_multiple_of(pack)
        && matrix.at.address().is_aligned_to(PACK_BYTES)
        && (matrix.shape[0] <= 1 || matrix.strides[0] % pack as isize == 0)
}

impl Dnn {
    /// `y = x · weightsᵀ`, where `x` is (tokens, inputs) and `y` is (tokens, outputs), in `f16`,
    /// `bf16` or `f32`.
    ///
    /// Sums are kept in `f32`, and `x` is never quantised. A GPU may round each weight to the type of `x`.
    pub fn linear<'a, T: Float>(
        &self,
        x: Matrix<'a, T>,
        weights: impl Into<Weights<'a>>,
        y: MatrixMut<'a, T>,
    ) -> Result<()> {
        naming("linear", || self.multiply(Tensor::of(x), weights.into(), Tensor::of(y)))
    }

    /// Writes the weights as floats.
    pub fn dequantize<'a, T: Float>(
        &self,
        weights: impl Into<Weights<'a>>,
        y: MatrixMut<'a, T>,
    ) -> Result<()> {
        naming("dequantize", || {
            let weights = weights.into().checked(T::TYPE)?;
            // SAFETY: it is a mutable view of the weights' shape.
            unsafe { self.expand(weights, 0, Tensor::of(y).shaped("y", &weights.shape())?) }
        })
    }

    fn multiply<'a>(&self, x: Operand<'a>, weights: Weights<'a>, y: Operand<'a>) -> Result<()> {
        let (tokens, [rows, depth]) = (x.shape[0], weights.checked(y.element)?.shape());
        let (x, y) = (x.shaped("x", &[tokens, depth])?, y.shaped("y", &[tokens, rows])?);
        let mut accesses = weights.accesses();
        accesses.extend([x.at, y.at]);
        self.stream().check_operands(&accesses)?;
        // SAFETY: the shapes fit each other.
        unsafe {
            match (tokens * rows, self.stream().device().is_cpu()) {
                (0, _) => Ok(()),
                (_, true) => {
                    let (source, x, y) =
                        (cpu::Source::of(weights), cpu::Rows::of(&x), cpu::Rows::of(&y));
                    Ok(self.context.on_host(&accesses, || cpu::multiply(x, tokens, &source, y))?)
                }
                (_, false) => gpu::multiply(self, x, weights, y),
            }
        }
    }

    /// Writes the weights' rows from `top` on.
    ///
    /// # Safety
    /// `y` is a mutable view of floats, and the weights have its rows and columns.
    unsafe fn expand<'a>(&self, weights: Weights<'a>, top: usize, y: Operand<'a>) -> Result<()> {
        let mut accesses = weights.accesses();
        accesses.push(y.at);
        // SAFETY: the caller's promise.
        unsafe {
            match weights.0 {
                Stored::Plain { matrix, scales: None } => {
                    self.convert(rows_of(matrix, top, y.shape[0]), y)
                }
                _ if self.stream().device().is_cpu() => {
                    let (source, rows, count) =
                        (cpu::Source::of(weights), cpu::Rows::of(&y), y.shape[0]);
                    Ok(self
                        .context
                        .on_host(&accesses, || cpu::expand(&source, top..top + count, rows))?)
                }
                _ => gpu::expand(self, weights, Planes::of(weights).rows_from(top, y.shape[0]), y),
            }
        }
    }
}

fn rows_of(mut matrix: Operand<'_>, top: usize, count: usize) -> Operand<'_> {
    matrix.at = matrix
        .at
        .byte_offset(matrix.strides[0].wrapping_mul((top * matrix.element.size()) as isize));
    matrix.shape[0] = count;
    matrix
}
