//! A function in one type, as C names it.

use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

use wavelane_hal::ElementType;

use super::parameter::{DATATYPES, type_prefix};
use super::table::Forms;
use super::{Batching, Function, Routine, Types};

/// The width of a function's sizes and indices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Integers {
    /// The usual.
    Bits32,
    /// Those of a name that ends in `_64`.
    Bits64,
}

/// It prints as its name in C, such as `rocblas_sgemm_batched_64`.
#[derive(Debug, Clone, Copy)]
pub struct Symbol {
    /// What it computes.
    pub function: Function,
    /// For an `_ex` function, only an example.
    pub types: Types,
    /// The width of its sizes and indices.
    pub integers: Integers,
}

impl Symbol {
    /// Every routine that the C library exports, always in one order.
    pub fn all() -> impl Iterator<Item = Self> {
        let typed = Function::every_form().flat_map(|function| {
            let names = if function.is_extended() { 1 } else { usize::MAX };
            function.types().take(names).map(move |types| (function, types))
        });
        let widths = [Integers::Bits32, Integers::Bits64];
        typed
            .flat_map(move |(function, types)| {
                widths.map(|integers| Self { function, types, integers })
            })
            .filter(Self::is_exported)
    }

    fn is_exported(&self) -> bool {
        let is_single = self.function.batching == Batching::Single;
        let is_mixed_gemv =
            self.function.routine() == Routine::Gemv && self.types.input != self.types.compute;
        match self.function.entry.forms {
            Forms::All => !(is_single && is_mixed_gemv),
            Forms::Only32Bits => self.integers == Integers::Bits32,
            Forms::One => is_single && self.integers == Integers::Bits32,
            Forms::Unexported => false,
        }
    }

    /// The flags of rocblas-bench that say what the name says of the types.
    pub fn type_flags(self) -> impl Iterator<Item = (&'static str, ElementType)> {
        let Types { input, output, factor, .. } = self.types;
        let has_real_factor = input.is_complex() && !factor.is_complex();
        let other = match self.function.routine() {
            Routine::Gemv if output != input => Some(("--c_type", output)),
            Routine::Scal if has_real_factor => Some(("--b_type", factor)),
            Routine::Rot if has_real_factor => Some(("--c_type", factor)),
            _ => None,
        };
        [("-r", input)].into_iter().chain(other).filter(move |_| !self.function.is_extended())
    }

    /// The one that a log names so. Ours also name types that rocBLAS lacks.
    pub fn from_name(name: &str) -> Option<Self> {
        static BY_NAME: LazyLock<HashMap<String, Symbol>> = LazyLock::new(|| {
            let symbols = Function::every_form().flat_map(|function| {
                let usual = DATATYPES.map(|names| function.usual_types(names.0)).into_iter();
                let usual = usual.filter(move |types| function.takes_input(types.input));
                let named = move |types| Symbol { function, types, integers: Integers::Bits32 };
                function.types().chain(usual).map(named)
            });
            symbols.map(|symbol| (symbol.to_string(), symbol)).collect()
        });
        BY_NAME.get(name.trim_end_matches("_64")).copied()
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { function, types, integers }, stem) = (*self, self.function.stem());
        let ending = if integers == Integers::Bits64 { "_64" } else { "" };
        if function.is_extended() {
            return write!(f, "rocblas_{function}{ending}");
        }
        let rows = function.entry.rows.iter().filter(|row| row.1.input == types.input);
        let closest =
            rows.min_by_key(|row| (row.1.output != types.output, row.1.factor != types.factor));
        let name = match closest {
            Some((pattern, _)) => pattern.replace('*', stem),
            None => format!("{}{stem}", type_prefix(types.input)),
        };
        write!(f, "rocblas_{name}{}{ending}", function.batching.suffix())
    }
}
