//! The HIP side of a function of rows, and the kernels that are built from it.

use std::hash::{Hash, Hasher};

use wavelane_hal::ElementType;
use wavelane_kcache::mirror::{Mirror, Mirrored};
use wavelane_kcache::{Kernel, Source};

use super::gpu::Work;
use crate::HEADERS;

/// A HIP struct that rows.h can run. It is a template of an element type.
#[derive(Debug)]
pub struct RowFunction {
    source: &'static Source,
    name: &'static str,
    elements: &'static [&'static [ElementType]],
    pub(super) is_pointwise: bool,
    work: &'static Mirror,
    params: &'static Mirror,
}

impl RowFunction {
    /// A function of the rows of `N` operands, which is laid out like `P`, for these types.
    pub const fn new<const N: usize, P: Mirrored>(
        source: &'static Source,
        name: &'static str,
        elements: &'static [&'static [ElementType]],
    ) -> Self {
        let (work, params) = (Work::<N>::MIRROR, P::MIRROR);
        Self { source, name, elements, is_pointwise: false, work, params }
    }

    /// The same for a function of strips.
    pub const fn pointwise<const N: usize, P: Mirrored>(
        source: &'static Source,
        name: &'static str,
        elements: &'static [&'static [ElementType]],
    ) -> Self {
        Self { is_pointwise: true, ..Self::new::<N, P>(source, name, elements) }
    }

    /// Every kernel that may be built from it.
    pub fn kernels(&'static self) -> impl Iterator<Item = Kernel> {
        let elements = self.elements.iter().copied().flatten();
        elements.flat_map(move |&element| {
            [true, false].map(|is_packed| RowKernel { function: self, element, is_packed }.into())
        })
    }
}

/// Functions are statics, so each is its address.
impl PartialEq for RowFunction {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for RowFunction {}

impl Hash for RowFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

/// One instance of `Rows` in rows.h.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RowKernel {
    pub function: &'static RowFunction,
    pub element: ElementType,
    pub is_packed: bool,
}

impl From<RowKernel> for Kernel {
    fn from(RowKernel { function, element, is_packed }: RowKernel) -> Self {
        Self::function(function.source, function.name, "wl::Rows")
            .with_mirror("Given", function.params)
            .with_mirror("Work", function.work)
            .with_headers(HEADERS)
            .with_type("Element", element)
            .with_flag("is_packed", is_packed)
            // Strips are used before `Config` is known.
            .with_option(format!("-DWL_PACKED_STRIPS={is_packed}"))
    }
}
