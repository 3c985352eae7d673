//! The step that adds up the partial results of a direct kernel, converts, or fills.

use wavelane_hal::{DevicePtr, ElementType, Geometry};
use wavelane_kcache::select::Declined;
use wavelane_kcache::select::cost::{bytes_to_seconds, overlapped};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::Ending;
use wavelane_primitives::EpilogueParams;
use wavelane_primitives::counting::{Divisor, Walk};
use wavelane_primitives::plan::{Outcome, Plan, Running};
use wavelane_primitives::product::usual_result;

use super::{ELEMENTS, HALVES, template};
use crate::form::LARGEST_INDEX;
use crate::tensor::{CHANNEL, Channels, Parts, Tensor};

static SOURCE: Source = embed!("transfer.hip");
const THREADS: usize = 256;
/// A compute unit wants about this many threads before their loads hide each other.
const THREADS_PER_UNIT: usize = 512;
/// Of the parts of one element. A block then still reads whole sectors.
const MOST_SHARERS: usize = 32;

/// What a thread adds up.
#[derive(Clone, Copy, PartialEq)]
enum Grain {
    Pack,
    /// For many parts of a result whose packs would not fill the device.
    Element,
}

impl Grain {
    fn elements(self, into: ElementType) -> usize {
        match self {
            Self::Pack if into.size() == 2 => 8,
            Self::Pack => 4,
            Self::Element => 1,
        }
    }

    fn parts_at_once(self) -> usize {
        if self == Self::Pack { 2 } else { 16 }
    }
}

fn kernel(from: ElementType, into: ElementType, grain: Grain) -> Kernel {
    template(&SOURCE, "wl::Transfer")
        .with_params::<Params>()
        .with_type("From", from)
        .with_type("Into", into)
        .with_int("pack", grain.elements(into) as u32)
        .with_int("parts_at_once", grain.parts_at_once() as u32)
}

pub(super) fn kernels() -> impl Iterator<Item = Kernel> {
    let same = ELEMENTS.map(usual_result).map(|element| (element, element));
    let pairs = same.into_iter().chain(HALVES.map(|half| (half.compute(), half)));
    pairs.flat_map(|(from, into)| [Grain::Pack, Grain::Element].map(|it| kernel(from, into, it)))
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    epilogue: EpilogueParams,
    from: DevicePtr,
    into: DevicePtr,
    part_stride: usize,
    packs: Walk<4>,
    from_stride: i32,
    into_stride: i32,
    channel_step: u32,
    parts: u32,
    packs_in_block: Divisor,
    sharers: u32,
}

/// `into` has the shape of the parts.
pub(in crate::solvers) fn write(
    plan: &mut Plan<'_>,
    parts: Parts,
    into: Tensor,
    ending: Ending,
) -> Outcome {
    let from = parts.first;
    let largest = from.span().max(into.span()).max(into.len());
    Declined::unless(largest <= LARGEST_INDEX, "cannot copy a tensor this large")?;
    let bytes = from.bytes().saturating_mul(parts.count).saturating_add(into.bytes());
    let (costs, units) = (&plan.costs.conv, plan.device.compute_units as usize);
    let long = (0..6).filter(|&axis| into.shape[axis] > 1);
    let line = long.min_by_key(|&axis| into.strides[axis].unsigned_abs()).unwrap_or(CHANNEL);
    let threads = units * THREADS_PER_UNIT;
    let fills_device = into.len() >= threads * Grain::Pack.elements(into.element);
    let grain = if fills_device || parts.count < 4 { Grain::Pack } else { Grain::Element };
    let (pack, turns) = (grain.elements(into.element), parts.count.div_ceil(grain.parts_at_once()));
    let sharers = match grain {
        Grain::Pack => 1,
        Grain::Element => (2 * threads / into.len().max(1)).min(turns).clamp(1, MOST_SHARERS),
    };
    let sharers = sharers.next_power_of_two();
    let streaming = costs.transfer_streaming * bytes_to_seconds(plan.device, bytes);
    let waiting = costs.transfer_turn * turns.div_ceil(sharers) as f64;
    plan.launch(costs.transfer_seconds + overlapped([streaming, waiting]), move || {
        let mut axes = [0, 1, 2, 3, 4, 5].map(|axis| {
            let steps = [from.strides[axis], into.strides[axis], into.channel_step(axis), 0];
            (into.shape[axis], steps)
        });
        let (length, [from_stride, into_stride, channel_step, _]) = axes[line];
        let steps = [from_stride, into_stride, channel_step, -1].map(|step| step * pack as isize);
        axes[line] = (length.div_ceil(pack), steps);
        let packs = Walk::sorted([0, 0, 0, length as isize], &axes, 0);
        let blocks = packs.count().div_ceil(THREADS / sharers);
        let params = move |running: &Running<'_>| {
            Ok(Params {
                epilogue: running.epilogue(ending).params(into.element),
                from: running.address(&from),
                into: running.address(&into),
                part_stride: parts.stride,
                packs,
                from_stride: from_stride as i32,
                into_stride: into_stride as i32,
                channel_step: channel_step as u32,
                parts: parts.count as u32,
                packs_in_block: Divisor::new(THREADS / sharers),
                sharers: sharers as u32,
            })
        };
        let geometry = Geometry::strided(blocks, THREADS as u32).starting_early();
        (kernel(from.element, into.element, grain), geometry, params)
    });
    Ok(())
}
