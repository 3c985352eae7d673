//! Multiplying separate vectors in one pass over the matrix.

use smallvec::SmallVec;
use wavelane_hal::{DevicePtr, Field};
use wavelane_kcache::{apply, mirrored};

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
    vectors: u32,
    column_count: u32,
    lanes: u32,
    is_conjugated: u32,
}

impl Sparse {
    pub(crate) fn multiply_batches<T: Field>(
        &self,
        view: SparseView<'_, T>,
        pairs: &mut [Pair<'_, T>],
    ) -> Result<()> {
        let stored = view.stored(self)?;
        for (x, y) in &*pairs {
            check_lengths(view.shape(), x.len(), y.len())?;
            self.stream().check_operands(&[
                stored.slots().as_slice().access(),
                x.access(),
                y.access(),
            ])?;
        }
        pairs.chunks_mut(BATCH).try_for_each(|batch| match lanes(&stored) {
            // SAFETY: the vectors fit the matrix.
            _ if self.is_cpu() => unsafe { self.batch_on_host(&stored, view.is_conjugated, batch) },
            // SAFETY: the same.
            Some(lanes) if batch.len() > 1 => unsafe {
                self.launch_batch(&stored, view.is_conjugated, lanes, batch)
            },
            _ => (batch.iter_mut())
                .try_for_each(|(x, y)| self.spmv(T::ONE, view, *x, T::ZERO, y.reborrow())),
        })
    }

    /// # Safety
    /// The vectors fit the matrix.
    unsafe fn launch_batch<T: Field>(
        &self,
        stored: &Stored<'_, T>,
        is_conjugated: bool,
        lanes: usize,
        batch: &[Pair<'_, T>],
    ) -> Result<()> {
        let ([rows, columns], mut uses) = (stored.matrix.shape(), Uses::default());
        let mut params = Params {
            placement: stored.matrix.placement().params(&mut uses),
            values: uses.read(stored.slots()),
            x: [batch[0].0.access().address(); BATCH],
            y: [DevicePtr::NULL; BATCH],
            vectors: batch.len() as u32,
            column_count: columns as u32,
            lanes: lanes as u32,
            is_conjugated: is_conjugated.into(),
        };
        for (place, (x, y)) in batch.iter().enumerate() {
            (params.x[place], params.y[place]) = (uses.of(x.access()), uses.of(y.access()));
        }
        let blocks = (rows * lanes).div_ceil(THREADS);
        // SAFETY: the caller's promise, and each row has its lanes.
        unsafe { self.launch(Variant(Family::Batched, T::TYPE), blocks, &params, &uses) }
    }

    /// Each band of the matrix stays in the cache while the vectors take turns.
    ///
    /// # Safety
    /// The vectors fit the matrix.
    unsafe fn batch_on_host<T: Field>(
        &self,
        stored: &Stored<'_, T>,
        is_conjugated: bool,
        batch: &mut [Pair<'_, T>],
    ) -> Result<()> {
        let (a, values) =
            (stored.matrix.placement().on_host()?, stored.slots().as_slice().into_host()?);
        let mut products = SmallVec::<[_; BATCH]>::new();
        for (x, y) in batch {
            let product = HostSpmv { a, values, x: x.into_host()?, is_conjugated };
            products.push((product, Shared::new(y.reborrow().into_host()?)));
        }
        let multiply = |rows: std::ops::Range<usize>| {
            for (top, (product, y)) in rows
                .clone()
                .step_by(BAND)
                .flat_map(|top| products.iter().map(move |own| (top, own)))
            {
                // SAFETY: the caller's promise, and each task has rows of its own.
                unsafe {
                    let sums = y.part(top..rows.end.min(top + BAND));
                    sums.fill(T::ZERO);
                    product.add_band(top, sums);
                }
            }
        };
        let grain = parallel::row_grain(a.row_count, values.len());
        Ok(self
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
