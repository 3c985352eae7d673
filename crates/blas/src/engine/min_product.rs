//! Matrix products in which a minimum stands for the addition or the multiplication.

use wavelane_hal::{ElementType, Float, Geometry, f16};
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::chain::longest_chain;
use wavelane_primitives::host::lines::{blocks, share};
use wavelane_primitives::{Factor, Fixed, Flag, ScalarParams};

use super::{accesses, template};
use crate::array::ArrayParams;
use crate::gemm::GemmCall;
use crate::routine::{Invocation, Routine};
use crate::scalar::factor;
use crate::{Blas, Error, Matrices, MatricesMut, Result, Scalar, Semiring};

static SOURCE: Source = embed!("min_product.hip");
pub(crate) static MIN_PRODUCT: Fixed = Fixed {
    elements: &[ElementType::F16, ElementType::F32, ElementType::F64],
    kernel: |element| {
        let kernel = template(&SOURCE, "wl::MinProduct", element).with_params::<Params>();
        kernel.with_int("side", SIDE)
    },
};
/// Of the square of outputs that a block takes, with a thread for each.
const SIDE: u32 = 16;

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    a: ArrayParams,
    b: ArrayParams,
    c: ArrayParams,
    alpha: ScalarParams,
    beta: ScalarParams,
    members: usize,
    adds_minima: Flag,
}

impl Blas {
    /// rocBLAS's `geam_ex`, in `f16`, `f32` or `f64`. With `a` and `b` scaled by `alpha`, and `c` by
    /// `beta`, it is `cᵢⱼ = min(cᵢⱼ, minₖ(aᵢₖ + bₖⱼ))` or `cᵢⱼ += Σₖ min(aᵢₖ, bₖⱼ)`.
    ///
    /// A matrix with a zero factor counts as zeros. A minimum passes over NaN.
    pub fn min_product<'a, T: Float>(
        &self,
        semiring: Semiring,
        alpha: impl Into<Scalar<'a, T::Compute>>,
        a: impl Into<Matrices<'a, T>>,
        b: impl Into<Matrices<'a, T>>,
        beta: impl Into<Scalar<'a, T::Compute>>,
        c: impl Into<MatricesMut<'a, T>>,
    ) -> Result<()> {
        if !MIN_PRODUCT.elements.contains(&T::TYPE) {
            let reason = format!("min_product takes f16, f32 or f64, and not {}", T::TYPE);
            return Err(Error::Invalid { field: "types", reason });
        }
        let factors = [factor(alpha)?, factor(beta)?];
        let operands = [a.into().array, b.into().array, c.into().array];
        self.perform(Invocation { semiring, ..Routine::MinProduct.of(&factors, &operands) })
    }

    pub(crate) fn checked_min_product(&self, call: &Invocation<'_>) -> Result<()> {
        let GemmCall { alpha, a, b, beta, c, .. } = self.checked_product(call)?;
        if c.is_empty() {
            return Ok(());
        }
        let (element, accesses) = (c.element, accesses(&[&a, &b, &c], &[alpha, beta]));
        let params = Params {
            a: a.params(),
            b: b.params(),
            c: c.params(),
            alpha: alpha.params(element),
            beta: beta.params(element),
            members: c.members,
            adds_minima: (call.semiring == Semiring::PlusMin).into(),
        };
        if self.is_cpu() {
            let on_cpu = match element {
                ElementType::F16 => on_cpu::<f16>,
                ElementType::F32 => on_cpu::<f32>,
                _ => on_cpu::<f64>,
            };
            // SAFETY: the sizes have been checked, and the operands are on the host.
            return self.on_host(&accesses, || unsafe { on_cpu(&params, [alpha, beta]) });
        }
        let tiles: usize =
            c.form.shape.map(|extent| extent.div_ceil(SIDE as usize)).iter().product();
        let geometry = Geometry::strided(c.members * tiles, SIDE * SIDE);
        // SAFETY: the sizes have been checked.
        unsafe { self.launch((&MIN_PRODUCT, element), geometry, &params, &accesses) }
    }
}

unsafe fn on_cpu<T: Float>(params: &Params, factors: [Factor<'_>; 2]) {
    let (Params { a, b, c, members, adds_minima, .. }, depth) = (params, params.a.form.shape[1]);
    // SAFETY: the factors are on the host.
    let [alpha, beta] = factors.map(|factor| unsafe { factor.read(T::TYPE.compute()) }.re);
    let [rows, columns] = c.form.shape;
    // SAFETY: the caller's promise, and each task writes one column.
    share(members * columns, (members * rows * columns).saturating_mul(depth), |task| unsafe {
        let (member, column) = (task / columns, task % columns);
        let at = |array: &ArrayParams, i, j| {
            array.origin.member::<T>(member).wrapping_offset(array.form.offset(i, j))
        };
        let scaled = |scale: f64, array, i, j| {
            if scale == 0.0 { 0.0 } else { scale * at(array, i, j).read().to_f64() }
        };
        for row in 0..rows {
            let pair = |k| [scaled(alpha, a, row, k), scaled(alpha, b, k, column)];
            let old = scaled(beta, c, row, column);
            *at(c, row, column) = T::from_f64(if adds_minima.get() {
                let part = |depths: std::ops::Range<_>| -> f64 {
                    depths.map(pair).map(|[a, b]| a.min(b)).sum()
                };
                blocks(0..depth, longest_chain(depth)).map(part).sum::<f64>() + old
            } else {
                (0..depth).map(pair).fold(old, |least, [a, b]| least.min(a + b))
            });
        }
    });
}
