//! Multiplying separate vectors in one pass over the matrix.

use std::ops::Range;

use smallvec::SmallVec;
use wavelane_hal::{DevicePtr, Field, c64};
use wavelane_kcache::{apply, mirrored};

use super::Blend;
use super::cpu::{BAND, HostSpmv};
use crate::kernels::{Family, THREADS, Uses, Variant};
use crate::long_sum::LONGEST_RUN;
use crate::matrix::{Kind, PlacementParams, Stored};
use crate::operator::check_lengths;
use crate::parallel::{self, Shared};
use crate::{Pair, Result, Sparse, SparseView};

/// The vectors that share a pass. Mirrors `most_vectors` in batched.hip.
pub(crate) const BATCH: usize = 8;
const WIDEST_GROUP: usize = 32;
const ENTRIES_PER_LANE: usize = 8;

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    placement: PlacementParams,
    values: DevicePtr,
    x: [DevicePtr; BATCH],
    y: [DevicePtr; BATCH],
    alpha: c64,
    beta: c64,
    vectors: u32,
    column_count: u32,
    lanes: u32,
    is_conjugated: u32,
}

/// A product whose vectors have yet to be given.
struct Batched<'a, T> {
    sparse: &'a Sparse,
    stored: Stored<'a, T>,
    blend: Blend<T>,
    is_conjugated: bool,
}

impl Sparse {
    /// y = alpha · a · x + beta · y, for each pair.
    pub(crate) fn multiply_batches<T: Field>(
        &self,
        [alpha, beta]: [T; 2],
        a: SparseView<'_, T>,
        pairs: &mut [Pair<'_, T>],
    ) -> Result<()> {
        let in_turn = |pairs: &mut [Pair<'_, T>]| {
            pairs.iter_mut().try_for_each(|(x, y)| self.spmv(alpha, a, *x, beta, y.reborrow()))
        };
        if pairs.len() < 2 {
            return in_turn(pairs);
        }
        let (stored, blend) = (a.stored(self)?, Blend { alpha, beta });
        for (x, y) in &*pairs {
            check_lengths(a.shape(), x.len(), y.len())?;
            let values = stored.slots().as_slice();
            self.stream().check_operands(&[values.access(), x.access(), y.access()])?;
        }
        let product = Batched { sparse: self, stored, blend, is_conjugated: a.is_conjugated };
        pairs.chunks_mut(BATCH).try_for_each(|batch| match lanes(&product.stored) {
            // SAFETY: the vectors fit the matrix.
            _ if self.is_cpu() => unsafe { product.run_on_host(batch) },
            // SAFETY: the same.
            Some(lanes) if batch.len() > 1 => unsafe { product.launch(lanes, batch) },
            _ => in_turn(batch),
        })
    }
}

impl<T: Field> Batched<'_, T> {
    /// # Safety
    /// The vectors fit the matrix.
    unsafe fn launch(&self, lanes: usize, batch: &[Pair<'_, T>]) -> Result<()> {
        let ([rows, columns], mut uses) = (self.stored.matrix.shape(), Uses::default());
        let mut params = Params {
            placement: self.stored.matrix.placement().params(&mut uses),
            values: uses.read(self.stored.slots()),
            x: [batch[0].0.access().address(); BATCH],
            y: [DevicePtr::NULL; BATCH],
            alpha: self.blend.alpha.to_c64(),
            beta: self.blend.beta.to_c64(),
            vectors: batch.len() as u32,
            column_count: columns as u32,
            lanes: lanes as u32,
            is_conjugated: self.is_conjugated.into(),
        };
        for (place, (x, y)) in batch.iter().enumerate() {
            (params.x[place], params.y[place]) = (uses.of(x.access()), uses.of(y.access()));
        }
        let blocks = (rows * lanes).div_ceil(THREADS);
        // SAFETY: the caller's promise, and each row has its lanes.
        unsafe { self.sparse.launch(Variant(Family::Batched, T::TYPE), blocks, &params, &uses) }
    }

    /// Each band of the matrix stays in the cache while the vectors take turns.
    ///
    /// # Safety
    /// The vectors fit the matrix.
    unsafe fn run_on_host(&self, batch: &mut [Pair<'_, T>]) -> Result<()> {
        let &Self { sparse, ref stored, blend, is_conjugated } = self;
        let (a, values) =
            (stored.matrix.placement().on_host()?, stored.slots().as_slice().into_host()?);
        let mut products = SmallVec::<[_; BATCH]>::new();
        for (x, y) in batch {
            let product = HostSpmv { a, values, x: x.into_host()?, is_conjugated };
            products.push((product, Shared::new(y.reborrow().into_host()?)));
        }
        let multiply = |rows: Range<usize>| {
            let mut sums = [T::ZERO; BAND];
            for top in rows.clone().step_by(BAND) {
                for (product, y) in &products {
                    // SAFETY: the caller's promise, and each task has rows of its own.
                    unsafe {
                        product.run_band(
                            blend,
                            top,
                            &mut sums,
                            y.part(top..rows.end.min(top + BAND)),
                        )
                    };
                }
            }
        };
        let grain = parallel::row_grain(a.row_count, values.len());
        Ok(sparse
            .stream()
            .run_on_host(&[], || parallel::for_ranges(a.row_count, grain, &multiply))?)
    }
}

/// The lanes to a row on a GPU. There are none if the rows are too uneven for one number to serve.
fn lanes<T: Field>(stored: &Stored<'_, T>) -> Option<usize> {
    let placement = stored.matrix.placement();
    let (structure, arrangement) = (&placement.pattern.structure, placement.indexing.arrangement);
    let (usual, longest) = match arrangement.kind {
        Kind::Dia => (1, arrangement.width),
        Kind::Ell | Kind::Dense => (1, structure.longest_row),
        _ => (structure.mean_row().div_ceil(ENTRIES_PER_LANE), structure.longest_row),
    };
    let lanes = usual.min(WIDEST_GROUP).max(longest.div_ceil(LONGEST_RUN)).next_power_of_two();
    let fits_grid = structure.shape[0] * lanes <= u32::MAX as usize;
    (lanes <= WIDEST_GROUP.min(4 * usual.max(1)) && fits_grid).then_some(lanes)
}
