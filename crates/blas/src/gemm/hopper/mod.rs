//! The solvers for Hopper's tensor cores, whose operands come through its TMA.

mod cost;
mod input;
mod plan;
mod repack;
mod schedule;

use wavelane_hal::{Architecture, ElementType, Properties};
use wavelane_kcache::select::{Accuracy, Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Source, embed};
use wavelane_primitives::tiling::{HopperTile, MainLoop, mappable_strides};

use super::merge::Merging;
use super::problem::{Orders, Problem};
use input::Input;
use plan::Design;
use repack::{Parts, Repack};
use schedule::{Kind, Schedule, can_pair};

static WARPGROUP_SOURCE: Source = embed!("gemm_hopper.hip");
static DOUBLE_SOURCE: Source = embed!("gemm_double.hip");

fn kernel(element: ElementType, tile: &HopperTile, orders: Orders, kind: Kind) -> Kernel {
    let template = match tile.main_loop {
        MainLoop::Double { .. } => {
            Kernel::template(&DOUBLE_SOURCE, "wl::hopper::GemmDouble").with_params::<plan::Params>()
        }
        _ => Kernel::template(&WARPGROUP_SOURCE, "wl::hopper::GemmHopper")
            .with_params::<plan::Params>(),
    };
    let kernel = orders.configure(tile.configure(template, element));
    if kind == Kind::Paired {
        kernel.with_flag("paired", true).with_option("-DWL_PAIRED")
    } else {
        kernel
    }
}

/// Whether a neighbour is within a few percent of this kernel, which is then not worth a new
/// shape's wait for the compiler.
fn is_left_to_tuning(tile: &HopperTile, kind: Kind) -> bool {
    match (tile.main_loop, [tile.rows, tile.columns]) {
        (MainLoop::Narrow, [_, 128]) => kind == Kind::Paired,
        (MainLoop::Narrow, shape) => matches!(shape, [64, 256] | [128, 64]),
        (MainLoop::Double { .. }, shape) => matches!(shape, [16 | 32, 64] | [32, 32]),
        (MainLoop::Split | MainLoop::Widened, _) => false,
    }
}

/// One solver for each [`MainLoop`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hopper {
    Narrow,
    Split,
    Double,
}

impl Hopper {
    fn elements(self) -> &'static [ElementType] {
        match self {
            Self::Narrow => &[ElementType::F16, ElementType::Bf16],
            Self::Split => &[ElementType::F32],
            Self::Double => &[ElementType::F32, ElementType::F64],
        }
    }

    fn tiles(self) -> impl Iterator<Item = &'static HopperTile> {
        let (tiles, more) = match self {
            Self::Narrow => (HopperTile::ALL, HopperTile::BETWEEN),
            Self::Split => (HopperTile::SPLIT, &[][..]),
            Self::Double => (HopperTile::DOUBLE, &[][..]),
        };
        tiles.iter().chain(more)
    }

    fn parts(self) -> Parts {
        if self == Self::Split { Parts::Split } else { Parts::Whole }
    }
}

impl Solver<Problem> for Hopper {
    fn name(&self) -> &'static str {
        match self {
            Self::Narrow => "hopper",
            Self::Split => "hopper-split",
            Self::Double => "hopper-double",
        }
    }

    fn offers(
        &self,
        &problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        let Problem { element, extents, c, .. } = problem;
        HopperTile::check_extents(extents, device)?;
        Declined::unless(self.elements().contains(&element), "takes other types")?;
        let input = |operand, lines| Input::new(&problem, operand, lines, self.parts());
        let inputs = [input(&problem.a, extents.rows)?, input(&problem.b, extents.columns)?];
        let output_shape = [extents.columns, extents.rows, extents.batch];
        let output_strides = [c.within_line, c.between_lines, c.between_members.unwrap_or(0)];
        let output_strides = mappable_strides(element, output_shape, output_strides)
            .filter(|_| c.is_aligned && problem.output == element && *self == Self::Narrow);
        let accuracy = if *self == Self::Split { Accuracy::Split } else { Accuracy::Full };

        let mut offers = Vec::new();
        for tile in self.tiles() {
            for schedule in Schedule::all(&problem, tile, &inputs, device) {
                let merging = Merging::of(&schedule.grid, [tile.rows, tile.columns], device);
                let design = Design { problem, tile, schedule, inputs, merging, output_strides };
                let name = format_args!("{tile}{}", schedule.kind.suffix());
                let offer = Offer::new(name, design.seconds(device), move |it| design.prepare(it));
                let offer =
                    offer.workspace(design.workspace()).accuracy(accuracy).architecture_specific();
                let is_rare = is_left_to_tuning(tile, schedule.kind);
                offers.push(if is_rare { offer.tuning_only() } else { offer });
            }
        }
        Ok(offers)
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let mut kernels = Vec::new();
        for &element in self.elements().iter().filter(|_| target.is_hopper()) {
            kernels.push(Repack::kernel(element, self.parts()));
            for tile in self.tiles() {
                for kind in [Kind::Whole].into_iter().chain(can_pair(tile).then_some(Kind::Paired))
                {
                    kernels.extend(Orders::all().map(|orders| kernel(element, tile, orders, kind)));
                }
            }
        }
        kernels
    }
}
