//! Choosing among solvers, in the same way for every operation.
//!
//! Each [`Solver`] makes [`Offer`]s for a [`Problem`] or says why it declines. A [`Selector`] takes
//! the offer that the user's tuning records favour, else the installed records', else the one with
//! the best estimate. It times nothing unless asked to [tune](Selector::tune).

pub mod cost;
mod explanation;
mod policy;
mod records;
mod selector;
mod solver;
mod tune;

pub use explanation::{Basis, Consideration, Explanation, Verdict};
pub use policy::{Accuracy, Determinism, Policy};
pub(crate) use records::{Record, Records, Subject};
pub use selector::{Selected, Selector};
pub use solver::{Declined, Offer, Problem, Signature, Solver};
pub use tune::Timing;
