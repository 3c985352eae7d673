//! The same checks on every back end.

mod api;
mod case;
mod engine;
mod examples;
mod layers;
mod long_sums;
mod onnx;
mod pitfalls;
mod selection;
mod solvers;
mod transformer;
mod trial;
