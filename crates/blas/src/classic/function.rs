//! The names of rocBLAS's functions, and their parameters.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use wavelane_hal::ElementType;

use super::Routine;

/// An array among a function's parameters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "they have rocBLAS's names")]
pub enum Name {
    A,
    B,
    C,
    D,
    X,
    Y,
}

impl Name {
    /// The letter, in lower case.
    pub fn letter(self) -> char {
        ['a', 'b', 'c', 'd', 'x', 'y'][self as usize]
    }
}

/// Which of a routine's functions it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Variant {
    /// The one with the routine's own name.
    Plain,
    /// The matrix is in band storage.
    Band,
    /// The matrix is in packed storage.
    Packed,
    /// `dotc` or `gerc`.
    Conjugated,
    /// `gemm_ex`.
    Extended,
}

/// How a function takes a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Batching {
    /// It does not.
    Single,
    /// As arrays of addresses.
    Listed,
    /// As strides.
    Strided,
}

impl Batching {
    fn suffix(self) -> &'static str {
        ["", "_batched", "_strided_batched"][self as usize]
    }
}

/// A parameter of a function. An array brings its leading dimension, and any type and stride.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "they have rocBLAS's names")]
#[rustfmt::skip]
pub enum Parameter {
    TransA, TransB, Hand, Uplo, Diag, M, N, K, Kl, Ku, Alpha, Beta, Rotation, Array(Name),
}

#[derive(Debug)]
struct Entry(&'static str, Routine, Variant, &'static [Parameter]);

#[rustfmt::skip]
static TABLE: &[Entry] = {
    use Parameter::*;
    use Routine::*;
    use Variant::*;
    const A: Parameter = Array(Name::A);
    const B: Parameter = Array(Name::B);
    const C: Parameter = Array(Name::C);
    const D: Parameter = Array(Name::D);
    const X: Parameter = Array(Name::X);
    const Y: Parameter = Array(Name::Y);
    &[
        Entry("axpy", Axpy, Plain, &[N, Alpha, X, Y]),
        Entry("scal", Scal, Plain, &[N, Alpha, X]),
        Entry("copy", Copy, Plain, &[N, X, Y]),
        Entry("swap", Swap, Plain, &[N, X, Y]),
        Entry("rot", Rot, Plain, &[N, X, Y, Alpha, Beta]),
        Entry("rotm", Rotm, Plain, &[N, X, Y, Rotation]),
        Entry("dot", Dot, Plain, &[N, X, Y]),
        Entry("dotc", Dot, Conjugated, &[N, X, Y]),
        Entry("asum", Asum, Plain, &[N, X]),
        Entry("nrm2", Nrm2, Plain, &[N, X]),
        Entry("iamax", Iamax, Plain, &[N, X]),
        Entry("iamin", Iamin, Plain, &[N, X]),
        Entry("gemv", Gemv, Plain, &[TransA, M, N, Alpha, A, X, Beta, Y]),
        Entry("gbmv", Gemv, Band, &[TransA, M, N, Kl, Ku, Alpha, A, X, Beta, Y]),
        Entry("symv", Symv, Plain, &[Uplo, N, Alpha, A, X, Beta, Y]),
        Entry("sbmv", Symv, Band, &[Uplo, N, K, Alpha, A, X, Beta, Y]),
        Entry("spmv", Symv, Packed, &[Uplo, N, Alpha, A, X, Beta, Y]),
        Entry("hemv", Hemv, Plain, &[Uplo, N, Alpha, A, X, Beta, Y]),
        Entry("hbmv", Hemv, Band, &[Uplo, N, K, Alpha, A, X, Beta, Y]),
        Entry("hpmv", Hemv, Packed, &[Uplo, N, Alpha, A, X, Beta, Y]),
        Entry("trmv", Trmv, Plain, &[Uplo, TransA, Diag, N, A, X]),
        Entry("tbmv", Trmv, Band, &[Uplo, TransA, Diag, N, K, A, X]),
        Entry("tpmv", Trmv, Packed, &[Uplo, TransA, Diag, N, A, X]),
        Entry("trsv", Trsv, Plain, &[Uplo, TransA, Diag, N, A, X]),
        Entry("tbsv", Trsv, Band, &[Uplo, TransA, Diag, N, K, A, X]),
        Entry("tpsv", Trsv, Packed, &[Uplo, TransA, Diag, N, A, X]),
        Entry("ger", Ger, Plain, &[M, N, Alpha, X, Y, A]),
        Entry("gerc", Ger, Conjugated, &[M, N, Alpha, X, Y, A]),
        Entry("syr", Syr, Plain, &[Uplo, N, Alpha, X, A]),
        Entry("spr", Syr, Packed, &[Uplo, N, Alpha, X, A]),
        Entry("her", Her, Plain, &[Uplo, N, Alpha, X, A]),
        Entry("hpr", Her, Packed, &[Uplo, N, Alpha, X, A]),
        Entry("syr2", Syr2, Plain, &[Uplo, N, Alpha, X, Y, A]),
        Entry("spr2", Syr2, Packed, &[Uplo, N, Alpha, X, Y, A]),
        Entry("her2", Her2, Plain, &[Uplo, N, Alpha, X, Y, A]),
        Entry("hpr2", Her2, Packed, &[Uplo, N, Alpha, X, Y, A]),
        Entry("gemm", Gemm, Plain, &[TransA, TransB, M, N, K, Alpha, A, B, Beta, C]),
        Entry("gemm", Gemm, Extended, &[TransA, TransB, M, N, K, Alpha, A, B, Beta, C, D]),
        Entry("gemmt", Gemmt, Plain, &[Uplo, TransA, TransB, N, K, Alpha, A, B, Beta, C]),
        Entry("symm", Symm, Plain, &[Hand, Uplo, M, N, Alpha, A, B, Beta, C]),
        Entry("hemm", Hemm, Plain, &[Hand, Uplo, M, N, Alpha, A, B, Beta, C]),
        Entry("syrk", Syrk, Plain, &[Uplo, TransA, N, K, Alpha, A, Beta, C]),
        Entry("herk", Herk, Plain, &[Uplo, TransA, N, K, Alpha, A, Beta, C]),
        Entry("syr2k", Syr2k, Plain, &[Uplo, TransA, N, K, Alpha, A, B, Beta, C]),
        Entry("her2k", Her2k, Plain, &[Uplo, TransA, N, K, Alpha, A, B, Beta, C]),
        Entry("trmm", Trmm, Plain, &[Hand, Uplo, TransA, Diag, M, N, Alpha, A, B, C]),
        Entry("trsm", Trsm, Plain, &[Hand, Uplo, TransA, Diag, M, N, Alpha, A, B]),
        Entry("trtri", Trtri, Plain, &[Uplo, Diag, N, A, B]),
        Entry("geam", Geam, Plain, &[TransA, TransB, M, N, Alpha, A, Beta, B, C]),
        Entry("dgmm", Dgmm, Plain, &[Hand, M, N, A, X, C]),
    ]
};

/// A function without its element type. It parses and prints as rocblas-bench names it.
#[derive(Debug, Clone, Copy)]
pub struct Function {
    entry: &'static Entry,
    /// How it takes a batch.
    pub batching: Batching,
}

impl Function {
    /// The routine's plain function, if it has no such variant.
    pub fn new(routine: Routine, variant: Variant, batching: Batching) -> Self {
        let rank = |entry: &&Entry| (entry.1 != routine, entry.2 != variant);
        Self { entry: TABLE.iter().min_by_key(rank).unwrap_or(&TABLE[0]), batching }
    }

    /// Every function that takes no batch.
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.iter().map(|entry| Self { entry, batching: Batching::Single })
    }

    /// What it computes.
    pub fn routine(self) -> Routine {
        self.entry.1
    }

    /// Which of the routine's functions it is.
    pub fn variant(self) -> Variant {
        self.entry.2
    }

    /// Its arrays, in order. The last is the output.
    pub fn arrays(self) -> impl Iterator<Item = Name> {
        self.parameters().iter().filter_map(|parameter| match parameter {
            Parameter::Array(name) => Some(*name),
            _ => None,
        })
    }

    /// For a function that can leave its old output alone, that array and the new output.
    pub fn separate_output(self) -> Option<[Name; 2]> {
        match self.entry {
            Entry(_, Routine::Trmm, ..) => Some([Name::B, Name::C]),
            Entry(_, _, Variant::Extended, _) => Some([Name::C, Name::D]),
            _ => None,
        }
    }

    /// Whether it has an alpha, and a beta.
    pub fn has_factors(self) -> [bool; 2] {
        [Parameter::Alpha, Parameter::Beta].map(|factor| self.parameters().contains(&factor))
    }

    /// Whether its alpha, and its beta, are real even for complex arrays.
    pub fn has_real_factors(self) -> [bool; 2] {
        use Routine::{Her, Her2k, Herk, Rot};
        [matches!(self.routine(), Rot | Her | Herk), matches!(self.routine(), Herk | Her2k)]
    }

    /// Whether it takes inputs and an output of these types.
    pub fn takes(self, element: ElementType, output: ElementType) -> bool {
        use ElementType::{Bf16, F16, F32, I8, I32};
        let takes_halves = self.routine() == Routine::Gemm
            || self.arrays().all(|name| matches!(name, Name::X | Name::Y));
        match (element, output) {
            _ if self.routine() == Routine::Rotm && element.real().compute() != element => false,
            (F16 | Bf16, F32) | (I8, I32) => self.variant() == Variant::Extended,
            (F16 | Bf16, _) => takes_halves && output == element,
            _ => ElementType::FIELDS.contains(&element) && output == element,
        }
    }

    /// Its parameters, in order.
    pub fn parameters(self) -> &'static [Parameter] {
        self.entry.3
    }

    /// The function that has this name in C, and the name of its type unless it takes any.
    pub fn from_symbol(symbol: &str) -> Option<(Self, Option<&'static str>)> {
        static SYMBOLS: LazyLock<HashMap<String, (Function, ElementType)>> = LazyLock::new(|| {
            let typed = Function::every_form().flat_map(|it| TYPES.map(|names| (it, names.0)));
            let named = |(function, element): (Function, _)| {
                [false, true]
                    .map(|is_real| (function.symbol(element, is_real), (function, element)))
            };
            typed.filter(|&(it, element)| it.takes(element, element)).flat_map(named).collect()
        });
        let usual =
            symbol.trim_end_matches("_64").replace("csrot", "crot").replace("zdrot", "zrot");
        let &(function, element) = SYMBOLS.get(&usual)?;
        Some((function, (function.variant() != Variant::Extended).then(|| type_names(element).1)))
    }

    fn every_form() -> impl Iterator<Item = Self> {
        let batchings = [Batching::Single, Batching::Listed, Batching::Strided];
        Self::all().flat_map(move |one| batchings.map(|batching| Self { batching, ..one }))
    }

    /// The name in C, such as `rocblas_sgemm_batched`.
    pub(super) fn symbol(self, element: ElementType, has_real_alpha: bool) -> String {
        if self.variant() == Variant::Extended {
            return format!("rocblas_{self}");
        }
        let (own, real) = (type_names(element).0, type_names(element.real()).0);
        let name = match (self.entry.0, element.is_complex()) {
            (name @ ("iamax" | "iamin"), _) => format!("i{own}{}", &name[1..]),
            (name @ ("asum" | "nrm2"), true) => format!("{real}{own}{name}"),
            (name @ ("dot" | "ger"), true) => format!("{own}{name}u"),
            ("scal", true) if has_real_alpha => format!("{own}{real}scal"),
            (name, _) => format!("{own}{name}"),
        };
        format!("rocblas_{name}{}", self.batching.suffix())
    }
}

impl Routine {
    pub(crate) fn name(self) -> &'static str {
        Function::new(self, Variant::Plain, Batching::Single).entry.0
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extension = if self.variant() == Variant::Extended { "_ex" } else { "" };
        write!(f, "{}{}{extension}", self.entry.0, self.batching.suffix())
    }
}

impl FromStr for Function {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let usual = name.replacen("geru", "ger", 1).replacen("dotu", "dot", 1);
        Self::every_form().find(|function| function.to_string() == usual).ok_or_else(|| {
            let names = Vec::from_iter(Self::all().map(|function| function.to_string()));
            format!(
                "the functions are {}, and their _batched and _strided_batched forms",
                names.join(", ")
            )
        })
    }
}

/// Each type's prefix and its name.
const TYPES: [(ElementType, &str, &str); 8] = [
    (ElementType::F16, "h", "f16_r"),
    (ElementType::Bf16, "bf", "bf16_r"),
    (ElementType::F32, "s", "f32_r"),
    (ElementType::F64, "d", "f64_r"),
    (ElementType::C32, "c", "f32_c"),
    (ElementType::C64, "z", "f64_c"),
    (ElementType::I8, "i8", "i8_r"),
    (ElementType::I32, "i32", "i32_r"),
];

pub(super) fn type_names(element: ElementType) -> (&'static str, &'static str) {
    let found = TYPES.iter().find(|names| names.0 == element);
    found.map_or((element.name(), element.name()), |names| (names.1, names.2))
}

/// The type that rocblas-bench calls so, such as `s` or `f32_r`.
pub fn type_from_name(name: &str) -> Result<ElementType, String> {
    let found = TYPES
        .iter()
        .find(|names| [names.1, names.2].iter().any(|it| it.eq_ignore_ascii_case(name)));
    found.map(|names| names.0).ok_or_else(|| {
        format!("the types are h, s, d, c, z, {}", TYPES.map(|names| names.2).join(", "))
    })
}
