//! The registry of solvers.

mod cpu;
mod gpu;

use wavelane_kcache::select::{Offer, Solver};

use crate::form::Form;
use crate::recipe::Outcome;

type Offers = Outcome<Vec<Offer<Form>>>;

pub(crate) static ALL: &[&dyn Solver<Form>] = &[&gpu::general::General, &cpu::general::General];
