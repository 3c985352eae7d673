use std::fmt;
use std::str::FromStr;

use crate::error::invalid;
use crate::{Error, Result};

macro_rules! kinds {
    ($($(#[$attribute:meta])* $kind:ident: $name:literal,)*) => {
        /// A preconditioner that an [`AutoSolver`](crate::AutoSolver) can set up. Parses from the
        /// names that it prints as.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum PreconditionerKind {
            $($(#[$attribute])* $kind,)*
        }

        impl PreconditionerKind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            /// The name in lower case.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

kinds! {
    /// `none`.
    None: "none",
    /// `jacobi`: [`Jacobi`](crate::Jacobi).
    Jacobi: "jacobi",
    /// `block-jacobi`: [`BlockJacobi`](crate::BlockJacobi).
    BlockJacobi: "block-jacobi",
    /// `sgs`: [`SymmetricGaussSeidel`](crate::SymmetricGaussSeidel).
    Sgs: "sgs",
    /// `chebyshev`: [`Chebyshev`](crate::Chebyshev).
    Chebyshev: "chebyshev",
    /// `ilu0`: [`Ilu0`](crate::Ilu0).
    Ilu0: "ilu0",
    /// `ilup`: [`IluP`](crate::IluP).
    IluP: "ilup",
    /// `ilut`: [`Ilut`](crate::Ilut).
    Ilut: "ilut",
    /// `ic0`: [`Ic0`](crate::Ic0).
    Ic0: "ic0",
    /// `fsai`: [`Fsai`](crate::Fsai).
    Fsai: "fsai",
    /// `amg`: [`Amg`](crate::Amg), by smoothed aggregation.
    Amg: "amg",
    /// `classical-amg`: the same, by classical coarsening.
    ClassicalAmg: "classical-amg",
    /// `saddle-point`: [`SaddlePoint`](crate::SaddlePoint).
    SaddlePoint: "saddle-point",
    /// `direct`: a complete factorisation, which needs the `direct` feature.
    Direct: "direct",
}

impl fmt::Display for PreconditionerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for PreconditionerKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = Self::ALL.iter().find(|kind| kind.name().eq_ignore_ascii_case(text));
        known.copied().ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|kind| kind.name()).collect();
            invalid("preconditioner", format!("'{text}' is none of {}", names.join(", ")))
        })
    }
}
