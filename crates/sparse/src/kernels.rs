//! The crate's kernels, and launching them.

use bytemuck::Pod;
use smallvec::SmallVec;
use wavelane_hal::{Access, Architecture, Buffer, DevicePtr, ElementType, Field, Geometry};
use wavelane_kcache::mirror::{Mirror, Mirrored};
use wavelane_kcache::{Kernel, Source, embed};

use crate::matrix::TILE_CAPACITY;
use crate::preconditioner::{amg, inverses, refactor, single_precision, spectrum, sweep};
use crate::solver::stepper;
use crate::{Result, Sparse, device, elementwise, matrix, product};

/// Mirrors `block_threads` in values.h.
pub(crate) const THREADS: usize = 256;

static HEADERS: [Source; 6] = [
    embed!("values.h"),
    embed!("product.h"),
    embed!("placement.h"),
    embed!("csr.h"),
    embed!("step.h"),
    embed!("bicgstab.h"),
];

/// Each family has its file, its template there, and the mirror of its parameters.
macro_rules! families {
    ($($list:ident { $($family:ident: $file:literal $template:ident $params:ty,)* })*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub(crate) enum Family {
            $($($family,)*)*
        }

        impl Family {
            $(const $list: &[Self] = &[$(Self::$family),*];)*

            fn template(self) -> (Source, &'static str, &'static Mirror) {
                match self {
                    $($(Self::$family => (embed!($file), stringify!($template), <$params>::MIRROR),)*)*
                }
            }
        }
    };
}

families! {
    FOR_EVERY_TYPE {
        TiledByOffsets: "tiled.hip" Tiled product::gpu::Params,
        TiledByRows: "tiled.hip" Tiled product::gpu::Params,
        Padded: "padded.hip" Padded product::gpu::Params,
        Blocked: "blocked.hip" Blocked product::gpu::Params,
        Several: "several.hip" Several product::several::Params,
        Batched: "batched.hip" Batched product::batched::Params,
        Arrange: "arrange.hip" Arrange matrix::placement::ArrangeParams,
        Combine: "combine.hip" Combine device::values::Params,
        Elementwise: "elementwise.hip" Elementwise elementwise::Params,
        Sweep: "sweep.hip" Sweep sweep::Params,
        Factorise: "factorise.hip" Factorise refactor::Params,
        Inverses: "inverses.hip" Inverses inverses::Params,
        Spectrum: "spectrum.hip" Spectrum spectrum::device::Params,
        Coarsen: "coarsen.hip" Coarsen amg::device::coarsen::Params,
        Classical: "classical.hip" Classical amg::device::classical::Params,
        Restart: "restart.hip" Restart stepper::Params,
        Cg: "cg.hip" Cg stepper::Params,
        SingleReductionCg: "single_reduction_cg.hip" SingleReductionCg stepper::Params,
        BiCgStab: "bicgstab.hip" BiCgStab stepper::Params,
        BiCgStabL: "bicgstabl.hip" BiCgStabL stepper::Params,
        QmrCgStab: "qmrcgstab.hip" QmrCgStab stepper::Params,
        Cr: "cr.hip" Cr stepper::Params,
        Minres: "minres.hip" Minres stepper::Params,
        Gmres: "gmres.hip" Gmres stepper::Params,
        Idr: "idr.hip" Idr stepper::Params,
    }
    UNTYPED {
        Precision: "precision.hip" Precision single_precision::Params,
        Scan: "scan.hip" Scan device::scan::Params,
        Survey: "survey.hip" Survey device::survey::Params,
        Patterns: "patterns.hip" Patterns device::patterns::Params,
        ProductPattern: "product_pattern.hip" ProductPattern device::product::Params,
        Aggregate: "aggregate.hip" Aggregate amg::device::aggregate::Params,
    }
}

impl Family {
    /// The one variant of a family that serves every type.
    pub fn untyped(self) -> Variant {
        Variant(self, ElementType::F64)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Variant(pub Family, pub ElementType);

impl From<Variant> for Kernel {
    fn from(Variant(family, element): Variant) -> Self {
        let (source, name, params) = family.template();
        let kernel = Kernel::template(&source, &format!("wl::sparse::{name}"));
        let kernel = kernel.with_headers(&HEADERS).with_mirror("Params", params);
        match family {
            Family::Survey => kernel.with_int("capacity", TILE_CAPACITY),
            Family::TiledByOffsets | Family::TiledByRows => kernel
                .with_type("Element", element)
                .with_int("capacity", TILE_CAPACITY)
                .with_flag("lists_rows", family == Family::TiledByRows),
            Family::Inverses => {
                let double = if element.is_complex() { ElementType::C64 } else { ElementType::F64 };
                kernel.with_type("Element", element).with_type("Double", double)
            }
            _ if Family::UNTYPED.contains(&family) => kernel,
            _ => kernel.with_type("Element", element),
        }
    }
}

fn kernels_for(types: &[ElementType]) -> Vec<Kernel> {
    let in_types = |&family| types.iter().map(move |&element| Variant(family, element));
    let untyped = Family::UNTYPED.iter().map(|family| family.untyped());
    Family::FOR_EVERY_TYPE.iter().flat_map(in_types).chain(untyped).map(Kernel::from).collect()
}

/// Every kernel that this crate may ask for on a target.
pub fn catalogue(_target: &Architecture) -> Vec<Kernel> {
    kernels_for(ElementType::FIELDS)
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

    /// The same list, which can then take memory that lives less long.
    pub fn shortened<'b>(self) -> Uses<'b>
    where
        'a: 'b,
    {
        Uses(SmallVec::from_slice(&self.0))
    }
}

impl Sparse {
    /// The blocks for a loop that strides over the grid: as many as run at once, at most.
    pub(crate) fn blocks_for(&self, threads: usize) -> usize {
        threads.div_ceil(THREADS).clamp(1, 4 * self.compute_units())
    }

    /// The same for work that is uneven, or waits much for memory, and so gains from more blocks.
    pub(crate) fn many_blocks_for(&self, threads: usize) -> usize {
        let units = self.compute_units();
        // Small GPUs have little to even out.
        threads.div_ceil(THREADS).clamp(1, units * units.min(24))
    }

    fn compute_units(&self) -> usize {
        self.handle.device().properties().compute_units.max(1) as usize
    }

    /// Launches a kernel that strides over about so many items.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch), with any number of blocks.
    pub(crate) unsafe fn launch_over<'a, P: Copy>(
        &self,
        variant: Variant,
        items: usize,
        params: impl FnOnce(&mut Uses<'a>) -> P,
    ) -> Result<()> {
        let mut uses = Uses::default();
        let params = params(&mut uses);
        // SAFETY: the caller's promise.
        unsafe { self.launch(variant, self.many_blocks_for(items), &params, &uses) }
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
        let geometry =
            Geometry::new([blocks as u32, 1, 1], [THREADS as u32, 1, 1]).starting_early();
        // SAFETY: the caller's promise.
        Ok(unsafe { self.handle.launch((&self.kernels, variant), geometry, params, &uses.0) }?)
    }

    /// Does ahead of time what would make the first calls in this type wait: compiles and loads
    /// their kernels. Those depend on nothing else, so no calls need be named.
    pub fn warm_up<T: Field>(&self) -> Result<()> {
        let kernels = if self.is_cpu() { Vec::new() } else { kernels_for(&[T::TYPE]) };
        let loaded = self.handle.cache().load_all(self.handle.device(), &kernels, |_| ());
        Ok(loaded.into_iter().try_for_each(|outcome| outcome.map(drop))?)
    }
}
