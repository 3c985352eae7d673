//! The same checks on every back end.

mod cache;
mod selection;
