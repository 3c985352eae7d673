//! Plans the launches of engine.h: how wide its accesses are, and how threads share the lines.

use wavelane_hal::{DevicePtr, Properties};
use wavelane_kcache::Result;

use super::function::{Job, Variant};
use super::space::{AxisGroup, AxisTable, Offsets, Space};
use super::{Accesses, DeviceFunction, EngineKernel, Radix, Teams};
use crate::Context;

/// The threads that keep one compute unit busy.
const THREADS_PER_UNIT: usize = 1024;
/// Neighbouring threads should cover a cache line.
const LINE_BYTES: usize = 128;
/// The values in the largest of totals.h's structs.
const TOTAL_VALUES: usize = 3;
/// From this length on, a map's odd elements are worth a launch of their own.
const LONG_MAP: usize = 1 << 18;

/// Mirrors `Phase` in engine.h.
#[derive(Clone, Copy)]
#[repr(u32)]
enum Phase {
    Whole,
    Share,
    Merge,
    Map,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params<F, const N: usize> {
    axes: AxisTable<N>,
    along: AxisGroup<N>,
    across: AxisGroup<N>,
    sources: [DevicePtr; N],
    target: DevicePtr,
    totals: DevicePtr,
    line_groups: Radix,
    shares: usize,
    chunks: usize,
    line_step: isize,
    teams: Teams,
    phase: Phase,
    repeated: u64,
    function: F,
}

/// # Safety
/// As for [`Context::run_lines`].
pub(super) unsafe fn run<F: Copy, const N: usize>(
    context: &Context,
    device_function: &'static DeviceFunction,
    function: F,
    mut space: Space<N>,
    accesses: Accesses<'_>,
) -> Result<()> {
    let (job, element, is_across) = (device_function.job, space.element, space.is_across);
    let reduces = job.reduction().is_some();
    if space.across.count() == 0 || (space.along.count() == 0 && !reduces) {
        return Ok(());
    }
    let finest = space.near_and_far()[0].finest();
    let leaves_odd_ones =
        job == Job::Elementwise && space.along.0.len() == 1 && finest.extent >= LONG_MAP;
    let fits = |&pack: &usize| {
        (leaves_odd_ones || finest.extent.is_multiple_of(pack))
            && space.is_aligned_to(pack, !reduces)
    };
    let pack = device_function.packs(element, is_across).find(fits).unwrap_or(1);
    if !finest.extent.is_multiple_of(pack) {
        let odd_ones = split_off(&mut space, finest.extent / pack * pack);
        // SAFETY: the caller's promise, for a part of the indices.
        unsafe { run(context, device_function, function, odd_ones, accesses.clone()) }?;
    }

    let lines = space.across.count();
    let near = if is_across { &mut space.across } else { &mut space.along };
    near.0[0] = near.0[0].in_groups_of(pack);
    let variant = Variant { function: device_function, element, pack, is_across };
    let bytes_per_share = lines.saturating_mul(TOTAL_VALUES * element.compute().size());
    let affordable =
        context.workspace().limit().map_or(usize::MAX, |limit| limit / bytes_per_share);
    let (groups, packs) = (space.across.count(), space.along.count());
    let (teams, shares) =
        divide(&variant, context.device().properties(), [groups, packs], affordable);

    let mut axes = AxisTable::new();
    let along = space.along.params(&mut axes, 0);
    let across = space.across.params(&mut axes, along.end);
    let params = Params {
        axes,
        along,
        across,
        sources: space.inputs,
        target: space.output.unwrap_or(DevicePtr::NULL),
        totals: DevicePtr::NULL,
        line_groups: Radix::new(groups),
        shares,
        chunks: packs.div_ceil(teams.size() * variant.unroll() * shares),
        line_step: finest.strides.line,
        teams,
        phase: Phase::Whole,
        repeated: (0..N).map(|i| u64::from(finest.strides.inputs[i] == 0) << i).sum(),
        function,
    };
    let kernel = (&*context.kernels, EngineKernel::Function(variant));
    if shares == 1 || !reduces {
        // SAFETY: the caller's promise.
        return unsafe {
            context.launch(kernel, teams.geometry(groups * shares), &params, &accesses)
        };
    }
    context.with_scratch(shares * bytes_per_share, |scratch| {
        let scratch = scratch.map(|bytes| bytes.access());
        let accesses = Accesses::from_iter(accesses.iter().copied().chain(scratch));
        let totals = scratch.map_or(DevicePtr::NULL, |scratch| scratch.address());
        let in_phase = |phase, teams| Params { totals, phase, teams, ..params };
        let merging = Teams::contiguous(shares.div_ceil(4).min(Teams::USUAL_THREADS));
        let steps = [
            (Phase::Share, teams, groups * shares),
            (Phase::Merge, merging, lines),
            (Phase::Map, teams, groups * shares),
        ];
        steps[..2 + usize::from(job.maps())].iter().try_for_each(|&(phase, teams, tasks)| {
            // SAFETY: the caller's promise, and the scratch has a total for each share of each line.
            unsafe {
                context.launch(kernel, teams.geometry(tasks), &in_phase(phase, teams), &accesses)
            }
        })
    })
}

/// Leaves a space of one axis its first `count` indices, and returns the rest.
fn split_off<const N: usize>(space: &mut Space<N>, count: usize) -> Space<N> {
    let (mut rest, start) =
        (space.clone(), Offsets::ZERO.advanced(space.along.finest().strides, count));
    rest.inputs = std::array::from_fn(|i| space.at(space.inputs[i], start.inputs[i]));
    rest.output = space.output.map(|output| space.at(output, start.output));
    rest.along.0[0].extent -= count;
    space.along.0[0].extent = count;
    rest
}

/// The teams, and how many of them share each of `groups` lines or packs of lines. A line has
/// `packs` positions, and a reduction has scratch memory for `affordable` shares.
fn divide(
    variant: &Variant,
    device: &Properties,
    [groups, packs]: [usize; 2],
    affordable: usize,
) -> (Teams, usize) {
    let busy = device.compute_units as usize * THREADS_PER_UNIT;
    let (unroll, job) = (variant.unroll(), variant.function.job);
    let one_chunk_each = packs.div_ceil(unroll).max(1);
    let abreast = (LINE_BYTES / (variant.pack * variant.element.size())).min(32);
    let teams_of = |most: usize| match variant.is_across {
        true => Teams::interleaved(one_chunk_each.min(most), abreast.min(groups)),
        false => Teams::contiguous(one_chunk_each.max(packs.min(4)).min(most)),
    };
    let chunks = |teams: Teams| packs.div_ceil(teams.size() * unroll).max(1);
    let usual = teams_of(Teams::USUAL_THREADS);
    let shares_to_fill =
        |times: usize| (times * busy).div_ceil(groups.saturating_mul(usual.size()));

    if job.reduction().is_none() {
        // A line's constants are worked out by each thread, which should then have some work.
        let turns = match job {
            Job::Elementwise => 1,
            _ if variant.is_across => 8,
            _ => 2,
        };
        return (usual, chunks(usual).div_ceil(turns).max(shares_to_fill(2).min(chunks(usual))));
    }

    // Across lines, merging a team costs as much for each line of a pack, so it is only as large
    // as keeps the GPU busy and one thread's sum short.
    let alone = match variant.is_across {
        true => teams_of((2 * busy).div_ceil(groups).max(packs.isqrt() / 16)),
        false => teams_of(variant.threads()),
    };
    let shares = shares_to_fill(if variant.is_across { 1 } else { 2 })
        .min(chunks(usual) / 2)
        .min(affordable);
    let fills_alone = groups.saturating_mul(alone.size()) >= busy * 9 / 10;
    if fills_alone || chunks(alone) <= 4 || shares < 2 { (alone, 1) } else { (usual, shares) }
}
