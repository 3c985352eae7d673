//! A dense product, as a convolution whose filters have one tap and whose pixels are the tokens.

use wavelane_primitives::PACK_BYTES;

use crate::operations::Operand;
use crate::problem::callers_tensor;
use crate::{Blend, Convolution, Direction, Dnn, Problem, Result};

impl Dnn {
    /// `y = x · weightsᵀ`.
    ///
    /// # Safety
    /// The matrices are views of one float type whose shapes fit, and `y` is mutable.
    pub(super) unsafe fn dense_product<'a>(
        &self,
        x: Operand<'a>,
        weights: Operand<'a>,
        y: Operand<'a>,
    ) -> Result<()> {
        let array = |matrix: Operand<'_>, order: [usize; 3]| {
            let ([rows, columns, ..], [down, across, ..]) = (matrix.shape, matrix.strides);
            let (shape, strides) = ([rows, columns, 1], [down, across, 0]);
            let is_aligned = matrix.at.address().is_aligned_to(PACK_BYTES);
            callers_tensor(
                matrix.element,
                order.map(|axis| shape[axis]),
                order.map(|axis| strides[axis]),
                is_aligned,
            )
        };
        let arrays = [array(x, [2, 1, 0]), array(weights, [0, 1, 2]), array(y, [2, 1, 0])];
        let problem = Problem::checked(Direction::Forward, &Convolution::new(), arrays)?;
        // SAFETY: the problem has been checked against these views.
        unsafe { self.solve(&problem, [x.at, weights.at, y.at], Blend::OVERWRITE.into()) }
    }
}
