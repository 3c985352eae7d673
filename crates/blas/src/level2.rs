//! Matrix-vector routines. Each takes its matrix in full, band or packed [storage](Stored), and so
//! also stands for the BLAS routines with `b` or `p` in their names.

use wavelane_hal::Field;

use crate::array::{Array, Symmetry};
use crate::check::Size::{Columns, Length, Rows};
use crate::engine::blend::{Old, Term};
use crate::engine::triangular::Action;
use crate::scalar::Factor;
use crate::{Blas, Diagonal, Result, Scalar, Stored, StoredMut, Triangle, Vectors, VectorsMut};

type Half = Option<(Triangle, Symmetry)>;

impl Blas {
    /// `y = alpha · a · x + beta · y`. With `beta` zero, `y` is never read.
    pub fn gemv<'a, T: Field>(
        &self,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<Stored<'a, T>>,
        x: impl Into<Vectors<'a, T>>,
        beta: impl Into<Scalar<'a, T>>,
        y: impl Into<VectorsMut<'a, T>>,
    ) -> Result<()> {
        let operands = [a.into().array, x.into().array, y.into().array];
        self.times_vector("gemv", None, [Factor::of(alpha)?, Factor::of(beta)?], operands)
    }

    /// [`gemv`](Self::gemv) for a symmetric `a`, of which one triangle is read.
    pub fn symv<'a, T: Field>(
        &self,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<Stored<'a, T>>,
        x: impl Into<Vectors<'a, T>>,
        beta: impl Into<Scalar<'a, T>>,
        y: impl Into<VectorsMut<'a, T>>,
    ) -> Result<()> {
        let (half, operands) = (
            Some((triangle, Symmetry::Symmetric)),
            [a.into().array, x.into().array, y.into().array],
        );
        self.times_vector("symv", half, [Factor::of(alpha)?, Factor::of(beta)?], operands)
    }

    /// [`gemv`](Self::gemv) for a Hermitian `a`, of which one triangle is read.
    pub fn hemv<'a, T: Field>(
        &self,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<Stored<'a, T>>,
        x: impl Into<Vectors<'a, T>>,
        beta: impl Into<Scalar<'a, T>>,
        y: impl Into<VectorsMut<'a, T>>,
    ) -> Result<()> {
        let (half, operands) = (
            Some((triangle, Symmetry::Hermitian)),
            [a.into().array, x.into().array, y.into().array],
        );
        self.times_vector("hemv", half, [Factor::of(alpha)?, Factor::of(beta)?], operands)
    }

    fn times_vector(
        &self,
        routine: &'static str,
        half: Half,
        factors @ [alpha, beta]: [Factor<'_>; 2],
        [a, x, y]: [Array<'_>; 3],
    ) -> Result<()> {
        let named @ [named_a, named_x, named_y] = [('a', &a), ('x', &x), ('y', &y)];
        let check = self.begin(routine, &factors, &named)?;
        check.equal(&[[Columns(named_a), Length(named_x)], [Rows(named_a), Length(named_y)]])?;
        let a =
            half.map_or(Ok(a), |(triangle, symmetry)| check.half(named_a, triangle, symmetry))?;
        // SAFETY: the sizes have just been checked.
        unsafe { self.matvec(alpha, a, x, beta, y) }
    }

    /// `x = a · x` for a triangular `a`.
    pub fn trmv<'a, T: Field>(
        &self,
        triangle: Triangle,
        diagonal: Diagonal,
        a: impl Into<Stored<'a, T>>,
        x: impl Into<VectorsMut<'a, T>>,
    ) -> Result<()> {
        self.triangular_vector(
            "trmv",
            Action::Multiply,
            (triangle, diagonal),
            a.into().array,
            x.into().array,
        )
    }

    /// `x = a⁻¹ · x` for a triangular `a`. As in BLAS, a zero on the diagonal is not looked for.
    pub fn trsv<'a, T: Field>(
        &self,
        triangle: Triangle,
        diagonal: Diagonal,
        a: impl Into<Stored<'a, T>>,
        x: impl Into<VectorsMut<'a, T>>,
    ) -> Result<()> {
        self.triangular_vector(
            "trsv",
            Action::Solve,
            (triangle, diagonal),
            a.into().array,
            x.into().array,
        )
    }

    fn triangular_vector(
        &self,
        routine: &'static str,
        action: Action,
        (triangle, diagonal): (Triangle, Diagonal),
        a: Array<'_>,
        x: Array<'_>,
    ) -> Result<()> {
        let named @ [named_a, named_x] = [('a', &a), ('x', &x)];
        let check =
            self.begin(routine, &[], &named)?.equal(&[[Columns(named_a), Length(named_x)]])?;
        let a = check.triangular(named_a, triangle, diagonal)?;
        // SAFETY: the sizes have just been checked.
        unsafe { self.triangular(action, triangle, Factor::ONE, a, x) }
    }

    /// `a += alpha · x · yᵀ`. Pass `y.conj()` for `gerc`.
    pub fn ger<'a, T: Field>(
        &self,
        alpha: impl Into<Scalar<'a, T>>,
        x: impl Into<Vectors<'a, T>>,
        y: impl Into<Vectors<'a, T>>,
        a: impl Into<StoredMut<'a, T>>,
    ) -> Result<()> {
        self.rank_update(
            "ger",
            None,
            Rank::One,
            Factor::of(alpha)?,
            [x.into().array, y.into().array, a.into().array],
        )
    }

    /// `a += alpha · x · xᵀ`, in one triangle.
    pub fn syr<'a, T: Field>(
        &self,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T>>,
        x: impl Into<Vectors<'a, T>>,
        a: impl Into<StoredMut<'a, T>>,
    ) -> Result<()> {
        let (half, x) = (Some((triangle, Symmetry::Symmetric)), x.into().array);
        self.rank_update("syr", half, Rank::One, Factor::of(alpha)?, [x, x, a.into().array])
    }

    /// `a += alpha · x · xᴴ`, in one triangle. The diagonal comes out real.
    pub fn her<'a, T: Field>(
        &self,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T::Real>>,
        x: impl Into<Vectors<'a, T>>,
        a: impl Into<StoredMut<'a, T>>,
    ) -> Result<()> {
        let (half, x) = (Some((triangle, Symmetry::Hermitian)), x.into().array);
        self.rank_update("her", half, Rank::One, Factor::of(alpha)?, [x, x, a.into().array])
    }

    /// `a += alpha · x · yᵀ + alpha · y · xᵀ`, in one triangle.
    pub fn syr2<'a, T: Field>(
        &self,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T>>,
        x: impl Into<Vectors<'a, T>>,
        y: impl Into<Vectors<'a, T>>,
        a: impl Into<StoredMut<'a, T>>,
    ) -> Result<()> {
        let (half, operands) = (
            Some((triangle, Symmetry::Symmetric)),
            [x.into().array, y.into().array, a.into().array],
        );
        self.rank_update("syr2", half, Rank::Two, Factor::of(alpha)?, operands)
    }

    /// `a += alpha · x · yᴴ + conj(alpha) · y · xᴴ`, in one triangle. The diagonal comes out real.
    pub fn her2<'a, T: Field>(
        &self,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T>>,
        x: impl Into<Vectors<'a, T>>,
        y: impl Into<Vectors<'a, T>>,
        a: impl Into<StoredMut<'a, T>>,
    ) -> Result<()> {
        let (half, operands) = (
            Some((triangle, Symmetry::Hermitian)),
            [x.into().array, y.into().array, a.into().array],
        );
        self.rank_update("her2", half, Rank::Two, Factor::of(alpha)?, operands)
    }

    fn rank_update<'a>(
        &self,
        routine: &'static str,
        half: Half,
        rank: Rank,
        alpha: Factor<'a>,
        [x, y, a]: [Array<'a>; 3],
    ) -> Result<()> {
        let named @ [named_x, named_y, named_a] = [('x', &x), ('y', &y), ('a', &a)];
        let check = self.begin(routine, &[alpha], &named)?;
        check.equal(&[[Length(named_x), Rows(named_a)], [Length(named_y), Columns(named_a)]])?;
        let a =
            half.map_or(Ok(a), |(triangle, symmetry)| check.half(named_a, triangle, symmetry))?;
        if alpha.is(0.0) {
            return Ok(());
        }
        let symmetry = a.form.symmetry;
        let outer = |scale, left: Array<'a>, right: Array<'a>| {
            Term(
                scale,
                left.repeated(a.columns()),
                Some(symmetry.adjoint(right.repeated(a.rows()))),
            )
        };
        let terms = [outer(alpha, x, y), outer(symmetry.mirror(alpha), y, x)];
        // SAFETY: the sizes have just been checked, and `a` is square if there are two terms.
        unsafe { self.blend(&terms[..rank as usize], Old::Kept, a) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rank {
    One = 1,
    Two = 2,
}
