//! A convolution as a batch of products: where its sums go, and its offers.

use wavelane_hal::Properties;
use wavelane_kcache::select::Declined;
use wavelane_primitives::Ending;
use wavelane_primitives::plan::{Outcome, Plan, any_of};
use wavelane_primitives::product::{
    Extents, Lattice, Loading, MOST_PHASES, Output, Product, Schedule, Tile,
};

use crate::Direction;
use crate::form::Form;
use crate::solvers::{Offers, delay_for_gaps, each_phase, fill};
use crate::tensor::{CHANNEL, GROUP, OUTER, PIXELS, X, Y, Z};

/// How freely a solver may spend scratch memory on speed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scratch {
    /// Only where it cannot do without.
    Lean,
    Free,
    /// Also on keeping each chain of a sum within this many terms, and so its error small.
    ShortSums(usize),
}

impl Scratch {
    /// The best schedule that it allows, for a product whose chains it may shorten.
    pub fn schedule(self, product: &mut Product, device: &Properties) -> Outcome<Schedule> {
        if let Self::ShortSums(terms) = self {
            product.longest_chain = product.longest_chain.min(terms);
        }
        product.best_schedule(device, self == Self::Lean)
    }
}

/// Offers each tile, and one more that does without scratch memory if it can.
pub(super) fn offer_tiles(
    tiles: impl Iterator<Item = Tile>,
    lean: Tile,
    device: &Properties,
    write: impl Fn(&mut Plan<'_>, Tile, Scratch) -> Outcome,
) -> Offers {
    let free = tiles.map(|tile| Plan::offer(tile, device, |plan| write(plan, tile, Scratch::Free)));
    let name = format_args!("{lean}-lean");
    any_of(free.chain([Plan::offer(name, device, |plan| write(plan, lean, Scratch::Lean))]))
}

/// Which axes of a weight gradient count its taps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Taps {
    /// The batch, before the groups.
    InBatch,
    /// The columns, with each tap's channels padded to a multiple.
    InColumns(usize),
}

/// The form is no data gradient.
pub(super) fn output(form: &Form, taps: Taps) -> Output {
    let (result, ending) = (form.result(), form.ending);
    if form.direction == Direction::Forward {
        let mut output = Output::new(result, [&[GROUP], &PIXELS, &[CHANNEL]], ending);
        output.channel_steps = [result.shape[CHANNEL] as isize, 0, 1];
        return output;
    }
    match taps {
        Taps::InBatch => Output::new(result, [&[X, Y, Z, GROUP], &[OUTER], &[CHANNEL]], ending),
        Taps::InColumns(multiple) => {
            Output::new(result, [&[GROUP], &[OUTER], &[CHANNEL, X, Y, Z]], ending)
                .with_padded_runs(multiple)
        }
    }
}

/// A weight gradient whose columns count the taps, with each one's channels padded to a multiple.
pub(super) fn weights_product(
    form: &Form,
    tile: Tile,
    multiple: usize,
    loading: Loading,
) -> Product {
    let output = output(form, Taps::InColumns(multiple));
    let extents = Extents {
        batch: form.groups(),
        rows: form.filters(),
        columns: output.columns(),
        depth: form.windows(),
    };
    Product::new(tile, extents, form.depth(), output, loading)
}

/// The forms that one launch computes.
#[derive(Clone)]
pub(super) struct Phases {
    /// The deepest, with the windows of the largest.
    pub form: Form,
    /// Deepest first. The last few may meet no tap.
    pub all: Vec<Form>,
}

impl Phases {
    /// A form that is no data gradient.
    pub fn one(form: Form) -> Self {
        Self { form, all: vec![form] }
    }

    /// Cuts a data gradient into some whose phases can be merged.
    fn bunches(whole: &Form) -> Outcome<Vec<Form>> {
        // The batch counts the phases too, and would pick the wrong channels of a bias.
        let is_suitable =
            whole.direction == Direction::BackwardData && whole.ending != Ending::Fused;
        let can_merge = |axes: &[usize]| (2..=MOST_PHASES).contains(&whole.phase_count(axes));
        let is_by_planes = can_merge(&[Y, X]);
        Declined::unless(
            is_suitable && (is_by_planes || can_merge(&[X])),
            "has no phases to merge",
        )?;
        whole.unstrided(if is_by_planes { &[Z] } else { &[Z, Y] })
    }

    /// All those of a data gradient that has a few, and one along the depth.
    fn merged(whole: &Form) -> Outcome<Self> {
        let (mut all, lattices) = (whole.phases()?, whole.lattices());
        all.retain(|phase| phase.taps() > 0);
        all.sort_by_key(|phase| std::cmp::Reverse(phase.taps()));
        let deepest = *all.first().ok_or(Declined::new("has nothing to multiply"))?;
        let blank = |&y| Form { y, w: deepest.w.narrowed(X, 0..0), ..deepest };
        let blanks =
            Vec::from_iter(lattices.iter().filter(|&y| all.iter().all(|it| it.y != *y)).map(blank));
        all.extend(blanks);
        Ok(Self { form: Form { y: lattices[0], ..deepest }, all })
    }

    /// A product that has all the phases, whose depths `depth` gives.
    pub fn product(&self, tile: Tile, depth: impl Fn(&Form) -> usize, loading: Loading) -> Product {
        let (form, is_merged) = (&self.form, self.all.len() > 1);
        let lattice = |Form { y, .. }: &Form| Lattice {
            offset: (y.at.offset - form.y.at.offset) / y.element.size() as isize,
            extents: [X, Y].map(|axis| y.shape[axis] as u32),
        };
        let output = output(form, Taps::InBatch)
            .with_lattices(self.all.iter().filter(|_| is_merged).map(lattice));
        let extents = Extents {
            batch: form.groups(),
            rows: form.windows(),
            columns: form.filters(),
            depth: depth(form),
        };
        let mut product = Product::new(tile, extents, form.depth(), output, loading);
        product.later_depths = self.all[1..].iter().map(depth).collect();
        product.loading.traffic += (self.all.len() - 1) * form.y.bytes();
        product
    }

    /// A data gradient takes a launch for every few of its phases or for each, whichever is quicker.
    pub fn write(
        plan: &mut Plan<'_>,
        whole: &Form,
        write: impl Fn(&mut Plan<'_>, &Self) -> Outcome,
    ) -> Outcome {
        let apart = plan
            .part(|plan| each_phase(plan, whole, |plan, &phase| write(plan, &Self::one(phase))));
        let merged = Self::bunches(whole).and_then(|bunches| {
            plan.part(|plan| {
                delay_for_gaps(plan, whole);
                bunches.iter().try_for_each(|bunch| match bunch.taps() {
                    0 => fill(plan, bunch.x, bunch.ending),
                    _ => plan.nest(|plan| write(plan, &Self::merged(bunch)?)),
                })
            })
        });
        plan.append_quickest(vec![merged, apart])
    }
}
