//! The launch of pooling.hip.

use wavelane_hal::Access;
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::Teams;

use super::axis::Axis;
use super::{Job, Kind};
use crate::layers::WindowKernel;
use crate::layers::image::{CHANNELS, Grid, Walk};
use crate::{Dnn, Result};

use wavelane_primitives::PACK_BYTES;
/// The channels of a thread that reads them one by one.
const LANES: usize = 4;
/// The threads that keep one compute unit busy.
const THREADS_PER_UNIT: usize = 1024;
/// A thread adds up this many terms in plain arithmetic.
const SHORT_SUM: usize = 128;

/// Places and offsets below this leave room for the kernel's sums of a few in 32 bits.
const SMALL: usize = 1 << 29;

/// How a kernel reads its channels, and counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Width {
    Packs,
    Elements,
    /// Elements, with 64-bit places and long sums.
    Large,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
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
    is_dilated: u32,
    is_flat: u32,
}

/// # Safety
/// The job has been checked, and these are its tensors.
pub(super) unsafe fn run(dnn: &Dnn, job: &Job, accesses: &[Access<'_>]) -> Result<()> {
    let &Job { kind, pass, axes, source, target, indices } = job;
    let (element, pack) = (target.element, PACK_BYTES / target.element.size());
    let images = || [&source, &target].into_iter().chain(&indices);
    let is_small = images().all(|image| image.span() < SMALL)
        && axes.iter().all(|axis| axis.span() < SMALL)
        && job.terms() < SMALL;
    let is_packed =
        is_small && job.terms() <= SHORT_SUM && images().all(|image| image.has_packs(pack));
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
        divisor: job.uniform_divisor().filter(|&count| count < SMALL).unwrap_or(0),
        teams,
        column_bits: abreast.ilog2(),
        kind,
        is_flat: ([axes[0].pixels, axes[0].windows, axes[0].before] == [1, 1, 0]).into(),
        is_dilated: axes.iter().any(|axis| axis.dilation.get() > 1).into(),
    };
    let width = match is_packed {
        true => Width::Packs,
        false if is_small && terms / teams.size() <= SHORT_SUM => Width::Elements,
        false => Width::Large,
    };
    let kernel = (&*dnn.layers, WindowKernel::Pool { element, pass, width });
    // SAFETY: the axes keep within both shapes, and the indices are only compared.
    Ok(unsafe { dnn.context.launch(kernel, teams.geometry(walk.count), &params, accesses) }?)
}
