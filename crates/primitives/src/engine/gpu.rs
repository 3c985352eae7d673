//! Plans the launches of engine.h: how wide its accesses are, and how threads share the lines.

use smallvec::SmallVec;
use wavelane_hal::{Access, DevicePtr, Properties};
use wavelane_kcache::{Result, apply, mirrored};

use super::function::{Fit, Job, Variant};
use super::space::{AxisGroup, AxisTable, Offsets, PACK_BYTES, Space, empty_table};
use super::{Accesses, DeviceFunction, EngineKernel, Radix, Teams};
use crate::Context;

/// What neighbouring threads should cover of neighbouring lines.
const ABREAST_BYTES: usize = 512;
/// The values in the largest of totals.h's structs.
const TOTAL_VALUES: usize = 3;
/// The kernel counts the positions along a line in 32 bits. Longer ones take several launches.
const LONGEST_PIECE: usize = 1 << 30;
/// A line of this many packs is worth having its ends moved element by element.
const RAGGED_PACKS: usize = 8;
/// From this length on, a map's odd elements are worth a launch of their own.
const LONG_MAP: usize = 1 << 18;

/// Mirrors `Phase` in engine.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(u32)]
enum Phase {
    Whole,
    Share,
    Merge,
    Map,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Work<const N: usize> {
    axes: AxisTable<N>,
    along: AxisGroup<N>,
    across: AxisGroup<N>,
    sources: [DevicePtr; N],
    target: DevicePtr,
    totals: DevicePtr,
    line_groups: Radix,
    shares: u32,
    first_share: u32,
    stored_shares: u32,
    chunks: u32,
    length: u32,
    line_step: isize,
    teams: Teams,
    phase: Phase,
    repeated: u32,
    dense: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params<F, const N: usize> {
    work: Work<N>,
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
    let whole = PACK_BYTES / element.size();
    let suits = |fit: &Fit| match fit {
        Fit::Straddling => space.has_straddling_packs(whole),
        _ => finest.extent >= RAGGED_PACKS * whole && space.is_evenly_misaligned(whole),
    };
    let fit = device_function.odd_fit().filter(|fit| pack == 1 && suits(fit)).unwrap_or(Fit::Whole);
    if !finest.extent.is_multiple_of(pack) {
        let odd_ones = split_off(&mut space, finest.extent / pack * pack);
        // SAFETY: the caller's promise, for a part of the indices.
        unsafe { run(context, device_function, function, odd_ones, accesses.clone()) }?;
    }

    let lines = space.across.count();
    let near = if is_across { &mut space.across } else { &mut space.along };
    let pack = if fit == Fit::Whole { pack } else { whole };
    near.0[0].extent += if fit == Fit::Ragged { pack - 1 } else { 0 };
    // The positions of a space that is straddled stay elements.
    let [in_position, positions_in_pack] =
        if fit == Fit::Straddling { [1, pack] } else { [pack, 1] };
    near.0[0] = near.0[0].in_groups_of(in_position);
    let variant = Variant { function: device_function, element, pack, is_across, fit };
    let bytes_per_share = lines.saturating_mul(TOTAL_VALUES * element.compute().size());
    let affordable =
        context.workspace().limit().map_or(usize::MAX, |limit| limit / bytes_per_share);
    let (groups, mut pieces) = (space.across.count(), SmallVec::<[_; 1]>::new());
    cut(space, &mut pieces);
    let sizes = [groups, pieces[0].along.count() / positions_in_pack];
    let (teams, shares) =
        divide(&variant, context.device().properties(), sizes, affordable / pieces.len());
    let stored_shares = shares * pieces.len();

    let launch = |phase, teams: Teams, tasks, piece: usize, totals, accesses: &[Access<'_>]| {
        let (space, mut axes): (&Space<N>, _) = (&pieces[piece], empty_table());
        let along = space.along.params(element.size(), &mut axes, 0);
        let in_share = teams.size() * variant.unroll() * positions_in_pack * shares;
        let bits = |holds: &dyn Fn(usize) -> bool| (0..N).map(|i| u32::from(holds(i)) << i).sum();
        let work = Work {
            across: space.across.params(element.size(), &mut axes, along.end),
            axes,
            along,
            sources: space.inputs,
            target: space.output.unwrap_or(DevicePtr::NULL),
            totals,
            line_groups: Radix::new(groups),
            shares: shares as u32,
            first_share: (piece * shares) as u32,
            stored_shares: stored_shares as u32,
            chunks: space.along.count().div_ceil(in_share) as u32,
            length: finest.extent as u32,
            line_step: finest.strides.line,
            teams,
            phase,
            repeated: bits(&|i| finest.strides.inputs[i] == 0),
            dense: bits(&|i| {
                fit == Fit::Straddling
                    && space.is_dense(space.inputs[i], |strides| strides.inputs[i])
            }),
        };
        let params = Params { work, function };
        let kernel = (&*context.kernels, EngineKernel::Function(variant));
        // SAFETY: the caller's promise, and the scratch has a total for each share of each line.
        unsafe { context.launch(kernel, teams.geometry(tasks), &params, accesses) }
    };
    let each_piece = |phase, totals, accesses: &[Access<'_>]| {
        (0..pieces.len())
            .try_for_each(|piece| launch(phase, teams, groups * shares, piece, totals, accesses))
    };
    if stored_shares == 1 || !reduces {
        return each_piece(Phase::Whole, DevicePtr::NULL, &accesses);
    }
    context.with_scratch(stored_shares * bytes_per_share, |scratch| {
        let scratch = scratch.map(|bytes| bytes.access());
        let accesses = Accesses::from_iter(accesses.iter().copied().chain(scratch));
        let totals = scratch.map_or(DevicePtr::NULL, |scratch| scratch.address());
        let merging = Teams::contiguous(stored_shares.div_ceil(4).min(Teams::USUAL_THREADS));
        each_piece(Phase::Share, totals, &accesses)?;
        launch(Phase::Merge, merging, lines, 0, totals, &accesses)?;
        if job.maps() { each_piece(Phase::Map, totals, &accesses) } else { Ok(()) }
    })
}

/// Halves the lines until the kernel can count their positions.
fn cut<const N: usize>(mut space: Space<N>, pieces: &mut SmallVec<[Space<N>; 1]>) {
    if space.along.count() <= LONGEST_PIECE {
        return pieces.push(space);
    }
    let half = space.along.0[space.along.0.len() - 1].extent.div_ceil(2);
    let rest = split_off(&mut space, half);
    cut(space, pieces);
    cut(rest, pieces);
}

/// Leaves a space the first `count` indices of its lines' outermost axis, and returns the rest.
fn split_off<const N: usize>(space: &mut Space<N>, count: usize) -> Space<N> {
    let (mut rest, last) = (space.clone(), space.along.0.len() - 1);
    let start = Offsets::ZERO.advanced(space.along.0[last].strides, count);
    rest.inputs = std::array::from_fn(|i| space.at(space.inputs[i], start.inputs[i]));
    rest.output = space.output.map(|output| space.at(output, start.output));
    rest.along.0[last].extent -= count;
    space.along.0[last].extent = count;
    for own in [&mut space.along.0, &mut rest.along.0] {
        own.truncate(if own[last].extent == 1 { last.max(1) } else { last + 1 });
    }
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
    let busy = device.compute_units as usize * variant.resident();
    let (unroll, job) = (variant.unroll(), variant.function.job);
    let one_chunk_each = packs.div_ceil(unroll).max(1);
    let abreast = (ABREAST_BYTES / (variant.pack * variant.element.size())).min(64);
    let teams_of = |most: usize| match variant.is_across {
        true => Teams::interleaved(one_chunk_each.min(most), abreast.min(groups)),
        false => Teams::contiguous(one_chunk_each.max(packs.min(2)).min(most)),
    };
    let chunks = |teams: Teams| packs.div_ceil(teams.size() * unroll).max(1);
    let usual = teams_of(Teams::USUAL_THREADS);
    let shares_to_fill = |times: usize| (times * busy / groups.saturating_mul(usual.size())).max(1);

    if job.reduction().is_none() {
        // Each thread finds its line and that line's constants, and should then have some work.
        let turns = match job {
            Job::Elementwise if variant.pack == 1 => 4,
            Job::Elementwise => 1,
            _ if variant.is_across => 16,
            _ => 2,
        };
        return (usual, chunks(usual).div_ceil(turns).max(shares_to_fill(2).min(chunks(usual))));
    }

    // Across lines, merging a team costs as much for each line of a pack, so it is only as large
    // as keeps the GPU busy and one thread's sum short.
    let alone = match variant.is_across {
        true => teams_of((2 * busy).div_ceil(groups).max(packs.isqrt() / 16)),
        false => {
            // Small teams overlap their passes better, as long as their lines all stay in the cache.
            let line_bytes =
                packs * variant.pack * variant.element.size() * variant.function.inputs as usize;
            let cached = (busy * line_bytes).div_ceil((device.l2_cache / 2).max(1));
            teams_of(cached.next_power_of_two().clamp(Teams::USUAL_THREADS, variant.threads()))
        }
    };
    let shares = shares_to_fill(if variant.is_across { 1 } else { 2 })
        .min(chunks(usual) / 2)
        .min(affordable);
    let fills_alone = groups.saturating_mul(alone.size()) >= busy * 9 / 10;
    if fills_alone || chunks(alone) <= 4 || shares < 2 { (alone, 1) } else { (usual, shares) }
}
