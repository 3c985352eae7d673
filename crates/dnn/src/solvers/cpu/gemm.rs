//! im2col and GEMM, with the windows unfolded a panel at a time so that they stay in the cache.

use wavelane_hal::Properties;
use wavelane_kcache::select::Solver;
use wavelane_primitives::plan::Plan;

use super::product::{self, Vectors};
use super::require_ordinary;
use crate::form::Form;
use crate::solvers::{Offers, each_phase};

pub(in crate::solvers) struct Gemm;

impl Solver<Form> for Gemm {
    fn name(&self) -> &'static str {
        "gemm/cpu"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_ordinary(form, device)?;
        Ok(vec![Plan::offer("", device, |plan| {
            each_phase(plan, form, |plan, phase| product::write(plan, phase, Vectors::Windows))
        })?])
    }
}
