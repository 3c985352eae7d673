//! A convolution as a batch of products: how its depth is split, and where its sums go.

use wavelane_hal::{DevicePtr, ElementType, Properties};
use wavelane_kcache::select::{Declined, Offer};
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::tiling::{Extents, LONGEST_UNCUT, TileGrid, longest_chain};

use super::counting::Counter;
use super::finishing::FinishingParams;
use super::transfer;
use crate::Direction;
use crate::form::{Ending, Form, LARGEST_INDEX};
use crate::recipe::{Outcome, Recipe, Running};
use crate::solvers::{Offers, any_of};
use crate::tensor::{
    CHANNEL, CHANNELS_LAST_BY_GROUP, GROUP, OUTER, PIXELS, Parts, Tensor, X, Y, Z,
};

/// Splits that fill the device up to this many times are considered.
const MOST_ROUNDS: usize = 4;

/// How freely a solver may spend scratch memory on speed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scratch {
    /// Only where it cannot do without.
    Lean,
    Free,
    /// Also on keeping each sum within this many terms, and so its error small.
    ShortSums(usize),
}

/// Offers each tile, and one more that does without scratch memory if it can.
pub(super) fn offer_tiles<T: std::fmt::Display + Sync>(
    tiles: impl Iterator<Item = &'static T> + Clone,
    lean: &'static T,
    form: &Form,
    device: &Properties,
    write: impl Fn(&mut Recipe<'_>, &Form, &'static T, Scratch) -> Outcome + Copy + Send + 'static,
) -> Offers {
    let offer = |name: String, tile, scratch| -> Outcome<Offer<Form>> {
        Recipe::offer(name, form, device, move |recipe, form| {
            // A long weight gradient can be added up where it lies, if that is not in 16 bits.
            let adds_in_place = scratch == Scratch::Lean
                && form.direction == Direction::BackwardWeights
                && form.fewest_accumulators() > 1
                && form.element() == form.element().compute();
            if !adds_in_place {
                return write(recipe, form, tile, scratch);
            }
            let pieces = form.pieces(longest_chain(form.depth()).min(LONGEST_UNCUT));
            recipe.each_piece(&pieces, |recipe, index, piece| {
                let ending = if index == 0 { form.ending } else { Ending::Continued };
                write(recipe, &Form { ending, ..piece }, tile, scratch)
            })
        })
    };
    let free = tiles.map(|tile| offer(tile.to_string(), tile, Scratch::Free));
    any_of(free.chain([offer(format!("{lean}-lean"), lean, Scratch::Lean)]))
}

/// A product whose depth is shared out among more members of its batch.
#[derive(Debug, Clone, Copy)]
pub(super) struct Split {
    whole: Extents,
    pub shares: usize,
    /// Those of the shares together.
    pub extents: Extents,
    /// Of the product alone.
    pub seconds: f64,
    /// With the reduction.
    pub total_seconds: f64,
}

/// What a split is chosen from.
pub(super) struct Splitting {
    pub whole: Extents,
    /// The depth of one step of the main loop.
    pub step: usize,
    pub tiles: usize,
    /// Tiles that the device works on at once.
    pub slots: usize,
    /// The shares that the sums need for their accuracy, whatever the scratch memory.
    pub fewest: usize,
    pub scratch: Scratch,
}

impl Splitting {
    /// `seconds` estimates a product, given whether its sums are partial.
    pub fn best(&self, recipe: &Recipe<'_>, seconds: impl Fn(Extents, bool) -> f64) -> Split {
        let (whole, steps) = (self.whole, self.whole.depth.div_ceil(self.step));
        let split = |wanted: usize| {
            let depth = steps.div_ceil(wanted) * self.step;
            let shares = whole.depth.div_ceil(depth);
            let extents = Extents { batch: whole.batch * shares, depth, ..whole };
            let sums = extents.batch.saturating_mul(whole.rows).saturating_mul(whole.columns);
            let reduction = transfer::seconds(recipe, sums.saturating_mul(size_of::<f32>()));
            let seconds = seconds(extents, shares > 1);
            let total_seconds = seconds + if shares > 1 { reduction } else { 0.0 };
            Split { whole, shares, extents, seconds, total_seconds }
        };
        let (fewest, rounds) = match self.scratch {
            Scratch::Lean => (self.fewest, 0),
            Scratch::Free => (self.fewest, MOST_ROUNDS),
            Scratch::ShortSums(terms) => {
                (whole.depth.div_ceil(terms).max(self.fewest), MOST_ROUNDS)
            }
        };
        let counts = (1..=rounds).map(|rounds| (rounds * self.slots / self.tiles).min(steps / 2));
        let mut most = fewest;
        let is_new = |&count: &usize| count > std::mem::replace(&mut most, count.max(fewest));
        counts.filter(is_new).map(split).fold(split(fewest), |best, next| {
            if next.total_seconds < best.total_seconds { next } else { best }
        })
    }
}

impl Split {
    /// Gives the last share what is left of the depth.
    pub fn grid(&self, grid: TileGrid) -> TileGrid {
        let before = self.shares - 1;
        grid.shortened(before * self.whole.batch, self.whole.depth - before * self.extents.depth)
    }
}

/// Which axes of the result a product's batch, rows and columns count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrangement {
    /// Groups, pixels and channels.
    Pixels,
    /// Taps and then groups, filters, and channels.
    TapsInBatch,
    /// Groups, filters, and the channels of one tap after another, each tap's padded to a multiple.
    TapsInColumns(usize),
}

impl Arrangement {
    /// The usual one, which has no padding.
    pub fn of(form: &Form) -> Self {
        if form.direction == Direction::Forward { Self::Pixels } else { Self::TapsInBatch }
    }
}

/// The result of a product, and its partial sums if it has any.
#[derive(Clone, Copy)]
pub(super) struct Output {
    pub result: Tensor,
    ending: Ending,
    arrangement: Arrangement,
    pub partials: Option<Parts>,
}

/// Mirrors `ProductOutput` in product_output.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct OutputParams {
    finishing: FinishingParams,
    data: DevicePtr,
    partials: DevicePtr,
    partial_row_stride: isize,
    partial_batch_stride: isize,
    batch_strides: [isize; 4],
    row_strides: [isize; 4],
    column_stride: isize,
    channels_per_batch: usize,
    batches: Counter,
    rows: Counter,
    packs_run_down: u32,
    pub is_mapped: u32,
}

impl Output {
    /// Whether a kernel for this type can write the result itself, if its depth is not split.
    pub fn is_direct(form: &Form, element: ElementType, arrangement: Arrangement) -> bool {
        let result = form.result();
        let is_matrix = match arrangement {
            Arrangement::TapsInColumns(multiple) if form.taps() > 1 => {
                form.channels().is_multiple_of(multiple)
                    && result.merged_stride(&[CHANNEL, X, Y, Z]).is_some()
            }
            _ => true,
        };
        is_matrix && (result.element == element || element == ElementType::I8)
    }

    pub fn new(
        recipe: &mut Recipe<'_>,
        form: &Form,
        arrangement: Arrangement,
        split: &Split,
    ) -> Outcome<Self> {
        Self::written_as(form.element(), recipe, form, arrangement, split)
    }

    /// For a kernel whose type is not that of the form's inputs.
    pub fn written_as(
        element: ElementType,
        recipe: &mut Recipe<'_>,
        form: &Form,
        arrangement: Arrangement,
        split: &Split,
    ) -> Outcome<Self> {
        Declined::unless(split.extents.batch <= LARGEST_INDEX, "has too many products")?;
        let (result, sum) = (form.result(), form.element().compute());
        let (order, pitch) = match arrangement {
            Arrangement::Pixels => (CHANNELS_LAST_BY_GROUP, 8),
            Arrangement::TapsInBatch => ([CHANNEL, OUTER, X, Y, Z, GROUP], 8),
            Arrangement::TapsInColumns(multiple) => (CHANNELS_LAST_BY_GROUP, multiple),
        };
        let partials = (split.shares > 1 || !Self::is_direct(form, element, arrangement))
            .then(|| recipe.scratch_copies(split.shares, sum, result.shape, order, pitch));
        Ok(Self { result, ending: form.ending, arrangement, partials })
    }

    pub fn params(&self, running: &Running<'_>) -> OutputParams {
        let (result, strides, unit) = (&self.result, self.result.strides, Counter::new([1; 3]));
        let only = |axis: usize| (unit, [0, 0, 0, strides[axis]]);
        let spatial =
            |rest: usize| (Counter::of(result), [X, Y, Z, rest].map(|axis| strides[axis]));
        let ((batches, batch_strides), (rows, row_strides), [row_axis, batch_axis]) =
            match self.arrangement {
                Arrangement::Pixels => (only(GROUP), spatial(OUTER), [X, GROUP]),
                Arrangement::TapsInBatch => (spatial(GROUP), only(OUTER), [OUTER, X]),
                Arrangement::TapsInColumns(_) => (only(GROUP), only(OUTER), [OUTER, GROUP]),
            };
        let partial = self.partials.map(|parts| parts.first);
        let packs_run_down =
            self.arrangement == Arrangement::Pixels && result.has_packs(&PIXELS[..3], 4);
        OutputParams {
            finishing: FinishingParams::new(running.finishing(self.ending), result.element),
            data: running.address(result),
            partials: partial.map_or(DevicePtr::NULL, |partial| running.address(&partial)),
            partial_row_stride: partial.map_or(0, |partial| partial.strides[row_axis]),
            partial_batch_stride: partial.map_or(0, |partial| partial.strides[batch_axis]),
            batch_strides,
            row_strides,
            column_stride: strides[CHANNEL],
            channels_per_batch: result.shape[CHANNEL],
            batches,
            rows,
            packs_run_down: packs_run_down.into(),
            is_mapped: 0,
        }
    }

    /// Adds up the partial sums, after the product.
    pub fn reduce(&self, recipe: &mut Recipe<'_>) -> Outcome {
        self.partials
            .map_or(Ok(()), |parts| transfer::write(recipe, parts, self.result, self.ending))
    }
}
