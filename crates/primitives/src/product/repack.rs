//! Copies of the operands that a kernel cannot load where they lie.

use smallvec::SmallVec;
use wavelane_hal::{DevicePtr, ElementType, Geometry};
use wavelane_kcache::select::Declined;
use wavelane_kcache::select::cost::bytes_to_seconds;
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};

use super::{SPLIT_PLANES, template};
use crate::counting::Divisor;
use crate::plan::{OriginParams, Outcome, Parts, Plan, Running};
use crate::{PACK_BYTES, Place, Start, Tensor};

static SOURCE: Source = embed!("primitives/", "repack.hip");
const THREADS: u32 = 256;
/// When transposing, neighbouring threads take this many packs of a line, which fill whole sectors.
const PACKS_TOGETHER: usize = 4;
/// The device has at least this many times the memory of an operand's planes. They only buy speed,
/// and a workspace that has grown does not shrink.
const SPLIT_SHARE: usize = 16;

/// What a copy does to the elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Repacking {
    /// Nothing.
    Same,
    /// It converts fp8 to `bf16`, and 16 bits to `f32`. Both are exact.
    Widened,
    /// It splits `f32` into the planes of split.h.
    Split,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Axis {
    from_stride: isize,
    extent: Divisor,
    into_stride: u32,
    position_step: u32,
    member_step: u32,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct CopyParams {
    from: OriginParams,
    into: DevicePtr,
    axes: [Axis; 7],
    element_stride: isize,
    #[hip("rank line_length packs plane_packs")]
    counts: [u32; 4],
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    copies: [CopyParams; 2],
    blocks_of_first: u32,
}

impl Repacking {
    fn copied(self, element: ElementType) -> ElementType {
        match self {
            Self::Same => element,
            Self::Widened if element.is_fp8() => ElementType::Bf16,
            Self::Widened => element.compute(),
            Self::Split => ElementType::Bf16,
        }
    }

    /// Its kernel for this type.
    pub fn kernel(self, element: ElementType) -> Kernel {
        let kernel = template(&SOURCE, "wl::Repack").with_params::<Params>();
        kernel.with_type("Element", element).with_type("Into", self.copied(element))
    }

    /// Adds a launch for one [copy](Copies::add).
    pub fn write<const N: usize>(
        self,
        plan: &mut Plan<'_>,
        from: Tensor<Place, N>,
        order: [usize; N],
        pitch: usize,
    ) -> Outcome<Parts<N>> {
        let mut copies = Copies::new(self);
        let planes = copies.add(plan, from, order, pitch)?;
        copies.write(plan);
        Ok(planes)
    }
}

/// Copies of tensors of one type. Each two share a launch, which saves small products much.
#[must_use = "they are made by `write`"]
pub struct Copies<const N: usize> {
    repacking: Repacking,
    all: SmallVec<[Copying<N>; 2]>,
}

impl<const N: usize> Copies<N> {
    /// None so far.
    pub fn new(repacking: Repacking) -> Self {
        Self { repacking, all: SmallVec::new() }
    }

    /// A copy into scratch memory, with up to six axes in `order` from the finest. Each line is
    /// padded with zeros to whole packs, and has room for a multiple of `pitch` packs.
    pub fn add(
        &mut self,
        plan: &mut Plan<'_>,
        from: Tensor<Place, N>,
        order: [usize; N],
        pitch: usize,
    ) -> Outcome<Parts<N>> {
        let (element, is_split) =
            (self.repacking.copied(from.element), self.repacking == Repacking::Split);
        let (pack, count) = (PACK_BYTES / element.size(), if is_split { SPLIT_PLANES } else { 1 });
        let into = plan.scratch_copies(count, element, from.shape, order, pack * pitch);
        let is_small =
            into.stride / pack < Divisor::LIMIT / 4 && from.shape[order[0]] < Divisor::LIMIT;
        Declined::unless(is_small, "cannot repack an operand this large")?;
        let copying = Copying { from, into, order };
        Declined::unless(
            !is_split || copying.written_bytes() <= plan.device.global_memory / SPLIT_SHARE,
            "would take too much of the device's memory",
        )?;
        self.all.push(copying);
        Ok(into)
    }

    /// Adds their launches.
    pub fn write(self, plan: &mut Plan<'_>) {
        for own in self.all.chunks(2) {
            let moving: f64 = own.iter().map(|copying| copying.seconds(plan)).sum();
            let (repacking, count, pair) =
                (self.repacking, own.len(), [own[0], own[own.len() - 1]]);
            plan.launch(plan.costs.product.repack_seconds + moving, move || {
                let first = pair[0].walk();
                let walks = [first, if count == 2 { pair[1].walk() } else { first }];
                let blocks = walks.map(|(_, [_, _, threads, _])| threads.div_ceil(THREADS));
                let params = move |running: &Running<'_>| {
                    let copies = [0, 1].map(|it| {
                        let (Copying { from, into, order }, (axes, counts)) = (pair[it], walks[it]);
                        CopyParams {
                            from: running.origin(from.at, from.element.size(), 0),
                            into: running.address(&into.first),
                            axes,
                            element_stride: from.strides[order[0]],
                            counts,
                        }
                    });
                    Ok(Params { copies, blocks_of_first: blocks[0] })
                };
                let geometry =
                    Geometry::strided(blocks[..count].iter().sum::<u32>() as usize, THREADS);
                (repacking.kernel(pair[0].from.element), geometry.starting_early(), params)
            });
        }
    }
}

#[derive(Clone, Copy)]
struct Copying<const N: usize> {
    from: Tensor<Place, N>,
    into: Parts<N>,
    order: [usize; N],
}

impl<const N: usize> Copying<N> {
    fn written_bytes(&self) -> usize {
        self.into.count * self.into.stride * self.into.first.element.size()
    }

    fn transposes(&self) -> bool {
        self.from.strides[self.order[0]].unsigned_abs() > 1
    }

    fn seconds(&self, plan: &Plan<'_>) -> f64 {
        let costs = &plan.costs.product;
        let streaming =
            if self.transposes() { costs.repack_transposing } else { costs.repack_streaming };
        streaming * bytes_to_seconds(plan.device, self.from.bytes() + self.written_bytes())
    }

    /// The axes that threads count through, and the kernel's counts.
    fn walk(&self) -> ([Axis; 7], [u32; 4]) {
        let (Self { from, into: Parts { first: into, stride, .. }, order }, line) =
            (*self, self.order[0]);
        let pack = PACK_BYTES / into.element.size();
        let along = |axis: usize, step: usize, extent: usize| {
            let is_listed = axis == 0 && from.at.start == Start::Listed;
            Axis {
                from_stride: if is_listed {
                    0
                } else {
                    from.strides[axis].wrapping_mul(step as isize)
                },
                extent: Divisor::new(extent),
                into_stride: (into.strides[axis] as usize * step / pack) as u32,
                position_step: if axis == line { step as u32 } else { 0 },
                member_step: is_listed.into(),
            }
        };
        let packs = from.shape[line].div_ceil(pack);
        let together = if self.transposes() { packs.min(PACKS_TOGETHER) } else { packs };
        let others = order[1..].iter().map(|&axis| along(axis, 1, from.shape[axis]));
        let mut long: SmallVec<[_; 8]> =
            others.chain([along(line, together * pack, packs.div_ceil(together))]).collect();
        // Neighbouring threads then read neighbouring elements.
        long.sort_by_key(|axis| (axis.member_step, axis.from_stride.unsigned_abs()));
        long.insert(0, along(line, pack, together));
        long.retain(|axis| axis.extent.get() > 1);

        let axes = std::array::from_fn(|i| long.get(i).copied().unwrap_or(along(line, 0, 1)));
        let threads = long.iter().map(|axis| axis.extent.get()).product();
        (axes, [long.len(), from.shape[line], threads, stride / pack].map(|it| it as u32))
    }
}
