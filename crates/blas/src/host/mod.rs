//! The routines on the CPU in `f32` and `f64`, on raw addresses and with nothing checked.
//!
//! The engine runs them for each member of a batch, and the system's BLAS calls them directly for
//! small work. All need a type that is not complex, operands of the shapes that their formulas
//! imply, and an output that nothing else touches meanwhile.
#![allow(clippy::missing_safety_doc, reason = "the module says it once")]
#![allow(clippy::needless_range_loop, reason = "constant indices keep sums in registers")]

mod columns;
pub mod level1;
pub mod level2;
pub mod level3;
mod triangle;

pub use columns::Columns;
pub use wavelane_primitives::host::lines::Line;
pub use wavelane_primitives::host::real::{Band, Block, Product};

/// What is done with a triangle.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs, reason = "they explain themselves")]
pub enum Action {
    Multiply,
    Solve,
}
