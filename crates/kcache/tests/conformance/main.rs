//! The same checks on every back end.

mod cache;
mod fill;
mod selection;
