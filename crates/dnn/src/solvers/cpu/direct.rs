//! The vectorised direct convolution, which reads its windows where they lie.

use wavelane_hal::Properties;
use wavelane_kcache::select::Solver;
use wavelane_primitives::plan::Plan;

use super::product::{self, Vectors};
use super::require_ordinary;
use crate::form::Form;
use crate::solvers::Offers;

pub(in crate::solvers) struct Direct;

impl Solver<Form> for Direct {
    fn name(&self) -> &'static str {
        "direct/cpu"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_ordinary(form, device)?;
        let is_depthwise = form.groups() > 1 && form.is_depthwise();
        let vectors = if is_depthwise { Vectors::Groups } else { Vectors::Filters };
        Ok(vec![Plan::offer("", device, |plan| product::write(plan, form, vectors))?])
    }
}
