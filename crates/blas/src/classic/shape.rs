//! The extents and storage that a call's sizes give each of its arrays.

use wavelane_hal::{ElementType, Layout};

use super::{Batching, Call, Name, Operation, Routine, Variant};
use crate::{Side, Triangle};

/// How a member's elements lie in its array.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    /// At an increment.
    Vector,
    /// Column by column.
    Full,
    /// With a row for each diagonal.
    Band {
        /// The diagonals below the main one.
        below: usize,
        /// The diagonals above it.
        above: usize,
    },
    /// One triangle, column by column with no gaps.
    Packed,
    /// One or a few neighbouring numbers.
    Scalars,
}

/// One array of a call. Negative sizes count as zero.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "the rest explain themselves")]
pub struct Shape {
    pub name: Name,
    pub element: ElementType,
    /// The rows and columns before the operation. A vector is one column.
    pub extents: [usize; 2],
    pub storage: Storage,
    pub operation: Operation,
    pub is_written: bool,
}

impl Shape {
    /// The rows and columns of the array that holds one member.
    pub fn stored(&self) -> [usize; 2] {
        let [rows, columns] = self.extents;
        match self.storage {
            Storage::Vector | Storage::Full | Storage::Scalars => self.extents,
            Storage::Band { below, above } => {
                [below.saturating_add(above).saturating_add(1), columns]
            }
            Storage::Packed => [rows.saturating_mul(rows + 1) / 2, 1],
        }
    }

    /// Whether it has a leading dimension, which is then at least its stored rows.
    pub fn has_columns(&self) -> bool {
        matches!(self.storage, Storage::Full | Storage::Band { .. })
    }
}

fn size(size: i64) -> usize {
    size.try_into().unwrap_or(0)
}

impl Call {
    /// The number of members.
    pub fn members(&self) -> usize {
        if self.function.batching == Batching::Single { 1 } else { size(self.batch_count) }
    }

    /// The function's arrays, in order.
    pub fn shapes(&self) -> impl Iterator<Item = Shape> + '_ {
        self.function.arrays().map(|name| self.shape(name))
    }

    /// One of the function's arrays.
    pub fn shape(&self, name: Name) -> Shape {
        let (routine, (extents, operation)) = (self.function.routine(), self.extents(name));
        let band = |below, above| Storage::Band { below: size(below), above: size(above) };
        let storage = match (name, self.function.variant()) {
            _ if routine.makes_rotation() => Storage::Scalars,
            (Name::X | Name::Y, _) => Storage::Vector,
            (_, Variant::Band) if routine == Routine::Gemv => band(self.kl, self.ku),
            (_, Variant::Band) if self.uplo == Triangle::Lower => band(self.k, 0),
            (_, Variant::Band) => band(0, self.k),
            (_, Variant::Packed) => Storage::Packed,
            _ => Storage::Full,
        };
        let element = self.types.of(self.function.role(name));
        let element =
            if (routine, name) == (Routine::Rotg, Name::C) { element.real() } else { element };
        Shape { name, element, extents, storage, operation, is_written: self.function.writes(name) }
    }

    fn extents(&self, name: Name) -> ([usize; 2], Operation) {
        use Name::*;
        use Routine::*;
        let [m, n, k] = [self.m, self.n, self.k].map(size);
        let square = if self.side == Side::Left { m } else { n };
        let plain = |extents| (extents, Operation::Plain);
        let giving = |[rows, columns]: [usize; 2], operation| {
            (
                if operation == Operation::Plain { [rows, columns] } else { [columns, rows] },
                operation,
            )
        };
        // Whichever letter transposes an update's factor, the routine decides on conjugation.
        let flipped = match (self.trans_a, self.function.routine().is_hermitian()) {
            (Operation::Plain, _) => Operation::Plain,
            (_, true) => Operation::Adjoint,
            (_, false) => Operation::Transposed,
        };
        match (self.function.routine(), name) {
            (Rotmg, C) => plain([5, 1]),
            (Rotg | Rotmg, _) => plain([1, 1]),
            (Gemv, A) => ([m, n], self.trans_a),
            (Gemv, _) if (name == X) != (self.trans_a == Operation::Plain) => plain([m, 1]),
            (Ger, X) => plain([m, 1]),
            (Dgmm, X) => plain([square, 1]),
            (_, X | Y) => plain([n, 1]),
            (Trmv | Trsv, _) => ([n, n], self.trans_a),
            (Gemm | MinProduct, A) => giving([m, k], self.trans_a),
            (Gemmt, A) => giving([n, k], self.trans_a),
            (Gemm | Gemmt | MinProduct, B) => giving([k, n], self.trans_b),
            (Syrk | Herk | Syr2k | Her2k | Syrkx | Herkx, A | B) => giving([n, k], flipped),
            (Symm | Hemm, A) => plain([square; 2]),
            (Trmm | Trsm, A) => ([square; 2], self.trans_a),
            (Geam, A) => giving([m, n], self.trans_a),
            (Geam, B) => giving([m, n], self.trans_b),
            (Ger | Gemm | MinProduct | Symm | Hemm | Trmm | Trsm | Geam | Dgmm, _) => plain([m, n]),
            _ => plain([n, n]),
        }
    }

    /// Where the members of a stored array lie, as if they were strided.
    pub fn layout(&self, shape: &Shape) -> Layout<3> {
        let (operand, [rows, columns]) = (self[shape.name], shape.stored());
        let (leading, stride) = (operand.leading as isize, operand.stride as isize);
        let [down, across] = match shape.storage {
            Storage::Vector => [leading, 0],
            Storage::Packed | Storage::Scalars => [1, 0],
            _ => [1, leading],
        };
        Layout::strided([self.members(), rows, columns], [stride, down, across])
    }

    /// The elements from a member's address to its first index: a vector with a negative increment
    /// starts from the far end.
    pub fn first_element(&self, shape: &Shape) -> usize {
        let Layout { shape: [_, rows, _], strides: [_, down, _], .. } = self.layout(shape);
        Layout::strided([rows], [down]).offset
    }
}
