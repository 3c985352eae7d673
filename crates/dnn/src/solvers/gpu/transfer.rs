//! The step that adds up the partial results of a direct kernel, converts, or fills.

use wavelane_hal::{DevicePtr, ElementType, Geometry};
use wavelane_kcache::select::Declined;
use wavelane_kcache::select::cost::{bytes_to_seconds, overlapped};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::Ending;
use wavelane_primitives::EpilogueParams;
use wavelane_primitives::counting::Walk;
use wavelane_primitives::plan::{Outcome, Plan, Running};
use wavelane_primitives::product::usual_result;

use super::{ELEMENTS, template};
use crate::form::LARGEST_INDEX;
use crate::tensor::{CHANNEL, Channels, Parts, Tensor};

static SOURCE: Source = embed!("transfer.hip");
const THREADS: usize = 256;
/// A compute unit wants about this many threads before their loads hide each other.
const THREADS_PER_UNIT: usize = 512;
/// The narrowest wave.
const MOST_LANES: usize = 32;

fn kernel(from: ElementType, into: ElementType) -> Kernel {
    template(&SOURCE, "wl::Transfer")
        .with_params::<Params>()
        .with_type("From", from)
        .with_type("Into", into)
}

pub(super) fn kernels() -> impl Iterator<Item = Kernel> {
    let same = ELEMENTS.map(usual_result).map(|element| kernel(element, element));
    same.into_iter()
        .chain([ElementType::F16, ElementType::Bf16].map(|half| kernel(half.compute(), half)))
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
    lanes_log_2: u32,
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
    let pack = if into.element.size() == 2 { 8 } else { 4 };
    let long = (0..6).filter(|&axis| into.shape[axis] > 1);
    let line = long.min_by_key(|&axis| into.strides[axis].unsigned_abs()).unwrap_or(CHANNEL);
    let packs = into.len() / into.shape[line].max(1) * into.shape[line].div_ceil(pack);
    let wanted = (units * THREADS_PER_UNIT / packs.max(1)).min(parts.count / 2);
    let lanes_log_2 = wanted.clamp(1, MOST_LANES).ilog2();
    let streaming = costs.transfer_streaming * bytes_to_seconds(plan.device, bytes);
    let waiting = costs.transfer_turn * (parts.count >> lanes_log_2) as f64;
    plan.launch(costs.transfer_seconds + overlapped([streaming, waiting]), move || {
        let mut axes = [0, 1, 2, 3, 4, 5].map(|axis| {
            let steps = [from.strides[axis], into.strides[axis], into.channel_step(axis), 0];
            (into.shape[axis], steps)
        });
        let (length, [from_stride, into_stride, channel_step, _]) = axes[line];
        let steps = [from_stride, into_stride, channel_step, -1].map(|step| step * pack as isize);
        axes[line] = (length.div_ceil(pack), steps);
        let packs = Walk::sorted([0, 0, 0, length as isize], &axes, 0);
        let blocks = (packs.count() << lanes_log_2).div_ceil(THREADS);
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
                lanes_log_2,
            })
        };
        let geometry = Geometry::strided(blocks, THREADS as u32).starting_early();
        (kernel(from.element, into.element), geometry, params)
    });
    Ok(())
}
