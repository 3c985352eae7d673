//! The few operations that all routines are made of, on operands without types.
//!
//! Each needs its operands to have the shapes and the element type that its formula implies, and
//! each input to have one member or as many as the output. The routines check that, through
//! [`Check`](crate::check::Check), which is why these are `unsafe`.

mod bits;
pub(crate) mod blend;
pub(crate) mod lines;
pub(crate) mod matvec;
pub(crate) mod triangular;

use wavelane_hal::{ElementType, Geometry};
use wavelane_kcache::{Kernel, Source, embed};

use crate::array::{Accesses, Array};
use crate::gemm::pieces;
use crate::level1::{givens, reduction, update};
use crate::scalar::Factor;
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

/// A kernel that needs no selection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Fixed {
    Update,
    ReduceShares,
    MergeShares,
    Givens,
    ModifiedGivens,
    MatVec { along_rows: bool },
    Blend,
    Triangle,
    Bits,
    Finish,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FixedKernel(pub Fixed, pub ElementType);

impl FixedKernel {
    pub fn all() -> impl Iterator<Item = Self> {
        use Fixed::*;
        let of = |kernels: &'static [Fixed], elements: &'static [ElementType]| {
            kernels
                .iter()
                .flat_map(|&kernel| elements.iter().map(move |&element| Self(kernel, element)))
        };
        let vector = &[Update, ReduceShares, MergeShares];
        let matrix =
            &[Givens, MatVec { along_rows: false }, MatVec { along_rows: true }, Blend, Triangle];
        let halves = &[ElementType::F16, ElementType::Bf16];
        (of(vector, halves)
            .chain(of(vector, ElementType::FIELDS))
            .chain(of(&[Finish], ElementType::FLOATS)))
        .chain(of(matrix, ElementType::FIELDS))
        .chain(of(&[ModifiedGivens], &[ElementType::F32, ElementType::F64]))
        .chain([Self(Bits, ElementType::I8)])
    }
}

impl From<FixedKernel> for Kernel {
    fn from(FixedKernel(kernel, element): FixedKernel) -> Self {
        match kernel {
            Fixed::Update => {
                template(&update::SOURCE, "wl::Update", element).with_params::<update::Params>()
            }
            Fixed::ReduceShares => template(&reduction::SOURCE, "wl::ReduceShares", element)
                .with_params::<reduction::Params>(),
            Fixed::MergeShares => template(&reduction::SOURCE, "wl::MergeShares", element)
                .with_params::<reduction::Params>(),
            Fixed::Givens => {
                template(&givens::SOURCE, "wl::Givens", element).with_params::<givens::Params>()
            }
            Fixed::ModifiedGivens => template(&givens::SOURCE, "wl::ModifiedGivens", element)
                .with_params::<givens::ModifiedParams>(),
            Fixed::MatVec { along_rows } => matvec::kernel(element, along_rows),
            Fixed::Blend => {
                template(&blend::SOURCE, "wl::Blend", element).with_params::<blend::Params>()
            }
            Fixed::Bits => {
                template(&bits::SOURCE, "wl::Bits", element).with_params::<bits::Params>()
            }
            Fixed::Finish => template(&pieces::FINISH, "wl::GemmFinish", element)
                .with_params::<pieces::FinishParams>(),
            Fixed::Triangle => triangular::kernel(element),
        }
    }
}

pub(crate) fn template(source: &Source, name: &str, element: ElementType) -> Kernel {
    with_headers(Kernel::template(source, name)).with_type("Element", element)
}

/// Lets a kernel include this crate's headers.
pub(crate) fn with_headers(kernel: Kernel) -> Kernel {
    static HEADERS: [Source; 4] =
        [embed!("array.h"), embed!("vectors.h"), embed!("gemm_output.h"), embed!("gemm_mapped.h")];
    kernel.with_headers(&HEADERS).with_headers(wavelane_primitives::HEADERS)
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
        kernel: FixedKernel,
        geometry: Geometry,
        params: &P,
        accesses: &Accesses<'_>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.context.launch((&self.kernels, kernel), geometry, params, accesses) }?)
    }

    pub(crate) fn on_host(&self, accesses: &Accesses<'_>, work: impl FnOnce()) -> Result<()> {
        Ok(self.context.on_host(accesses, work)?)
    }
}
