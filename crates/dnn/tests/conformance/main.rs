//! The same checks on every back end.

mod api;
mod case;
mod solvers;
