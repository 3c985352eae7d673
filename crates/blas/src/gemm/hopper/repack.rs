//! Giving TMA an operand: in place if it can address it, else through the workspace.

use wavelane_hal::{Access, DevicePtr, ElementType, Geometry, Properties, Stream, TensorMapSource};
use wavelane_kcache::select::Declined;
use wavelane_kcache::select::cost::{LAUNCH_SECONDS, bytes_to_seconds};
use wavelane_kcache::{Kernel, Launch, Loader, Result, Source, apply, embed, mirrored};
use wavelane_primitives::tiling::{Divisor, SPLIT_PLANES, mappable_strides};

static SOURCE: Source = embed!("repack.hip");
const THREADS: u32 = 256;
const PACK_BYTES: usize = 16;
/// TMA is much quicker on lines that start with a line of the cache.
const PACKS_IN_CACHE_LINE: usize = 8;

/// What TMA reads of each element.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parts {
    Whole,
    /// The planes of split.h, one after another along the last axis.
    Split,
}

impl Parts {
    pub fn count(self) -> usize {
        if self == Self::Split { SPLIT_PLANES } else { 1 }
    }
}

#[apply(mirrored!)]
#[derive(Debug, Clone, Copy)]
#[repr(C)]
struct Axis {
    from_stride: i64,
    into_stride: i64,
    extent: Divisor,
    position_step: u32,
}

/// Mirrors `Params` in repack.hip.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Repack {
    from: DevicePtr,
    into: DevicePtr,
    axes: [Axis; 4],
    element_stride: i64,
    line_length: u32,
    packs: u32,
    /// What one plane takes up, with the padding of its lines.
    plane_packs: u32,
}

impl Repack {
    pub fn kernel(element: ElementType, parts: Parts) -> Kernel {
        Kernel::template(&SOURCE, "wl::Repack")
            .with_params::<Repack>()
            .with_headers(wavelane_primitives::HEADERS)
            .with_type("Element", element)
            .with_flag("splits", parts == Parts::Split)
    }
}

/// How one operand reaches TMA. Its first axis runs along lines.
#[derive(Debug, Clone, Copy)]
pub struct Staging<const N: usize> {
    element: ElementType,
    parts: Parts,
    source: TensorMapSource<N>,
    repack: Option<Repack>,
}

impl<const N: usize> Staging<N> {
    pub fn new(
        element: ElementType,
        parts: Parts,
        mut shape: [usize; N],
        strides: [isize; N],
        is_aligned: bool,
    ) -> Result<Self, Declined> {
        let read = if parts == Parts::Split { ElementType::Bf16 } else { element };
        let staging = |shape, strides, repack| {
            let source =
                TensorMapSource { address: DevicePtr::NULL, element: read, shape, strides };
            Self { element, parts, source, repack }
        };
        let in_place = mappable_strides(element, shape, strides);
        if let Some(strides) = in_place.filter(|_| is_aligned && parts == Parts::Whole) {
            return Ok(staging(shape, strides, None));
        }

        let pack = PACK_BYTES / read.size();
        let unit =
            Axis { from_stride: 0, into_stride: 0, extent: Divisor::new(1), position_step: 0 };
        let (mut axes, mut packed, mut packs) = ([unit; 4], [1; N], 1usize);
        let mut room = 1usize;
        for axis in 0..N {
            let (step, position_step) = if axis == 0 { (pack, pack as u32) } else { (1, 0) };
            let extent = shape[axis].div_ceil(step);
            let from_stride = (strides[axis] as i64).wrapping_mul(step as i64);
            axes[axis] = Axis {
                from_stride,
                into_stride: (room * pack) as i64,
                extent: Divisor::new(extent),
                position_step,
            };
            packed[axis] = if axis == 0 { 1 } else { room * pack };
            packs = packs.saturating_mul(extent);
            let is_padded = axis == 0 && extent > 2 * PACKS_IN_CACHE_LINE;
            room = room.saturating_mul(if is_padded {
                extent.next_multiple_of(PACKS_IN_CACHE_LINE)
            } else {
                extent
            });
            Declined::unless(room < Divisor::LIMIT / 2, "cannot repack an operand this large")?;
        }
        // Neighbouring threads then read neighbouring elements.
        axes.sort_by_key(|axis| {
            axis.from_stride.unsigned_abs() / u64::from(axis.position_step.max(1))
        });
        let repack = Repack {
            from: DevicePtr::NULL,
            into: DevicePtr::NULL,
            axes,
            element_stride: strides[0] as i64,
            line_length: shape[0] as u32,
            packs: packs as u32,
            plane_packs: room as u32,
        };
        shape[N - 1] *= parts.count();
        Ok(staging(shape, packed, Some(repack)))
    }

    /// What TMA reads.
    pub fn read_element(&self) -> ElementType {
        self.source.element
    }

    /// Whether TMA's lines lie as the cache's do, if the first one does.
    pub fn has_whole_cache_lines(&self) -> bool {
        (self.source.strides[1] * self.source.element.size())
            .is_multiple_of(PACKS_IN_CACHE_LINE * PACK_BYTES)
    }

    /// Whole lines of the cache.
    pub fn workspace(&self) -> usize {
        let packs =
            self.repack.map_or(0, |repack| repack.plane_packs as usize * self.parts.count());
        packs.next_multiple_of(PACKS_IN_CACHE_LINE) * PACK_BYTES
    }

    pub fn seconds(&self, device: &Properties) -> f64 {
        let read = self.source.shape.iter().product::<usize>() / self.parts.count();
        let moved = || bytes_to_seconds(device, read * self.element.size() + self.workspace());
        self.repack.map_or(0.0, |_| 0.75 * LAUNCH_SECONDS + 1.25 * moved())
    }

    /// Loads the repacking kernel, if one is needed. It will write `offset` bytes into the scratch.
    pub fn prepare(self, loader: Loader<'_>, offset: usize) -> Result<Staged<N>> {
        let launch = |repack: Repack| {
            let geometry = Geometry::strided(repack.packs.div_ceil(THREADS) as usize, THREADS);
            loader
                .prepare(&Repack::kernel(self.element, self.parts), geometry.starting_early())
                .map(|launch| (launch, repack))
        };
        Ok(Staged { source: self.source, repack: self.repack.map(launch).transpose()?, offset })
    }
}

/// A [`Staging`] that is ready to run.
#[derive(Debug)]
pub struct Staged<const N: usize> {
    source: TensorMapSource<N>,
    repack: Option<(Launch, Repack)>,
    offset: usize,
}

impl<const N: usize> Staged<N> {
    /// Repacks the operand if it must, and says what the product should read.
    ///
    /// # Safety
    /// `operand` has the layout that was staged, and `scratch` has room for the repacked copy.
    pub unsafe fn run<'a>(
        &self,
        stream: &Stream,
        operand: Access<'a>,
        scratch: Option<Access<'a>>,
    ) -> Result<TensorMapSource<N>> {
        let mut readable = operand;
        if let Some(((launch, repack), scratch)) = self.repack.as_ref().zip(scratch) {
            readable = scratch.byte_offset(self.offset as isize);
            let params = Repack { from: operand.address(), into: readable.address(), ..*repack };
            // SAFETY: the caller's promise.
            unsafe { launch.run(stream, &params, &[operand, readable]) }?;
        }
        Ok(TensorMapSource { address: readable.address(), ..self.source })
    }
}
