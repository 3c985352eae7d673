//! Choosing among solvers, in the same way for every operation.
//!
//! Each [`Solver`] makes [`Offer`]s for a [`Problem`] or says why it declines. A [`Selector`] takes
//! the offer that the user's tuning records favour, else the installed records', else the one with
//! the best estimate. It times nothing unless asked to [find](Selector::find).

pub mod cost;
mod explanation;
mod find;
mod policy;
mod ranking;
mod selector;
mod solver;
mod trial;

pub use crate::records::ShippedRecords;
pub use explanation::{Basis, Consideration, Explanation, Solution, Verdict};
pub use find::{Effort, Find, Reuse};
pub use policy::{Accuracy, Determinism, Policy};
pub use selector::{Selected, Selector};
pub use solver::{Declined, Offer, Problem, Signature, Solver};
