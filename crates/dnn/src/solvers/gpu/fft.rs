//! Convolving by FFTs of overlapping patches, going forward and for the data gradient.

use std::f64::consts::TAU;

use wavelane_hal::{Architecture, Properties};
use wavelane_kcache::select::{Accuracy, Declined, Solver};
use wavelane_kcache::{Kernel, Source, embed};
use wavelane_primitives::cost::Costs;
use wavelane_primitives::plan::Plan;
use wavelane_primitives::plan::any_of;

use super::multiplier::Multiplier;
use super::transforms::{self, Basis, OnGpu};
use super::{require_ordinary, require_single, template};
use crate::Direction;
use crate::form::Form;
use crate::solvers::patches::{self, Role, require_patches};
use crate::solvers::{Offers, normwise};

static SOURCE: Source = embed!("fft.hip");
const SPECTRA: [Spectrum; 2] = [Spectrum(16), Spectrum(32)];

pub(in crate::solvers) struct Fft;

impl Solver<Form> for Fft {
    fn name(&self) -> &'static str {
        "fft/overlap-save"
    }

    fn accuracy(&self) -> Accuracy {
        Accuracy::Normwise
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        Declined::unless(form.direction != Direction::BackwardWeights, "has no weight gradient")?;
        require_patches(form)?;
        require_ordinary(form, device)?;
        require_single(form)?;
        any_of(SPECTRA.map(|domain| {
            let write = move |plan: &mut Plan<'_>| {
                patches::write(
                    plan,
                    form,
                    OnGpu { basis: domain, multiplier: Multiplier::Portable },
                )
            };
            Ok(normwise(Plan::offer(domain.0, device, write)?, form.element()))
        }))
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        transforms::kernels(&SPECTRA)
    }
}

/// The spectra of real patches with this side.
#[derive(Clone, Copy)]
struct Spectrum(usize);

impl Basis for Spectrum {
    const NUMBERS: usize = 2;
    const THREADS: u32 = 256;
    const SLOWDOWN: fn(&Costs) -> f64 = |costs| costs.conv.fft_slowdown;

    fn size(&self) -> usize {
        self.0
    }

    fn planes(&self) -> usize {
        self.0 * (self.0 / 2 + 1)
    }

    /// A filter that would leave less than half of a patch for outputs is cut into equal parts.
    fn taps(&self, filter: usize) -> usize {
        filter.div_ceil(filter.div_ceil(self.0 / 2 + 1))
    }

    fn patches_in_block(&self) -> usize {
        Self::THREADS as usize / self.0
    }

    fn template(&self) -> Kernel {
        template(&SOURCE, "wl::Fft")
    }

    fn table(&self, _role: Role, is_inverse: bool) -> [f32; 36] {
        let turn = if is_inverse { TAU } else { -TAU } / self.0 as f64;
        std::array::from_fn(|at| {
            let (sine, cosine) = (turn * (at / 2) as f64).sin_cos();
            [cosine, sine][at % 2] as f32
        })
    }
}
