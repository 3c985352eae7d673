//! Calls as rocBLAS spells them: column-major, with letters, leading dimensions and raw addresses.
//!
//! Logs are written from them, and the C interface and the command line run them. This module
//! serves Wavelane's own crates, and may change in any release.

mod arguments;
mod describe;
mod function;
mod parameter;
mod run;
mod shape;
mod symbol;
mod table;

/// The CPU's routines in `f32` and `f64`, on raw addresses and with nothing checked.
pub mod host {
    pub use crate::host::*;
}

pub use crate::routine::Routine;
pub use function::{Batching, Function, Variant};
pub use parameter::{Name, Parameter, Role, Types, type_from_name, type_from_number, type_name};
pub use run::Results;
pub use shape::{Shape, Storage};
pub use symbol::{Integers, Symbol};

use wavelane_hal::{DevicePtr, ElementType, c64};

use crate::{Diagonal, Semiring, Side, Triangle};

/// What is done to a stored matrix before it is used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// N.
    Plain,
    /// T.
    Transposed,
    /// C: transposed and conjugated.
    Adjoint,
}

/// A factor such as alpha.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    /// A real number on the host.
    Real(f64),
    /// A complex number on the host.
    Complex(c64),
    /// One of this type on the device, or a null pointer.
    At(DevicePtr, ElementType),
}

impl Number {
    /// The value, if the host has it.
    pub fn value(self) -> Option<c64> {
        match self {
            Self::Real(value) => Some(value.into()),
            Self::Complex(value) => Some(value),
            Self::At(..) => None,
        }
    }
}

/// Where a batch of vectors or matrices lies.
#[derive(Debug, Clone, Copy)]
pub struct Operand {
    /// The lowest element of the first member, or the array of each member's.
    pub address: DevicePtr,
    /// A matrix's leading dimension, or a vector's increment.
    pub leading: i64,
    /// The elements from one member to the next.
    pub stride: i64,
}

/// The arguments of one call. A function ignores those that it does not have.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "they have rocBLAS's names")]
pub struct Call {
    pub function: Function,
    pub types: Types,
    pub trans_a: Operation,
    pub trans_b: Operation,
    pub side: Side,
    pub uplo: Triangle,
    pub diag: Diagonal,
    pub semiring: Semiring,
    pub m: i64,
    pub n: i64,
    pub k: i64,
    pub kl: i64,
    pub ku: i64,
    pub batch_count: i64,
    /// Also the cosine of `rot`.
    pub alpha: Number,
    /// Also the sine of `rot`.
    pub beta: Number,
    /// The five numbers of `rotm`.
    pub rotation: [f64; 5],
    /// Where each member has its own five on the device instead.
    pub rotations: Option<Operand>,
    operands: [Operand; 6],
}

impl Call {
    /// A call with no extent and no memory.
    pub fn new(function: Function, element: ElementType) -> Self {
        Self {
            function,
            types: function.usual_types(element),
            trans_a: Operation::Plain,
            trans_b: Operation::Plain,
            side: Side::Left,
            uplo: Triangle::Upper,
            diag: Diagonal::Stored,
            semiring: Semiring::MinPlus,
            m: 0,
            n: 0,
            k: 0,
            kl: 0,
            ku: 0,
            batch_count: 1,
            alpha: Number::Real(1.0),
            beta: Number::Real(0.0),
            rotation: [0.0; 5],
            rotations: None,
            operands: [Operand { address: DevicePtr::NULL, leading: 1, stride: 0 }; 6],
        }
    }
}

impl std::ops::Index<Name> for Call {
    type Output = Operand;

    fn index(&self, name: Name) -> &Operand {
        &self.operands[name as usize]
    }
}

impl std::ops::IndexMut<Name> for Call {
    fn index_mut(&mut self, name: Name) -> &mut Operand {
        &mut self.operands[name as usize]
    }
}
