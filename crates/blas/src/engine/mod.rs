//! The few operations that all routines are made of, on operands without types.
//!
//! Each needs its operands to have the shapes and the element type that its formula implies, and
//! each input to have one member or as many as the output. The routines check that, through
//! [`Check`](crate::check::Check), which is why these are `unsafe`.

pub(crate) mod bits;
pub(crate) mod blend;
pub(crate) mod matvec;
pub(crate) mod min_product;
pub(crate) mod real;
pub(crate) mod triangular;

use wavelane_hal::{ElementType, Geometry};
use wavelane_kcache::{Kernel, Source, embed};
use wavelane_primitives::plan::Accesses;
use wavelane_primitives::{Factor, Fixed};

use crate::array::Array;
use crate::{Blas, Result};

/// Calls a function that is generic over the [`Field`](wavelane_hal::Field) of this name.
macro_rules! for_field {
    ($element:expr, $function:ident($($argument:expr),* $(,)?)) => {
        match $element {
            ElementType::F32 => $function::<f32>($($argument),*),
            ElementType::F64 => $function::<f64>($($argument),*),
            ElementType::C32 => $function::<wavelane_hal::c32>($($argument),*),
            _ => $function::<wavelane_hal::c64>($($argument),*),
        }
    };
}
pub(crate) use for_field;

/// The types of level 1.
pub(crate) const VECTOR_ELEMENTS: &[ElementType] = {
    use ElementType::*;
    &[F16, Bf16, F32, F64, C32, C64]
};

/// An instance of a template that may include this crate's headers.
pub(crate) fn template(source: &Source, name: &str, element: ElementType) -> Kernel {
    static HEADERS: [Source; 2] = [embed!("array.h"), embed!("vectors.h")];
    let kernel = Kernel::template(source, name).with_headers(&HEADERS);
    kernel.with_headers(wavelane_primitives::HEADERS).with_type("Element", element)
}

pub(crate) fn accesses<'a>(arrays: &[&Array<'a>], factors: &[Factor<'a>]) -> Accesses<'a> {
    let mut accesses: Accesses<'a> = factors.iter().filter_map(Factor::access).collect();
    arrays.iter().for_each(|array| array.declare(&mut accesses));
    accesses
}

impl Blas {
    pub(crate) fn is_cpu(&self) -> bool {
        self.context.device().is_cpu()
    }

    /// # Safety
    /// As for [`Stream::launch`](wavelane_hal::Stream::launch).
    pub(crate) unsafe fn launch<P: Copy>(
        &self,
        kernel: (&'static Fixed, ElementType),
        geometry: Geometry,
        params: &P,
        accesses: &Accesses<'_>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.context.launch_fixed(kernel, geometry, params, accesses) }?)
    }

    pub(crate) fn on_host(&self, accesses: &Accesses<'_>, work: impl FnOnce()) -> Result<()> {
        Ok(self.context.on_host(accesses, work)?)
    }
}
