//! The same checks on every back end.

mod cache;
#[cfg(feature = "sqlite")]
mod example;
#[cfg(feature = "sqlite")]
mod faults;
mod fill;
#[cfg(feature = "sqlite")]
mod formats;
mod offline;
#[cfg(feature = "sqlite")]
mod processes;
mod selection;
#[cfg(feature = "sqlite")]
mod upkeep;
mod verifier;
mod warnings;
