//! The direct solvers that stage a tile of the image and its halo in shared memory.

mod depthwise;
mod matrix;
mod matrix_weights;
mod tiling;

use wavelane_hal::ElementType;
use wavelane_kcache::select::cost::cycles_to_seconds;
use wavelane_primitives::plan::Plan;
use wavelane_primitives::product::SPLIT_PLANES;

pub(in crate::solvers) use depthwise::Depthwise;
pub(in crate::solvers) use matrix::Matrix;

use crate::tensor::Tensor;

/// For outputs that each take a compute unit so many cycles.
fn storing_seconds(plan: &Plan<'_>, y: &Tensor, cycles: f64) -> f64 {
    let of_unit = y.len() as f64 / f64::from(plan.device.compute_units.max(1));
    cycles_to_seconds(plan.device, of_unit * cycles)
}

/// The 16-bit parts of an element in shared memory.
fn planes(element: ElementType) -> usize {
    if element == ElementType::F32 { SPLIT_PLANES } else { 1 }
}

/// The products of planes that stand for one of elements.
fn products(element: ElementType) -> usize {
    (1..=planes(element)).sum()
}

/// The size of the fewest equal parts of at most `most`.
fn even_part(whole: usize, most: usize) -> usize {
    whole.div_ceil(whole.div_ceil(most.max(1)))
}
