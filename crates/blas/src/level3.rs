//! Matrix-matrix routines, built on GEMM.

use wavelane_hal::Field;
use wavelane_primitives::Factor;

use crate::array::Symmetry;
use crate::check::Size::{Columns, Length, Rows};
use crate::engine::blend::{Old, Term};
use crate::gemm::GemmCall;
use crate::host::Action;
use crate::routine::{Invocation, Routine};
use crate::scalar::factor;
use crate::{Blas, Diagonal, Matrices, MatricesMut, Result, Scalar, Side, Triangle, Vectors};

impl Blas {
    /// `c = alpha · a · b + beta · c`, or with `a` on the right. One triangle of the symmetric `a`
    /// is read. It is expanded in the workspace, except for real numbers on the CPU.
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
        let factors = [factor(alpha)?, factor(beta)?];
        let operands = [a.into().array, b.into().array, c.into().array];
        self.perform(Routine::Symm.of(&factors, &operands).on(side).half(triangle))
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
        let factors = [factor(alpha)?, factor(beta)?];
        let operands = [a.into().array, b.into().array, c.into().array];
        self.perform(Routine::Hemm.of(&factors, &operands).on(side).half(triangle))
    }

    pub(crate) fn times_mirrored(&self, call: &Invocation<'_>) -> Result<()> {
        let (side, [alpha, beta], [a, b, c]) = (call.side, call.alpha_beta(), call.arrays());
        let named @ [named_a, named_b, named_c] = [('a', &a), ('b', &b), ('c', &c)];
        let beside_a = if side == Side::Left { Rows(named_b) } else { Columns(named_b) };
        let check = self.begin(call, &named)?;
        check.equal(&[
            [Rows(named_b), Rows(named_c)],
            [Columns(named_b), Columns(named_c)],
            [Rows(named_a), beside_a],
        ])?;
        let a = check.half(named_a)?;
        let product = GemmCall::new(alpha, b, b, beta, c).with_input(side, a);
        // SAFETY: the sizes have just been checked.
        unsafe {
            if c.is_empty() || alpha.is(0.0) {
                self.product(&product)
            } else {
                self.real_symmetric_product((side, call.triangle), &product)
                    .unwrap_or_else(|| self.expanded_product(side, product))
            }
        }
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
        let factors = [factor(alpha)?, factor(beta)?];
        let operands = [a.into().array, b.into().array, c.into().array];
        self.perform(Routine::Gemmt.of(&factors, &operands).half(triangle))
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
        let factors = [factor(alpha)?, factor(beta)?];
        let operands = [a.into().array, c.into().array];
        self.perform(Routine::Syrk.of(&factors, &operands).half(triangle))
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
        let factors = [factor(alpha)?, factor(beta)?];
        let operands = [a.into().array, c.into().array];
        self.perform(Routine::Herk.of(&factors, &operands).half(triangle))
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
        let factors = [factor(alpha)?, factor(beta)?];
        let operands = [a.into().array, b.into().array, c.into().array];
        self.perform(Routine::Syr2k.of(&factors, &operands).half(triangle))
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
        let factors = [factor(alpha)?, factor(beta)?];
        let operands = [a.into().array, b.into().array, c.into().array];
        self.perform(Routine::Her2k.of(&factors, &operands).half(triangle))
    }

    /// `c = alpha · a · bᵀ + beta · c`, in one triangle.
    pub fn syrkx<'a, T: Field>(
        &self,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<Matrices<'a, T>>,
        b: impl Into<Matrices<'a, T>>,
        beta: impl Into<Scalar<'a, T>>,
        c: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        let factors = [factor(alpha)?, factor(beta)?];
        let operands = [a.into().array, b.into().array, c.into().array];
        self.perform(Routine::Syrkx.of(&factors, &operands).half(triangle))
    }

    /// `c = alpha · a · bᴴ + beta · c`, in one triangle. The diagonal comes out real.
    pub fn herkx<'a, T: Field>(
        &self,
        triangle: Triangle,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<Matrices<'a, T>>,
        b: impl Into<Matrices<'a, T>>,
        beta: impl Into<Scalar<'a, T::Real>>,
        c: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        let factors = [factor(alpha)?, factor(beta)?];
        let operands = [a.into().array, b.into().array, c.into().array];
        self.perform(Routine::Herkx.of(&factors, &operands).half(triangle))
    }

    pub(crate) fn rank_k(&self, call: &Invocation<'_>) -> Result<()> {
        let (triangle, symmetry) = (call.triangle, call.routine.symmetry());
        let ([alpha, beta], [a, b, c]) = (call.alpha_beta(), call.arrays());
        let b = if call.routine == Routine::Gemmt { b.transposed() } else { b };
        let named @ [named_a, named_b, named_c] = [('a', &a), ('b', &b), ('c', &c)];
        let check = self.begin(call, &named)?;
        check.equal(&[
            [Rows(named_a), Rows(named_c)],
            [Rows(named_b), Rows(named_c)],
            [Columns(named_a), Columns(named_b)],
        ])?;
        let diagonal = check.half(named_c)?.triangle(triangle.t());
        if beta.is(1.0) && (alpha.is(0.0) || a.columns() == 0) {
            return Ok(());
        }
        // SAFETY: the sizes have just been checked.
        unsafe {
            let add = |alpha, left, right, beta| {
                self.product(&GemmCall {
                    part: Some(triangle),
                    ..GemmCall::new(alpha, left, symmetry.adjoint(right), beta, c)
                })
            };
            let is_hermitian = symmetry == Symmetry::Hermitian && c.element.is_complex();
            let scale = if a.columns() == 0 { Factor::ZERO } else { alpha };
            let make_real = || {
                if is_hermitian {
                    self.blend(&[], Old::Kept([scale, beta]), diagonal)
                } else {
                    Ok(())
                }
            };
            // The old diagonal's imaginary parts may be anything, even NaN.
            if !beta.is(0.0) {
                make_real()?;
            }
            add(alpha, a, b, beta)?;
            if call.routine.is_rank_two() {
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
        let factors = [factor(alpha)?];
        let operands = [a.into().array, b.into().array];
        self.perform(Routine::Trmm.of(&factors, &operands).on(side).triangular(triangle, diagonal))
    }

    /// [`trmm`](Self::trmm) into `c`, which leaves `b` as it is.
    #[allow(clippy::too_many_arguments, reason = "they are BLAS's")]
    pub fn trmm_into<'a, T: Field>(
        &self,
        side: Side,
        triangle: Triangle,
        diagonal: Diagonal,
        alpha: impl Into<Scalar<'a, T>>,
        a: impl Into<Matrices<'a, T>>,
        b: impl Into<Matrices<'a, T>>,
        c: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        let (factors, b) = ([factor(alpha)?], b.into().array);
        let operands = [a.into().array, c.into().array];
        let call = Routine::Trmm.of(&factors, &operands).on(side).triangular(triangle, diagonal);
        let [a, c] = &operands;
        let named @ [named_a, named_b, named_c] = [('a', a), ('b', &b), ('c', c)];
        let beside_a = if side == Side::Left { Rows(named_b) } else { Columns(named_b) };
        let sizes = [
            [Rows(named_b), Rows(named_c)],
            [Columns(named_b), Columns(named_c)],
            [Rows(named_a), beside_a],
        ];
        self.begin(&call, &named)?.equal(&sizes)?.triangular(named_a)?;
        // SAFETY: the sizes have just been checked.
        unsafe { self.blend(&[Term(Factor::ONE, b, None)], Old::Replaced, *c) }?;
        self.perform(call)
    }

    /// `b = alpha · a⁻¹ · b`, or with the inverse on the right. It works with any workspace. As in BLAS,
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
        let factors = [factor(alpha)?];
        let operands = [a.into().array, b.into().array];
        self.perform(Routine::Trsm.of(&factors, &operands).on(side).triangular(triangle, diagonal))
    }

    /// Serves the routines on vectors too.
    pub(crate) fn times_triangle(&self, call: &Invocation<'_>) -> Result<()> {
        let Invocation { routine, triangle, .. } = *call;
        let ([alpha, _], [a, _, b]) = (call.alpha_beta(), call.arrays());
        let is_vector = matches!(routine, Routine::Trmv | Routine::Trsv);
        let side = if is_vector { Side::Left } else { call.side };
        let named @ [named_a, named_b] = [('a', &a), (if is_vector { 'x' } else { 'b' }, &b)];
        let beside_a = match side {
            Side::Left if is_vector => Length(named_b),
            Side::Left => Rows(named_b),
            Side::Right => Columns(named_b),
        };
        let a =
            self.begin(call, &named)?.equal(&[[Rows(named_a), beside_a]])?.triangular(named_a)?;
        let solves = matches!(routine, Routine::Trsv | Routine::Trsm);
        let action = if solves { Action::Solve } else { Action::Multiply };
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
        let operands = [a.into().array, inverse.into().array];
        self.perform(Routine::Trtri.of(&[], &operands).triangular(triangle, diagonal))
    }

    pub(crate) fn invert_triangle(&self, call: &Invocation<'_>) -> Result<()> {
        let (triangle, [a, _, inverse]) = (call.triangle, call.arrays());
        let named @ [named_a, named_inverse] = [('a', &a), ('b', &inverse)];
        let sizes =
            [[Rows(named_a), Rows(named_inverse)], [Columns(named_a), Columns(named_inverse)]];
        let a = self.begin(call, &named)?.equal(&sizes)?.triangular(named_a)?;
        let mut identity = a.triangle(triangle.t());
        identity.form.has_unit_diagonal = true.into();
        // SAFETY: the sizes have just been checked.
        unsafe {
            self.blend(&[Term(Factor::ONE, identity, None)], Old::Replaced, inverse)?;
            self.triangular(Action::Solve, triangle, Factor::ONE, a, inverse)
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
        let factors = [factor(alpha)?, factor(beta)?];
        let operands = [a.into().array, b.into().array, c.into().array];
        self.perform(Routine::Geam.of(&factors, &operands))
    }

    pub(crate) fn add_matrices(&self, call: &Invocation<'_>) -> Result<()> {
        let ([alpha, beta], [a, b, c]) = (call.alpha_beta(), call.arrays());
        let named @ [.., named_c] = [('a', &a), ('b', &b), ('c', &c)];
        let check = self.begin(call, &named)?;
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
        let operands = [a.into().array, x.into().array, c.into().array];
        self.perform(Routine::Dgmm.of(&[], &operands).on(side))
    }

    pub(crate) fn scale_lines(&self, call: &Invocation<'_>) -> Result<()> {
        let [a, x, c] = call.arrays();
        let named @ [named_a, named_x, named_c] = [('a', &a), ('x', &x), ('c', &c)];
        let (beside_x, scales) = match call.side {
            Side::Left => (Rows(named_a), x.repeated(a.columns())),
            Side::Right => (Columns(named_a), x.repeated(a.rows()).transposed()),
        };
        let sizes = [
            [Rows(named_a), Rows(named_c)],
            [Columns(named_a), Columns(named_c)],
            [Length(named_x), beside_x],
        ];
        self.begin(call, &named)?.equal(&sizes)?;
        // SAFETY: the sizes have just been checked.
        unsafe { self.blend(&[Term(Factor::ONE, a, Some(scales))], Old::Replaced, c) }
    }
}
