//! The launch of pooling.hip.

use wavelane_hal::Access;
use wavelane_primitives::Teams;

use super::axis::Axis;
use super::{Job, Kind};
use crate::layers::WindowKernel;
use crate::layers::image::{CHANNELS, Grid, Walk};
use crate::{Dnn, Result};

const PACK_BYTES: usize = 16;
/// The channels of a thread that reads them one by one.
const LANES: usize = 4;
/// The threads that keep one compute unit busy.
const THREADS_PER_UNIT: usize = 1024;
/// A thread adds up this many terms in plain arithmetic.
const SHORT_SUM: usize = 128;

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    walk: Walk,
    source: Grid,
    target: Grid,
    indices: Grid,
    axes: [Axis; 3],
    channels: usize,
    divisor: usize,
    teams: Teams,
    column_bits: u32,
    kind: Kind,
    has_long_sums: u32,
    is_dilated: u32,
}

/// # Safety
/// The job has been checked, and these are its tensors.
pub(super) unsafe fn run(dnn: &Dnn, job: &Job, accesses: &[Access<'_>]) -> Result<()> {
    let &Job { kind, pass, axes, source, target, indices } = job;
    let (element, pack) = (target.element, PACK_BYTES / target.element.size());
    let is_packed = [source, target].iter().chain(&indices).all(|image| image.has_packs(pack));
    let walk = Walk::new(&target, if is_packed { pack } else { LANES });

    let ([depths, rows, columns], terms) = (job.reach(), job.terms());
    let busy = dnn.stream().device().properties().compute_units as usize * THREADS_PER_UNIT;
    let wanted = busy.div_ceil(walk.count).min(terms / 4).clamp(1, Teams::USUAL_THREADS);
    let (teams, abreast) = if source.is_channels_last() {
        let teams = Teams::interleaved(wanted, walk.count.min(8));
        (teams, teams.size() / (depths * rows).next_power_of_two().min(teams.size()))
    } else {
        // Neighbouring threads should read neighbouring columns, once a window's rows are long.
        let teams = Teams::contiguous(wanted.max((columns / 4).min(32)));
        (teams, columns.next_power_of_two().min(teams.size()))
    };
    let params = Params {
        walk,
        source: source.grid,
        target: target.grid,
        indices: Grid::or_absent(indices),
        axes,
        channels: target.shape[CHANNELS],
        divisor: job.uniform_divisor().unwrap_or(0),
        teams,
        column_bits: abreast.ilog2(),
        kind,
        has_long_sums: (terms / teams.size() > SHORT_SUM).into(),
        is_dilated: axes.iter().any(|axis| axis.dilation.get() > 1).into(),
    };
    let kernel = (&*dnn.layers, WindowKernel::Pool { element, pass, is_packed });
    // SAFETY: the axes keep within both shapes, and the indices are only compared.
    Ok(unsafe { dnn.context.launch(kernel, teams.geometry(walk.count), &params, accesses) }?)
}
