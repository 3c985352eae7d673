//! im2col and GEMM, with the windows unfolded a panel at a time so that they stay in the cache.

use wavelane_hal::Properties;
use wavelane_kcache::select::Solver;
use wavelane_primitives::plan::{Plan, any_of};

use super::product::{self, Vectors};
use super::require_ordinary;
use crate::form::Form;
use crate::solvers::Offers;

pub(in crate::solvers) struct Gemm;

impl Solver<Form> for Gemm {
    fn name(&self) -> &'static str {
        "gemm/cpu"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_ordinary(form, device)?;
        let offer = |(variant, vectors)| {
            Plan::offer(variant, device, |plan| product::write(plan, form, vectors))
        };
        any_of([("rows", Vectors::Row), ("", Vectors::Windows)].map(offer))
    }
}
