//! Winograd's F(2 × 2, 3 × 3) and F(4 × 4, 3 × 3), in all three directions.

use wavelane_hal::{Architecture, Properties};
use wavelane_kcache::select::{Accuracy, Solver};
use wavelane_kcache::{Kernel, Source, embed};
use wavelane_primitives::cost::Costs;
use wavelane_primitives::plan::Plan;
use wavelane_primitives::plan::any_of;

use super::multiplier::Multiplier;
use super::transforms::{self, Basis, OnGpu};
use super::{hopper, require_ordinary, require_single, template};
use crate::form::Form;
use crate::solvers::patches::{self, Role, require_patches};
use crate::solvers::toom_cook::{TAPS, ToomCook};
use crate::solvers::{Offers, normwise};

static SOURCE: Source = embed!("winograd.hip");

pub(in crate::solvers) struct Winograd;

impl Solver<Form> for Winograd {
    fn name(&self) -> &'static str {
        "winograd/multi-pass"
    }

    fn accuracy(&self) -> Accuracy {
        Accuracy::Normwise
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_patches(form)?;
        require_ordinary(form, device)?;
        require_single(form)?;
        let offer = |basis: ToomCook, multiplier: Multiplier| {
            let name = match multiplier {
                Multiplier::Portable => basis.name.to_owned(),
                _ => format!("{}-{}", basis.name, multiplier.name()),
            };
            let write =
                move |plan: &mut Plan<'_>| patches::write(plan, form, OnGpu { basis, multiplier });
            let offer = multiplier.offer(form, device, || Plan::offer(name, device, write));
            let offer = normwise(offer?, form.element());
            // It seldom wins there, which is not worth a new image size's wait for the compiler.
            let is_outdone =
                multiplier == Multiplier::Portable && hopper::require_f32(form, device).is_ok();
            Ok(if is_outdone { offer.tuning_only() } else { offer })
        };
        any_of(
            Multiplier::OF_TRANSFORMS
                .into_iter()
                .flat_map(|it| ToomCook::ALL.map(|basis| offer(basis, it))),
        )
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        transforms::kernels(&ToomCook::ALL)
    }
}

impl Basis for ToomCook {
    const NUMBERS: usize = 1;
    const THREADS: u32 = 128;
    const SLOWDOWN: fn(&Costs) -> f64 = |costs| costs.conv.winograd_slowdown;

    fn size(&self) -> usize {
        Self::size(self)
    }

    fn planes(&self) -> usize {
        self.size().pow(2)
    }

    fn taps(&self, _filter: usize) -> usize {
        TAPS
    }

    fn patches_in_block(&self) -> usize {
        Self::THREADS as usize
    }

    fn template(&self) -> Kernel {
        template(&SOURCE, "wl::Winograd")
    }

    fn table(&self, role: Role, is_inverse: bool) -> [f32; 36] {
        let (matrix, size) = (self.matrix(role, is_inverse), self.size());
        std::array::from_fn(|at| matrix.get(at / size).map_or(0.0, |row| row[at % size] as f32))
    }
}
