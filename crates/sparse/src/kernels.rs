//! The crate's kernels, and launching them.

use bytemuck::Pod;
use smallvec::SmallVec;
use wavelane_hal::{Access, Architecture, Buffer, DevicePtr, ElementType, Field, Geometry};
use wavelane_kcache::mirror::{Mirror, Mirrored};
use wavelane_kcache::{Kernel, Source, embed};

use crate::matrix::TILE_CAPACITY;
use crate::{Result, Sparse, elementwise, matrix, preconditioner, product, solver};

/// Mirrors `block_threads` in values.h.
pub(crate) const THREADS: usize = 256;

static HEADERS: [Source; 4] =
    [embed!("values.h"), embed!("product.h"), embed!("placement.h"), embed!("step.h")];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Family {
    TiledByOffsets,
    TiledByRows,
    Padded,
    Blocked,
    Several,
    Arrange,
    Overflow,
    Combine,
    Elementwise,
    Precision,
    Sweep,
    Restart,
    Cg,
    SingleReductionCg,
    BiCgStab,
    Minres,
    Gmres,
    Idr,
}

impl Family {
    const FOR_EVERY_TYPE: [Self; 16] = [
        Self::TiledByOffsets,
        Self::TiledByRows,
        Self::Padded,
        Self::Blocked,
        Self::Several,
        Self::Arrange,
        Self::Combine,
        Self::Elementwise,
        Self::Sweep,
        Self::Restart,
        Self::Cg,
        Self::SingleReductionCg,
        Self::BiCgStab,
        Self::Minres,
        Self::Gmres,
        Self::Idr,
    ];

    fn params(self) -> &'static Mirror {
        match self {
            Self::TiledByOffsets | Self::TiledByRows | Self::Padded | Self::Blocked => {
                product::gpu::Params::MIRROR
            }
            Self::Several => product::several::Params::MIRROR,
            Self::Arrange => matrix::placement::ArrangeParams::MIRROR,
            Self::Overflow => matrix::overflow::Params::MIRROR,
            Self::Combine => matrix::algebra::Params::MIRROR,
            Self::Elementwise => elementwise::Params::MIRROR,
            Self::Precision => preconditioner::single_precision::Params::MIRROR,
            Self::Sweep => preconditioner::sweep::Params::MIRROR,
            Self::Restart
            | Self::Cg
            | Self::SingleReductionCg
            | Self::BiCgStab
            | Self::Idr
            | Self::Minres
            | Self::Gmres => solver::stepper::Params::MIRROR,
        }
    }

    fn template(self) -> (Source, &'static str) {
        match self {
            Self::TiledByOffsets | Self::TiledByRows => (embed!("tiled.hip"), "Tiled"),
            Self::Padded => (embed!("padded.hip"), "Padded"),
            Self::Blocked => (embed!("blocked.hip"), "Blocked"),
            Self::Several => (embed!("several.hip"), "Several"),
            Self::Arrange => (embed!("arrange.hip"), "Arrange"),
            Self::Overflow => (embed!("overflow.hip"), "Overflow"),
            Self::Combine => (embed!("combine.hip"), "Combine"),
            Self::Elementwise => (embed!("elementwise.hip"), "Elementwise"),
            Self::Precision => (embed!("precision.hip"), "Precision"),
            Self::Sweep => (embed!("sweep.hip"), "Sweep"),
            Self::Restart => (embed!("restart.hip"), "Restart"),
            Self::Cg => (embed!("cg.hip"), "Cg"),
            Self::SingleReductionCg => (embed!("single_reduction_cg.hip"), "SingleReductionCg"),
            Self::BiCgStab => (embed!("bicgstab.hip"), "BiCgStab"),
            Self::Minres => (embed!("minres.hip"), "Minres"),
            Self::Idr => (embed!("idr.hip"), "Idr"),
            Self::Gmres => (embed!("gmres.hip"), "Gmres"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Variant(pub Family, pub ElementType);

/// The kernels that serve every type.
impl Variant {
    pub const OVERFLOW: Self = Self(Family::Overflow, ElementType::F64);
    pub const PRECISION: Self = Self(Family::Precision, ElementType::F64);
}

impl From<Variant> for Kernel {
    fn from(Variant(family, element): Variant) -> Self {
        let (source, name) = family.template();
        let kernel = Kernel::template(&source, &format!("wl::sparse::{name}"));
        let kernel = kernel.with_headers(&HEADERS).with_mirror("Params", family.params());
        match family {
            Family::Overflow | Family::Precision => kernel,
            Family::TiledByOffsets | Family::TiledByRows => kernel
                .with_type("Element", element)
                .with_int("capacity", TILE_CAPACITY)
                .with_flag("lists_rows", family == Family::TiledByRows),
            _ => kernel.with_type("Element", element),
        }
    }
}

/// Every kernel that this crate may ask for on a target.
pub fn catalogue(_target: &Architecture) -> Vec<Kernel> {
    let variants = Family::FOR_EVERY_TYPE
        .iter()
        .flat_map(|&family| ElementType::FIELDS.iter().map(move |&type_| Variant(family, type_)));
    variants.chain([Variant::OVERFLOW, Variant::PRECISION]).map(Kernel::from).collect()
}

/// The memory of a launch. Taking an address from here is what declares its use.
#[derive(Default)]
pub(crate) struct Uses<'a>(SmallVec<[Access<'a>; 12]>);

impl<'a> Uses<'a> {
    /// What is absent has the null address.
    pub fn of(&mut self, access: impl Into<Option<Access<'a>>>) -> DevicePtr {
        let access = access.into();
        self.0.extend(access);
        access.map_or(DevicePtr::NULL, |access| access.address())
    }

    pub fn read<T: Pod>(&mut self, buffer: impl Into<Option<&'a Buffer<T>>>) -> DevicePtr {
        self.of(buffer.into().map(|buffer| buffer.as_slice().access()))
    }

    pub fn write<T: Pod>(&mut self, buffer: impl Into<Option<&'a mut Buffer<T>>>) -> DevicePtr {
        self.of(buffer.into().map(|buffer| buffer.as_slice_mut().access()))
    }
}

impl Sparse {
    /// The blocks for a loop that strides over the grid: as many as run at once, at most.
    pub(crate) fn blocks_for(&self, threads: usize) -> usize {
        const BLOCKS_PER_UNIT: usize = 4;
        let units = self.handle.device().properties().compute_units.max(1) as usize;
        threads.div_ceil(THREADS).clamp(1, BLOCKS_PER_UNIT * units)
    }

    /// # Safety
    /// `params` mirrors the kernel's, and with this many blocks it stays within `uses`.
    pub(crate) unsafe fn launch<P: Copy>(
        &self,
        variant: Variant,
        blocks: usize,
        params: &P,
        uses: &Uses<'_>,
    ) -> Result<()> {
        let geometry = Geometry::new([blocks as u32, 1, 1], [THREADS as u32, 1, 1]);
        // SAFETY: the caller's promise.
        Ok(unsafe { self.handle.launch((&self.kernels, variant), geometry, params, &uses.0) }?)
    }

    /// Does ahead of time what would make the first calls in this type wait: compiles and loads
    /// their kernels. Those depend on nothing else, so no calls need be named.
    pub fn warm_up<T: Field>(&self) -> Result<()> {
        let of_type = Family::FOR_EVERY_TYPE.map(|family| Variant(family, T::TYPE));
        let variants = of_type.into_iter().chain([Variant::OVERFLOW]).filter(|_| !self.is_cpu());
        let kernels = Vec::from_iter(variants.map(Kernel::from));
        let loaded = self.handle.cache().load_all(self.handle.device(), &kernels, |_| ());
        Ok(loaded.into_iter().try_for_each(|outcome| outcome.map(drop))?)
    }
}
