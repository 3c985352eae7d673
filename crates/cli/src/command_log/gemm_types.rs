//! The types that a logged GEMM names.

use std::fmt;

use wavelane_blas::classic::{Batching, Function, Routine, Variant, type_from_name};

use super::words::{Flag, value_of};

/// Those of A, B, C and D.
pub struct GemmTypes<'a>(pub [&'a str; 4]);

impl<'a> GemmTypes<'a> {
    /// `usual` is the type where no flag gives one.
    pub fn of(flags: &'a [Flag], usual: &'a str) -> Self {
        let precision = value_of(flags, &["-r", "--precision"]).unwrap_or(usual);
        let names = ["--a_type", "--b_type", "--c_type", "--d_type"];
        Self(names.map(|name| value_of(flags, &[name]).unwrap_or(precision)))
    }

    /// The function that takes them, if there is one.
    pub fn function(&self, batching: Batching) -> Option<Function> {
        let [a, b, c, d] = self.0.map(|name| type_from_name(name).ok());
        let function = Function::new(Routine::Gemm, Variant::Plain, batching).extended(a?);
        (a == b && c == d && function.takes(a?, c?)).then_some(function)
    }
}

impl fmt::Display for GemmTypes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("/"))
    }
}
