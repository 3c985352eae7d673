//! The registry of solvers.

mod cpu;
mod direct;
mod implicit;
mod implicit_hopper;
mod implicit_tiled;

use wavelane_kcache::select::Solver;

use crate::problem::Problem;

pub(crate) static FORWARD: &[&dyn Solver<Problem>] = &[
    &implicit_hopper::ImplicitHopper,
    &implicit_tiled::ImplicitTiled,
    &direct::Direct,
    &cpu::ImplicitCpu,
    &cpu::DirectCpu,
];
