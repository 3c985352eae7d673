//! The solvers that launch kernels, and the parts that they share.

pub(super) mod as_gemm;
pub(super) mod col2im;
pub(super) mod dots;
pub(super) mod fft;
mod fold;
pub(super) mod general;
pub(super) mod halo;
pub(super) mod hopper;
pub(super) mod im2col;
pub(super) mod implicit;
pub(super) mod implicit_matrix;
mod multiplier;
pub(super) mod planes;
pub(super) mod pointwise;
mod portable;
mod product;
pub(super) mod shallow;
pub(super) mod strips;
pub(super) mod transfer;
mod transforms;
pub(super) mod winograd;

use wavelane_hal::{ElementType, Properties};
use wavelane_kcache::select::Declined;
use wavelane_kcache::{Kernel, Source, embed};
use wavelane_primitives::plan::Outcome;

use super::each_phase;
use crate::form::Form;

static HEADERS: [Source; 4] =
    [embed!("gather.h"), embed!("halo.h"), embed!("halo_quads.h"), embed!("patches.h")];

/// The types of inputs.
const ELEMENTS: [ElementType; 5] =
    [ElementType::F16, ElementType::Bf16, ElementType::F32, ElementType::F64, ElementType::I8];
const HALVES: [ElementType; 2] = [ElementType::F16, ElementType::Bf16];
/// Those that are summed in `f32`.
const SINGLES: [ElementType; 3] = [ElementType::F16, ElementType::Bf16, ElementType::F32];

/// An instance of a template that may include this crate's headers.
fn template(source: &Source, name: &str) -> Kernel {
    Kernel::template(source, name).with_headers(&HEADERS).with_headers(wavelane_primitives::HEADERS)
}

fn require_gpu(device: &Properties) -> Outcome {
    Declined::unless(device.architecture.is_gpu(), "needs a GPU")
}

/// What every kernel but the general one asks of a problem.
fn require_ordinary(form: &Form, device: &Properties) -> Outcome {
    require_gpu(device)?;
    Declined::unless(form.has_terms(), "has nothing to multiply")?;
    Declined::unless(form.is_small(), "has 32-bit indices")
}

fn require_pointwise(form: &Form) -> Outcome {
    Declined::unless(form.is_pointwise(), "takes only 1 × 1 with no stride or padding")
}

fn require_half(form: &Form) -> Outcome {
    Declined::unless(HALVES.contains(&form.element()), "takes only f16 and bf16")
}

fn require_single(form: &Form) -> Outcome {
    Declined::unless(SINGLES.contains(&form.element()), "takes only f16, bf16 and f32")
}

/// The bytes that the first cache looks up at once, and that it passes on at once.
const CACHE_LINE: usize = 128;
pub(super) const SECTOR: usize = 32;

/// The units of so many `bytes` that 32 lanes touch, if they are so many elements apart.
fn touched_by_wave(bytes: usize, apart: usize, element: ElementType) -> usize {
    (32 * apart.min(bytes) * element.size()).div_ceil(bytes).clamp(1, 32)
}
