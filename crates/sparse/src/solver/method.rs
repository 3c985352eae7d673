use std::fmt;
use std::str::FromStr;

use crate::error::invalid;
use crate::{Error, Result};

/// An iterative method. Parses from the names that it prints as.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// `cg`: conjugate gradients, for a Hermitian definite operator and preconditioner.
    Cg,
    /// `srcg`: CG with a single sum across processes in each iteration, for one more vector.
    SingleReductionCg,
    /// `fcg`: CG with a preconditioner that may vary, such as another solver.
    FlexibleCg,
    /// `minres`: for a Hermitian operator, and a positive definite preconditioner.
    Minres,
    /// `cr`: conjugate residuals, for a Hermitian operator and a definite preconditioner. It
    /// minimises what MINRES does in fewer passes, but may break down if the operator is indefinite.
    Cr,
    /// `bicgstab`: for any operator, at two products an iteration. It restarts on breakdown.
    BiCgStab,
    /// `bicgstabl`: BiCGStab(l), at 2 l products an iteration. It converges where
    /// eigenvalues near the imaginary axis stall BiCGStab, as convection makes them.
    BiCgStabL,
    /// `qmrcgstab`: BiCGStab with quasi-minimal residuals, which fall without its spikes.
    QmrCgStab,
    /// `idr`: IDR(s) for any operator, at one product an iteration. It often converges where
    /// BiCGStab does not, and needs no restarts.
    Idr,
    /// `gmres`: restarted GMRES for any operator. It is preconditioned on the right, and so
    /// minimises the true residual.
    Gmres,
    /// `gmres-left`: GMRES that minimises the preconditioned residual.
    LeftGmres,
    /// `fgmres`: GMRES with a preconditioner that may vary, for twice the memory.
    FlexibleGmres,
    /// `refinement`: x += M (b − A·x). With a [`SinglePrecision`](crate::SinglePrecision) solver
    /// as M, this is mixed-precision refinement.
    Refinement,
}

impl Method {
    /// Every method.
    pub const ALL: &[Self] = &[
        Self::Cg,
        Self::SingleReductionCg,
        Self::FlexibleCg,
        Self::Minres,
        Self::Cr,
        Self::BiCgStab,
        Self::BiCgStabL,
        Self::QmrCgStab,
        Self::Idr,
        Self::Gmres,
        Self::LeftGmres,
        Self::FlexibleGmres,
        Self::Refinement,
    ];

    /// Whether the operator must be symmetric, or Hermitian if it is complex.
    pub fn needs_hermitian(self) -> bool {
        matches!(
            self,
            Self::Cg | Self::SingleReductionCg | Self::FlexibleCg | Self::Minres | Self::Cr
        )
    }

    /// The name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cg => "cg",
            Self::SingleReductionCg => "srcg",
            Self::FlexibleCg => "fcg",
            Self::Minres => "minres",
            Self::BiCgStab => "bicgstab",
            Self::BiCgStabL => "bicgstabl",
            Self::QmrCgStab => "qmrcgstab",
            Self::Cr => "cr",
            Self::Idr => "idr",
            Self::Gmres => "gmres",
            Self::LeftGmres => "gmres-left",
            Self::FlexibleGmres => "fgmres",
            Self::Refinement => "refinement",
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = Self::ALL.iter().find(|method| method.name().eq_ignore_ascii_case(text));
        known.copied().ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|method| method.name()).collect();
            invalid("method", format!("'{text}' is none of {}", names.join(", ")))
        })
    }
}
