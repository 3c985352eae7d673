//! A product that one kernel cannot finish: its depth is too long for one accumulator, or its
//! activation too long to be built into every kernel.

use std::sync::Arc;

use wavelane_hal::{Access, DevicePtr, ElementType, Geometry, Slice};
use wavelane_kcache::select::Selected;
use wavelane_kcache::{Handle, Launch, Source, apply, embed, mirrored};
use wavelane_primitives::tiling::{CHAIN_GRAIN, longest_chain_on_gpu};

use super::SCRATCH_ALIGNMENT;
use super::problem::{OutputParams, Problem, Product};
use crate::array::Array;
use crate::engine::{Fixed, FixedKernel};
use crate::scalar::Factor;
use crate::{Activation, Blas, Result};

pub(crate) static FINISH: Source = embed!("gemm_finish.hip");
const THREADS: u32 = 256;

/// The plans for the pieces of a product's depth. Most products are one piece.
pub(super) enum Pieces {
    One(Arc<Selected<Problem>>),
    Several {
        depth: usize,
        /// For every piece but the last, and for the last.
        plans: [Arc<Selected<Problem>>; 2],
        /// Present if the output is too narrow to add up in, or for the activation. The sums then
        /// start the scratch.
        finish: Option<Launch>,
        sums_bytes: usize,
    },
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct FinishParams {
    output: OutputParams,
    sums: DevicePtr,
    #[hip("members rows columns")]
    extents: [usize; 3],
}

impl Pieces {
    /// The problem and the product are those of [`Product::oriented`].
    pub fn new(
        blas: &Blas,
        handle: &Handle,
        problem: &Problem,
        product: &Product<'_>,
    ) -> Result<Self> {
        let (whole, plan) = (problem.extents.depth, blas.products.select(handle, problem)?);
        let (mut chain, longest) = (plan.chain(whole), longest_chain_on_gpu(whole, problem.output));
        let is_gate = matches!(product.activation, Activation::Gelu | Activation::Silu);
        let is_built_in = blas.is_cpu()
            || product.activation.is_straight()
            || (is_gate && problem.element.compute() == ElementType::F32);
        if chain <= longest && is_built_in {
            return Ok(Self::One(plan));
        }
        let has_own_sums = problem.output != problem.element.compute() || !is_built_in;
        let outputs = product.c.members * product.c.rows() * product.c.columns();
        let sums_bytes = if has_own_sums { outputs * problem.element.compute().size() } else { 0 };
        let sums_bytes = sums_bytes.next_multiple_of(SCRATCH_ALIGNMENT);
        let handle = handle.reserving_workspace(sums_bytes);
        // Of an address, a plan depends only on the alignment.
        let summed = has_own_sums.then(|| summing(product, Slice::<u128>::from(&[][..]).access()));
        let plan_of = |depths| {
            let (problem, _) = summed.unwrap_or(*product).within(depths).oriented();
            blas.products.select(&handle, &problem)
        };
        let mut depth = whole;
        let plans = loop {
            depth =
                depth.div_ceil(chain.div_ceil(longest).max(1)).max(1).next_multiple_of(CHAIN_GRAIN);
            let last = whole.saturating_sub(1) / depth * depth..whole;
            let plans = [plan_of(0..depth.min(whole))?, plan_of(last.clone())?];
            chain = plans[0].chain(depth.min(whole)).max(plans[1].chain(last.len()));
            if chain <= longest {
                break plans;
            }
        };
        let finish = has_own_sums.then(|| {
            let geometry = Geometry::strided(outputs.div_ceil(THREADS as usize), THREADS);
            blas.kernels.prepare(
                handle.loader(),
                FixedKernel(Fixed::Finish, problem.element),
                geometry,
            )
        });
        Ok(Self::Several { depth, plans, finish: finish.transpose()?, sums_bytes })
    }

    pub fn workspace(&self) -> usize {
        match self {
            Self::One(plan) => plan.workspace(),
            Self::Several { plans: [usual, last], sums_bytes, .. } => {
                sums_bytes + usual.workspace().max(last.workspace())
            }
        }
    }

    /// # Safety
    /// As for [`Plan::run`](super::problem::Plan::run).
    pub unsafe fn run(
        &self,
        blas: &Blas,
        product: &Product<'_>,
        scratch: Option<Access<'_>>,
    ) -> wavelane_kcache::Result<()> {
        let (stream, whole) =
            (blas.stream(), if product.alpha.is(0.0) { 0 } else { product.a.columns() });
        let (&depth, plans, finish, &sums_bytes) = match self {
            // SAFETY: the caller's promise.
            Self::One(plan) => return unsafe { plan.run(stream, product, scratch) },
            Self::Several { depth, plans, finish, sums_bytes } => {
                (depth, plans, finish, sums_bytes)
            }
        };
        let finish = finish.as_ref().zip(scratch);
        let summed = finish.map_or(*product, |(_, sums)| summing(product, sums));
        let scratch = scratch.map(|scratch| scratch.byte_offset(sums_bytes as isize));
        for start in (0..whole.max(1)).step_by(depth) {
            let (end, mut piece) = (whole.min(start + depth), summed);
            if start > 0 {
                piece.beta = Factor::ONE;
            }
            if end < whole {
                (piece.bias, piece.activation) = (None, Activation::Identity);
            }
            let (_, piece) = piece.within(start..end).oriented();
            // SAFETY: the caller's promise. Each piece is aligned as the one that its plan is for.
            unsafe { plans[usize::from(end == whole)].run(stream, &piece, scratch) }?;
        }
        let Some((launch, sums)) = finish else { return Ok(()) };
        let (c, mut accesses) = (product.c, product.accesses());
        accesses.push(sums);
        let extents = [c.members, c.rows(), c.columns()];
        let params =
            FinishParams { output: product.output_params(), sums: sums.address(), extents };
        // SAFETY: the scratch has a sum for each output.
        unsafe { launch.run(stream, &params, &accesses) }
    }
}

/// The product that leaves its bare sums at `sums`, row by row.
fn summing<'a>(&Product { a, b, c, .. }: &Product<'a>, sums: Access<'a>) -> Product<'a> {
    let sums = Array::packed(a.element.compute(), sums, c.members, [c.columns(), c.rows()]);
    Product::new(Factor::ONE, a, b, Factor::ZERO, sums.transposed())
}
