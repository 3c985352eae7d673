//! Every routine as a value, so that one path checks, logs and runs them all.

use crate::array::{Array, Symmetry};
use crate::{Blas, Diagonal, Result, Semiring, Side, Triangle};
use wavelane_primitives::Factor;

/// A routine, whatever its element type and storage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the routine of that name")]
#[rustfmt::skip]
pub enum Routine {
    Axpy, Axpby, Scal, Copy, Swap, Rot, Rotm, Rotg, Rotmg, Dot, Asum, Nrm2, Iamax, Iamin,
    Gemv, Symv, Hemv, Trmv, Trsv, Ger, Syr, Her, Syr2, Her2,
    Gemm, Gemmt, Symm, Hemm, Syrk, Herk, Syr2k, Her2k, Syrkx, Herkx, Trmm, Trsm, Trtri,
    Geam, Dgmm, MinProduct,
}

impl Routine {
    /// Whether it reduces vectors to one number each, and writes no array.
    pub fn is_reduction(self) -> bool {
        matches!(self, Self::Dot | Self::Asum | Self::Nrm2 | Self::Iamax | Self::Iamin)
    }

    /// Whether its first operand is triangular.
    pub fn is_triangular(self) -> bool {
        matches!(self, Self::Trmv | Self::Trsv | Self::Trmm | Self::Trsm | Self::Trtri)
    }

    /// Whether its mirrored operand is Hermitian.
    pub fn is_hermitian(self) -> bool {
        matches!(
            self,
            Self::Hemv
                | Self::Her
                | Self::Her2
                | Self::Hemm
                | Self::Herk
                | Self::Her2k
                | Self::Herkx
        )
    }

    /// Whether its first operand is symmetric or Hermitian.
    pub fn reads_half(self) -> bool {
        matches!(self, Self::Symv | Self::Hemv | Self::Symm | Self::Hemm)
    }

    /// Whether it writes one triangle of its output.
    pub fn writes_half(self) -> bool {
        matches!(
            self,
            Self::Syr
                | Self::Her
                | Self::Gemmt
                | Self::Syrk
                | Self::Herk
                | Self::Syrkx
                | Self::Herkx
        ) || self.is_rank_two()
    }

    /// Whether it adds a product and that product's mirror image.
    pub fn is_rank_two(self) -> bool {
        matches!(self, Self::Syr2 | Self::Her2 | Self::Syr2k | Self::Her2k)
    }

    /// Whether its operands are the few numbers that a rotation is made from and of.
    pub fn makes_rotation(self) -> bool {
        matches!(self, Self::Rotg | Self::Rotmg)
    }

    /// Whether it writes both of its vectors.
    pub fn writes_both(self) -> bool {
        matches!(self, Self::Swap | Self::Rot | Self::Rotm)
    }

    /// Whether it writes its output without a look at the old one, whatever the factors.
    pub fn replaces_output(self) -> bool {
        matches!(self, Self::Copy | Self::Trtri | Self::Geam | Self::Dgmm)
    }

    pub(crate) fn symmetry(self) -> Symmetry {
        if self.is_hermitian() {
            Symmetry::Hermitian
        } else if self.reads_half() || self.writes_half() {
            Symmetry::Symmetric
        } else {
            Symmetry::None
        }
    }

    pub(crate) fn of<'a>(
        self,
        factors: &'a [Factor<'a>],
        operands: &'a [Array<'a>],
    ) -> Invocation<'a> {
        let (side, triangle, diagonal) = (Side::Left, Triangle::Upper, Diagonal::Stored);
        let (semiring, rotations) = (Semiring::MinPlus, None);
        Invocation {
            routine: self,
            side,
            triangle,
            diagonal,
            semiring,
            rotations,
            factors,
            operands,
        }
    }
}

/// A routine and all of its arguments, in BLAS's order. The last operand is the output.
#[derive(Clone, Copy)]
pub(crate) struct Invocation<'a> {
    pub routine: Routine,
    pub side: Side,
    pub triangle: Triangle,
    pub diagonal: Diagonal,
    pub semiring: Semiring,
    /// Five numbers for each member of a `rotm`, in place of its factors.
    pub rotations: Option<&'a Array<'a>>,
    pub factors: &'a [Factor<'a>],
    pub operands: &'a [Array<'a>],
}

impl<'a> Invocation<'a> {
    pub fn on(self, side: Side) -> Self {
        Self { side, ..self }
    }

    pub fn half(self, triangle: Triangle) -> Self {
        Self { triangle, ..self }
    }

    pub fn triangular(self, triangle: Triangle, diagonal: Diagonal) -> Self {
        Self { triangle, diagonal, ..self }
    }

    /// One, where the routine has none.
    pub fn alpha_beta(&self) -> [Factor<'a>; 2] {
        [0, 1].map(|index| self.factors.get(index).copied().unwrap_or(Factor::ONE))
    }

    /// The first operand, the one before the last, and the last. Where there are fewer than three,
    /// the first stands in, as x does for y in a rank-one update.
    pub fn arrays(&self) -> [Array<'a>; 3] {
        let last = self.operands.len() - 1;
        [0, last.saturating_sub(1), last].map(|index| self.operands[index])
    }
}

impl Blas {
    /// Checks and runs any routine but a reduction, whose operands all have its element type.
    pub(crate) fn perform(&self, call: Invocation<'_>) -> Result<()> {
        use Routine::*;
        self.watched(&call, || match call.routine {
            Gemv | Symv | Hemv => self.times_vector(&call),
            Trmv | Trsv | Trmm | Trsm => self.times_triangle(&call),
            Ger | Syr | Her | Syr2 | Her2 => self.rank_update(&call),
            Gemm => self.general_product(&call, |_| Ok(())),
            Symm | Hemm => self.times_mirrored(&call),
            Gemmt | Syrk | Herk | Syr2k | Her2k | Syrkx | Herkx => self.rank_k(&call),
            Trtri => self.invert_triangle(&call),
            Geam => self.add_matrices(&call),
            Dgmm => self.scale_lines(&call),
            MinProduct => self.checked_min_product(&call),
            Rotg | Rotmg => self.make_rotations(&call),
            _ => self.change(&call),
        })
    }
}
