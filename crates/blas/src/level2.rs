//! Matrix-vector routines. Each takes its matrix in full, band or packed [storage](Stored), and so
//! also stands for the BLAS routines with `b` or `p` in their names.

use wavelane_hal::Field;
use wavelane_primitives::Factor;

use crate::array::Array;
use crate::check::Size::{Columns, Length, Rows};
use crate::engine::blend::{Old, Term};
use crate::routine::{Invocation, Routine};
use crate::scalar::factor;
use crate::{Blas, Diagonal, Result, Scalar, Stored, StoredMut, Triangle, Vectors, VectorsMut};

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
        let factors = [factor(alpha)?, factor(beta)?];
        let operands = [a.into().array, x.into().array, y.into().array];
        self.perform(Routine::Gemv.of(&factors, &operands))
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
        let factors = [factor(alpha)?, factor(beta)?];
        let operands = [a.into().array, x.into().array, y.into().array];
        self.perform(Routine::Symv.of(&factors, &operands).half(triangle))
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
        let factors = [factor(alpha)?, factor(beta)?];
        let operands = [a.into().array, x.into().array, y.into().array];
        self.perform(Routine::Hemv.of(&factors, &operands).half(triangle))
    }

    pub(crate) fn times_vector(&self, call: &Invocation<'_>) -> Result<()> {
        let ([alpha, beta], [a, x, y]) = (call.alpha_beta(), call.arrays());
        let named @ [named_a, named_x, named_y] = [('a', &a), ('x', &x), ('y', &y)];
        let check = self.begin(call, &named)?;
        check.equal(&[[Columns(named_a), Length(named_x)], [Rows(named_a), Length(named_y)]])?;
        let a = if call.routine.reads_half() { check.half(named_a)? } else { a };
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
        let operands = [a.into().array, x.into().array];
        self.perform(Routine::Trmv.of(&[], &operands).triangular(triangle, diagonal))
    }

    /// `x = a⁻¹ · x` for a triangular `a`. As in BLAS, a zero on the diagonal is not looked for.
    pub fn trsv<'a, T: Field>(
        &self,
        triangle: Triangle,
        diagonal: Diagonal,
        a: impl Into<Stored<'a, T>>,
        x: impl Into<VectorsMut<'a, T>>,
    ) -> Result<()> {
        let operands = [a.into().array, x.into().array];
        self.perform(Routine::Trsv.of(&[], &operands).triangular(triangle, diagonal))
    }

    /// `a += alpha · x · yᵀ`. Pass `y.conj()` for `gerc`.
    pub fn ger<'a, T: Field>(
        &self,
        alpha: impl Into<Scalar<'a, T>>,
        x: impl Into<Vectors<'a, T>>,
        y: impl Into<Vectors<'a, T>>,
        a: impl Into<StoredMut<'a, T>>,
    ) -> Result<()> {
        let factors = [factor(alpha)?];
        let operands = [x.into().array, y.into().array, a.into().array];
        self.perform(Routine::Ger.of(&factors, &operands))
    }

    /// `a += alpha · x · xᵀ`, in one triangle.
    pub fn syr<'a, T: Field>(
        &self,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T>>,
        x: impl Into<Vectors<'a, T>>,
        a: impl Into<StoredMut<'a, T>>,
    ) -> Result<()> {
        let factors = [factor(alpha)?];
        let operands = [x.into().array, a.into().array];
        self.perform(Routine::Syr.of(&factors, &operands).half(triangle))
    }

    /// `a += alpha · x · xᴴ`, in one triangle. The diagonal comes out real.
    pub fn her<'a, T: Field>(
        &self,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T::Real>>,
        x: impl Into<Vectors<'a, T>>,
        a: impl Into<StoredMut<'a, T>>,
    ) -> Result<()> {
        let factors = [factor(alpha)?];
        let operands = [x.into().array, a.into().array];
        self.perform(Routine::Her.of(&factors, &operands).half(triangle))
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
        let factors = [factor(alpha)?];
        let operands = [x.into().array, y.into().array, a.into().array];
        self.perform(Routine::Syr2.of(&factors, &operands).half(triangle))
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
        let factors = [factor(alpha)?];
        let operands = [x.into().array, y.into().array, a.into().array];
        self.perform(Routine::Her2.of(&factors, &operands).half(triangle))
    }

    pub(crate) fn rank_update<'a>(&self, call: &Invocation<'a>) -> Result<()> {
        let ([alpha, _], [x, y, a]) = (call.alpha_beta(), call.arrays());
        let named @ [named_x, named_y, named_a] = [('x', &x), ('y', &y), ('a', &a)];
        let check = self.begin(call, &named)?;
        check.equal(&[[Length(named_x), Rows(named_a)], [Length(named_y), Columns(named_a)]])?;
        let a = if call.routine.writes_half() { check.half(named_a)? } else { a };
        if alpha.is(0.0) {
            return Ok(());
        }
        let symmetry = a.form.symmetry;
        let outer = |scale, left: Array<'a>, right: Array<'a>| {
            let right = symmetry.adjoint(right.repeated(a.rows()));
            Term(scale, left.repeated(a.columns()), Some(right))
        };
        let terms = [outer(alpha, x, y), outer(symmetry.mirror(alpha), y, x)];
        let rank = if call.routine.is_rank_two() { 2 } else { 1 };
        // SAFETY: the sizes have just been checked, and `a` is square if there are two terms.
        unsafe {
            self.real_update(alpha, rank, [&x, &y, &a])
                .unwrap_or_else(|| self.blend(&terms[..rank], Old::Kept([alpha, Factor::ONE]), a))
        }
    }
}
