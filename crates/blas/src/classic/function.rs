//! One of rocBLAS's functions, without its types.

use std::fmt;
use std::str::FromStr;

use wavelane_hal::ElementType;

use super::table::{Entry, TABLE};
use super::{Name, Parameter, Role, Routine, Types};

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
    pub(super) fn suffix(self) -> &'static str {
        ["", "_batched", "_strided_batched"][self as usize]
    }
}

/// A function without its element type. It parses and prints as rocblas-bench names it.
#[derive(Debug, Clone, Copy)]
pub struct Function {
    pub(super) entry: &'static Entry,
    /// How it takes a batch.
    pub batching: Batching,
}

impl Function {
    /// The routine's plain function, if it has no such variant.
    pub fn new(routine: Routine, variant: Variant, batching: Batching) -> Self {
        let rank = |entry: &&Entry| (entry.routine != routine, entry.variant != variant);
        Self { entry: TABLE.iter().min_by_key(rank).unwrap_or(&TABLE[0]), batching }
    }

    /// Its `_ex` twin that takes this input, if it has one.
    pub fn extended(self, input: ElementType) -> Self {
        let is_twin = |other: &Self| {
            other.is_extended()
                && (other.routine(), other.variant()) == (self.routine(), self.variant())
                && other.types().any(|types| types.input == input)
        };
        Self::all().find(is_twin).map_or(self, |twin| Self { entry: twin.entry, ..self })
    }

    /// Every function that takes no batch.
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.iter().map(|entry| Self { entry, batching: Batching::Single })
    }

    pub(super) fn every_form() -> impl Iterator<Item = Self> {
        let batchings = [Batching::Single, Batching::Listed, Batching::Strided];
        Self::all().flat_map(move |one| batchings.map(|batching| Self { batching, ..one }))
    }

    /// What it computes.
    pub fn routine(self) -> Routine {
        self.entry.routine
    }

    /// Which of the routine's functions it is.
    pub fn variant(self) -> Variant {
        self.entry.variant
    }

    /// Whether its types are among its arguments.
    pub fn is_extended(self) -> bool {
        self.stem() != self.entry.name
    }

    /// Its name, without any suffix.
    pub fn stem(self) -> &'static str {
        self.entry.name.split_once("_ex").map_or(self.entry.name, |(stem, _)| stem)
    }

    /// Whether it is `gemm_ex3`.
    pub fn is_of_fp8(self) -> bool {
        self.types().all(|types| types.input.is_fp8())
    }

    /// Its arrays, in order. The last is the output.
    pub fn arrays(self) -> impl Iterator<Item = Name> {
        self.entry.parameters.iter().filter_map(|parameter| match parameter {
            Parameter::Array(name) => Some(*name),
            _ => None,
        })
    }

    /// Which of the call's types an array has.
    pub fn role(self, name: Name) -> Role {
        match (self.routine(), name) {
            (_, Name::C | Name::D) | (Routine::Gemv, Name::Y) => Role::Output,
            _ => Role::Input,
        }
    }

    /// Whether the routine writes an array.
    pub fn writes(self, name: Name) -> bool {
        match self.routine() {
            Routine::Rotg => true,
            Routine::Rotmg => name != Name::Y,
            routine if routine.is_reduction() => false,
            routine => routine.writes_both() || self.arrays().last() == Some(name),
        }
    }

    /// For a function that can leave its old output alone, that array and the new output.
    pub fn separate_output(self) -> Option<[Name; 2]> {
        match self.routine() {
            Routine::Trmm => Some([Name::B, Name::C]),
            Routine::Gemm | Routine::MinProduct if self.is_extended() => Some([Name::C, Name::D]),
            _ => None,
        }
    }

    /// Whether it has an alpha, and a beta.
    pub fn has_factors(self) -> [bool; 2] {
        [Parameter::Alpha, Parameter::Beta].map(|factor| self.entry.parameters.contains(&factor))
    }

    /// Whether its alpha, and its beta, are real even for complex arrays.
    pub fn has_real_factors(self) -> [bool; 2] {
        use Routine::{Her, Her2k, Herk, Herkx, Rot};
        let routine = self.routine();
        [matches!(routine, Rot | Her | Herk), matches!(routine, Herk | Her2k | Herkx)]
    }

    /// The types of its alpha and its beta.
    pub fn factor_types(self, Types { factor, .. }: Types) -> [ElementType; 2] {
        self.has_real_factors().map(|is_real| if is_real { factor.real() } else { factor })
    }

    /// The combinations of types that rocBLAS has it in.
    pub fn types(self) -> impl Iterator<Item = Types> {
        self.entry.rows.iter().map(|row| row.1)
    }

    /// Its types where only the input's is given. Wavelane rounds no factor or sum to 16 bits.
    pub fn usual_types(self, input: ElementType) -> Types {
        let compute = input.compute();
        let output = match self.routine() {
            Routine::Dot => compute,
            Routine::Asum | Routine::Nrm2 => compute.real(),
            _ => input,
        };
        Types { input, output, factor: compute, compute }
    }

    /// Whether it takes this input in its [usual types](Self::usual_types).
    pub fn takes_input(self, input: ElementType) -> bool {
        self.takes(input, self.usual_types(input).output)
    }

    /// Whether it takes an input and an output of these types. Some go beyond rocBLAS's.
    pub fn takes(self, input: ElementType, output: ElementType) -> bool {
        use ElementType::{Bf16, F16};
        let takes_halves = || {
            self.routine() == Routine::Gemm
                || self.arrays().all(|name| matches!(name, Name::X | Name::Y))
        };
        match self.routine() {
            _ if self.types().any(|types| (types.input, types.output) == (input, output)) => true,
            Routine::Rotm | Routine::Rotmg | Routine::MinProduct => false,
            _ if self.is_of_fp8() => false,
            _ if output != self.usual_types(input).output => false,
            _ if matches!(input, F16 | Bf16) => takes_halves(),
            _ => ElementType::FIELDS.contains(&input),
        }
    }

    /// Its arguments in C, after the handle.
    pub fn parameters(self) -> Vec<Parameter> {
        use Parameter::*;
        let (listed, routine) = (self.entry.parameters, self.routine());
        let strided = |stride| (self.batching == Batching::Strided).then_some(stride);
        let mut all = Vec::new();
        for &parameter in listed.iter().chain((!listed.contains(&Count)).then_some(&Count)) {
            if parameter != Count || self.batching != Batching::Single {
                all.push(parameter);
            }
            match parameter {
                Array(name) => {
                    let is_typed = self.is_extended() && !routine.is_triangular();
                    let is_packed = self.variant() == Variant::Packed && name == Name::A;
                    all.extend(is_typed.then(|| Type(self.role(name))));
                    all.extend((!is_packed && !routine.makes_rotation()).then_some(Leading(name)));
                    all.extend(strided(Stride(name)));
                }
                Rotation => all.extend(strided(RotationStride)),
                InverseSize => all.extend(strided(InverseStride)),
                _ => {}
            }
        }
        all
    }
}

impl Routine {
    pub(crate) fn name(self) -> &'static str {
        Function::new(self, Variant::Plain, Batching::Single).entry.name
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (stem, extension) = self.entry.name.split_at(self.stem().len());
        write!(f, "{stem}{}{extension}", self.batching.suffix())
    }
}

impl FromStr for Function {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let usual = name.replacen("geru", "ger", 1).replacen("dotu", "dot", 1);
        let is_named = |it: &Self| usual.starts_with(it.stem()) && it.to_string() == usual;
        Self::every_form().find(is_named).ok_or_else(|| {
            let names = Vec::from_iter(Self::all().map(|function| function.to_string()));
            format!(
                "the functions are {}, and their _batched and _strided_batched forms",
                names.join(", ")
            )
        })
    }
}
