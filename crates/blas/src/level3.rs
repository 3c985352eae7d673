//! Matrix-matrix routines, built on GEMM.

use wavelane_hal::Field;

use crate::array::{Array, Symmetry};
use crate::check::Size::{Columns, Length, Rows};
use crate::engine::blend::{Old, Term};
use crate::engine::triangular::Action;
use crate::gemm::Product;
use crate::level2::Rank;
use crate::scalar::Factor;
use crate::{Blas, Diagonal, Matrices, MatricesMut, Result, Scalar, Side, Triangle, Vectors};

impl Blas {
    /// `c = alpha · a · b + beta · c`, or with `a` on the right. One triangle of the symmetric `a`
    /// is read, and expanded in the workspace.
    #[allow(clippy::too_many_arguments, reason = "they are BLAS's")]
    pub fn symm<'a, T: Field>(
        &self,
        side: Side,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<Matrices<'a, T>>,
        b: impl Into<Matrices<'a, T>>,
        beta: impl Into<Scalar<'a, T>>,
        c: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        let (factors, operands) = (
            [Factor::of(alpha)?, Factor::of(beta)?],
            [a.into().array, b.into().array, c.into().array],
        );
        self.times_mirrored("symm", side, (triangle, Symmetry::Symmetric), factors, operands)
    }

    /// [`symm`](Self::symm) for a Hermitian `a`.
    #[allow(clippy::too_many_arguments, reason = "they are BLAS's")]
    pub fn hemm<'a, T: Field>(
        &self,
        side: Side,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<Matrices<'a, T>>,
        b: impl Into<Matrices<'a, T>>,
        beta: impl Into<Scalar<'a, T>>,
        c: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        let (factors, operands) = (
            [Factor::of(alpha)?, Factor::of(beta)?],
            [a.into().array, b.into().array, c.into().array],
        );
        self.times_mirrored("hemm", side, (triangle, Symmetry::Hermitian), factors, operands)
    }

    fn times_mirrored(
        &self,
        routine: &'static str,
        side: Side,
        (triangle, symmetry): (Triangle, Symmetry),
        factors @ [alpha, beta]: [Factor<'_>; 2],
        [a, b, c]: [Array<'_>; 3],
    ) -> Result<()> {
        let named @ [named_a, named_b, named_c] = [('a', &a), ('b', &b), ('c', &c)];
        let beside_a = if side == Side::Left { Rows(named_b) } else { Columns(named_b) };
        let check = self.begin(routine, &factors, &named)?;
        check.equal(&[
            [Rows(named_b), Rows(named_c)],
            [Columns(named_b), Columns(named_c)],
            [Rows(named_a), beside_a],
        ])?;
        let a = check.half(named_a, triangle, symmetry)?;
        // SAFETY: the sizes have just been checked, and the scratch holds every member of `a`.
        let multiply = |full: Array<'_>| unsafe {
            let (left, right) = if side == Side::Left { (full, b) } else { (b, full) };
            self.product(Product::new(alpha, left, right, beta, c))
        };
        if c.is_empty() || alpha.is(0.0) {
            return multiply(a);
        }
        self.with_scratch(
            (a.members * a.rows() * a.rows()).saturating_mul(a.element.size()),
            |scratch| {
                let full = Array::packed(a.element, scratch.access(), a.members, a.form.shape);
                // SAFETY: as above.
                unsafe { self.blend(&[Term(Factor::ONE, a, None)], Old::Replaced, full) }?;
                multiply(full)
            },
        )
    }

    /// `c = alpha · a · b + beta · c`, in one triangle of `c`.
    pub fn gemmt<'a, T: Field>(
        &self,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<Matrices<'a, T>>,
        b: impl Into<Matrices<'a, T>>,
        beta: impl Into<Scalar<'a, T>>,
        c: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        let (factors, operands) = (
            [Factor::of(alpha)?, Factor::of(beta)?],
            [a.into().array, b.into().t().array, c.into().array],
        );
        self.rank_k("gemmt", (triangle, Symmetry::Symmetric), Rank::One, factors, operands)
    }

    /// `c = alpha · a · aᵀ + beta · c`, in one triangle. Pass `a.t()` for `aᵀ · a`.
    pub fn syrk<'a, T: Field>(
        &self,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<Matrices<'a, T>>,
        beta: impl Into<Scalar<'a, T>>,
        c: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        let (factors, a) = ([Factor::of(alpha)?, Factor::of(beta)?], a.into().array);
        self.rank_k(
            "syrk",
            (triangle, Symmetry::Symmetric),
            Rank::One,
            factors,
            [a, a, c.into().array],
        )
    }

    /// `c = alpha · a · aᴴ + beta · c`, in one triangle. The diagonal comes out real.
    pub fn herk<'a, T: Field>(
        &self,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T::Real>>,
        a: impl Into<Matrices<'a, T>>,
        beta: impl Into<Scalar<'a, T::Real>>,
        c: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        let (factors, a) = ([Factor::of(alpha)?, Factor::of(beta)?], a.into().array);
        self.rank_k(
            "herk",
            (triangle, Symmetry::Hermitian),
            Rank::One,
            factors,
            [a, a, c.into().array],
        )
    }

    /// `c = alpha · a · bᵀ + alpha · b · aᵀ + beta · c`, in one triangle.
    pub fn syr2k<'a, T: Field>(
        &self,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<Matrices<'a, T>>,
        b: impl Into<Matrices<'a, T>>,
        beta: impl Into<Scalar<'a, T>>,
        c: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        let (factors, operands) = (
            [Factor::of(alpha)?, Factor::of(beta)?],
            [a.into().array, b.into().array, c.into().array],
        );
        self.rank_k("syr2k", (triangle, Symmetry::Symmetric), Rank::Two, factors, operands)
    }

    /// `c = alpha · a · bᴴ + conj(alpha) · b · aᴴ + beta · c`, in one triangle. The diagonal comes
    /// out real.
    pub fn her2k<'a, T: Field>(
        &self,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<Matrices<'a, T>>,
        b: impl Into<Matrices<'a, T>>,
        beta: impl Into<Scalar<'a, T::Real>>,
        c: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        let (factors, operands) = (
            [Factor::of(alpha)?, Factor::of(beta)?],
            [a.into().array, b.into().array, c.into().array],
        );
        self.rank_k("her2k", (triangle, Symmetry::Hermitian), Rank::Two, factors, operands)
    }

    fn rank_k(
        &self,
        routine: &'static str,
        (triangle, symmetry): (Triangle, Symmetry),
        rank: Rank,
        factors @ [alpha, beta]: [Factor<'_>; 2],
        [a, b, c]: [Array<'_>; 3],
    ) -> Result<()> {
        let named @ [named_a, named_b, named_c] = [('a', &a), ('b', &b), ('c', &c)];
        let check = self.begin(routine, &factors, &named)?;
        check.equal(&[
            [Rows(named_a), Rows(named_c)],
            [Rows(named_b), Rows(named_c)],
            [Columns(named_a), Columns(named_b)],
        ])?;
        let diagonal = check.half(named_c, triangle, symmetry)?.triangle(triangle.t());
        if beta.is(1.0) && (alpha.is(0.0) || a.columns() == 0) {
            return Ok(());
        }
        // SAFETY: the sizes have just been checked.
        unsafe {
            let add = |alpha, left, right, beta| {
                self.product(Product {
                    part: Some(triangle),
                    ..Product::new(alpha, left, symmetry.adjoint(right), beta, c)
                })
            };
            let is_hermitian = symmetry == Symmetry::Hermitian && c.element.is_complex();
            let make_real =
                || if is_hermitian { self.blend(&[], Old::Kept, diagonal) } else { Ok(()) };
            // The old diagonal's imaginary parts may be anything, even NaN.
            if !beta.is(0.0) {
                make_real()?;
            }
            add(alpha, a, b, beta)?;
            if rank == Rank::Two {
                add(symmetry.mirror(alpha), b, a, Factor::ONE)?;
            }
            make_real()
        }
    }

    /// `b = alpha · a · b`, or with the triangular `a` on the right.
    pub fn trmm<'a, T: Field>(
        &self,
        side: Side,
        triangle: Triangle,
        diagonal: Diagonal,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<Matrices<'a, T>>,
        b: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        self.triangular_matrix(
            "trmm",
            Action::Multiply,
            (side, triangle, diagonal),
            Factor::of(alpha)?,
            [a.into().array, b.into().array],
        )
    }

    /// `b = alpha · a⁻¹ · b`, or with the inverse on the right. It needs no workspace. As in BLAS,
    /// a zero on the diagonal is not looked for.
    pub fn trsm<'a, T: Field>(
        &self,
        side: Side,
        triangle: Triangle,
        diagonal: Diagonal,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<Matrices<'a, T>>,
        b: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        self.triangular_matrix(
            "trsm",
            Action::Solve,
            (side, triangle, diagonal),
            Factor::of(alpha)?,
            [a.into().array, b.into().array],
        )
    }

    fn triangular_matrix(
        &self,
        routine: &'static str,
        action: Action,
        (side, triangle, diagonal): (Side, Triangle, Diagonal),
        alpha: Factor<'_>,
        [a, b]: [Array<'_>; 2],
    ) -> Result<()> {
        let named @ [named_a, named_b] = [('a', &a), ('b', &b)];
        let beside_a = if side == Side::Left { Rows(named_b) } else { Columns(named_b) };
        let a = self
            .begin(routine, &[alpha], &named)?
            .equal(&[[Rows(named_a), beside_a]])?
            .triangular(named_a, triangle, diagonal)?;
        // SAFETY: the sizes have just been checked.
        unsafe {
            match side {
                Side::Left => self.triangular(action, triangle, alpha, a, b),
                Side::Right => {
                    self.triangular(action, triangle.t(), alpha, a.transposed(), b.transposed())
                }
            }
        }
    }

    /// `inverse = a⁻¹` for a triangular `a`, with zeros in the other triangle.
    pub fn trtri<'a, T: Field>(
        &self,
        triangle: Triangle,
        diagonal: Diagonal,
        a: impl Into<Matrices<'a, T>>,
        inverse: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        let (a, inverse) = (a.into().array, inverse.into().array);
        let named @ [named_a, named_inverse] = [('a', &a), ('b', &inverse)];
        let check = self.begin("trtri", &[], &named)?;
        check.equal(&[
            [Rows(named_a), Rows(named_inverse)],
            [Columns(named_a), Columns(named_inverse)],
        ])?;
        let identity = check.triangular(named_a, triangle, Diagonal::Unit)?.triangle(triangle.t());
        // SAFETY: the sizes have just been checked.
        unsafe {
            self.blend(&[Term(Factor::ONE, identity, None)], Old::Replaced, inverse)?;
            self.triangular(
                Action::Solve,
                triangle,
                Factor::ONE,
                check.triangular(named_a, triangle, diagonal)?,
                inverse,
            )
        }
    }

    /// `c = alpha · a + beta · b`. A matrix with a zero factor is never read.
    pub fn geam<'a, T: Field>(
        &self,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<Matrices<'a, T>>,
        beta: impl Into<Scalar<'a, T>>,
        b: impl Into<Matrices<'a, T>>,
        c: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        let (factors @ [alpha, beta], [a, b, c]) = (
            [Factor::of(alpha)?, Factor::of(beta)?],
            [a.into().array, b.into().array, c.into().array],
        );
        let named @ [.., named_c] = [('a', &a), ('b', &b), ('c', &c)];
        let check = self.begin("geam", &factors, &named)?;
        for input in [named[0], named[1]] {
            check.equal(&[[Rows(input), Rows(named_c)], [Columns(input), Columns(named_c)]])?;
        }
        // SAFETY: the sizes have just been checked.
        unsafe { self.blend(&[Term(alpha, a, None), Term(beta, b, None)], Old::Replaced, c) }
    }

    /// `c = diag(x) · a`, or with the diagonal on the right.
    pub fn dgmm<'a, T: Field>(
        &self,
        side: Side,
        a: impl Into<Matrices<'a, T>>,
        x: impl Into<Vectors<'a, T>>,
        c: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        let [a, x, c] = [a.into().array, x.into().array, c.into().array];
        let named @ [named_a, named_x, named_c] = [('a', &a), ('x', &x), ('c', &c)];
        let (beside_x, scales) = match side {
            Side::Left => (Rows(named_a), x.repeated(a.columns())),
            Side::Right => (Columns(named_a), x.repeated(a.rows()).transposed()),
        };
        let sizes = [
            [Rows(named_a), Rows(named_c)],
            [Columns(named_a), Columns(named_c)],
            [Length(named_x), beside_x],
        ];
        self.begin("dgmm", &[], &named)?.equal(&sizes)?;
        // SAFETY: the sizes have just been checked.
        unsafe { self.blend(&[Term(Factor::ONE, a, Some(scales))], Old::Replaced, c) }
    }
}
