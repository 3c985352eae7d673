//! Vector routines. They take `f16` and `bf16` too, and work on those in `f32`.

pub(crate) mod givens;
pub(crate) mod reduction;
pub(crate) mod update;

pub use givens::{Givens, ModifiedGivens};

use wavelane_hal::{Element, Field, Real, Slice, SliceMut};
use wavelane_kcache::{apply, mirrored};

use wavelane_primitives::Factor;
use wavelane_primitives::chain::longest_chain;
use wavelane_primitives::host::lines::{Line, piece};
use wavelane_primitives::plan::OriginParams;

use crate::array::Array;
use crate::check::Size::{Length, Members};
use crate::routine::{Invocation, Routine};
use crate::scalar::factor;
use crate::{Blas, Error, Result, Scalar, Vectors, VectorsMut};
use reduction::Format;
use update::Change;

/// An element that vector routines take: any but the integers.
pub trait Numeric: Element<Compute: Field> {}

impl<T: Element<Compute: Field>> Numeric for T {}

/// The real type that a vector's sizes are measured in.
pub type Magnitude<T> = <<T as Element>::Compute as Field>::Real;

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Strided {
    origin: OriginParams,
    stride: isize,
}

/// Mirrors `Sweep` in vectors.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Sweep {
    #[hip("x y")]
    vectors: [Strided; 2],
    length: usize,
    members: usize,
    shares: usize,
}

impl Sweep {
    const THREADS: u32 = 256;
    const BYTES_PER_SHARE: usize = 64 * Self::THREADS as usize;
    /// The CPU's shares are cut at fixed places, so that sums do not depend on its threads.
    const CPU_SHARE: usize = 1 << 15;

    fn new(blas: &Blas, x: &Array<'_>, y: &Array<'_>, members: usize, most_blocks: usize) -> Self {
        let length = y.rows();
        let shares = if blas.is_cpu() {
            length.div_ceil(Self::CPU_SHARE)
        } else {
            length
                .div_ceil(Self::BYTES_PER_SHARE / y.element.size())
                .min(most_blocks / members.max(1))
                .max(length.div_ceil(Self::THREADS as usize * longest_chain(length)))
        };
        let vectors = [x, y]
            .map(|array| Strided { origin: array.origin_params(), stride: array.form.strides[0] });
        Self { vectors, length, members, shares: shares.max(1) }
    }

    /// # Safety
    /// The vectors are on the host, and the share is one of theirs.
    unsafe fn share<T>(&self, share: usize) -> (std::ops::Range<usize>, [Line<T>; 2]) {
        // SAFETY: the caller's promise.
        let first = |origin: OriginParams| unsafe { origin.member(share / self.shares) };
        let line = |Strided { origin, stride }| Line { first: first(origin), stride };
        (piece(share % self.shares, Self::CPU_SHARE, self.length), self.vectors.map(line))
    }
}

impl Blas {
    /// `y = alpha · x + y`. With `alpha` zero, `x` is never read.
    pub fn axpy<'a, T: Numeric>(
        &self,
        alpha: impl Into<Scalar<'a, T::Compute>>,
        x: impl Into<Vectors<'a, T>>,
        y: impl Into<VectorsMut<'a, T>>,
    ) -> Result<()> {
        self.perform(Routine::Axpy.of(&[factor(alpha)?], &[x.into().array, y.into().array]))
    }

    /// `y = alpha · x + beta · y`. A vector with a zero factor does not count.
    pub fn axpby<'a, T: Numeric>(
        &self,
        alpha: impl Into<Scalar<'a, T::Compute>>,
        x: impl Into<Vectors<'a, T>>,
        beta: impl Into<Scalar<'a, T::Compute>>,
        y: impl Into<VectorsMut<'a, T>>,
    ) -> Result<()> {
        let factors = [factor(alpha)?, factor(beta)?];
        self.perform(Routine::Axpby.of(&factors, &[x.into().array, y.into().array]))
    }

    /// `x = alpha · x`. As in BLAS, a zero `alpha` does not remove NaN.
    pub fn scal<'a, T: Numeric>(
        &self,
        alpha: impl Into<Scalar<'a, T::Compute>>,
        x: impl Into<VectorsMut<'a, T>>,
    ) -> Result<()> {
        self.perform(Routine::Scal.of(&[factor(alpha)?], &[x.into().array]))
    }

    /// [`scal`](Self::scal) of a complex vector by a real number.
    pub fn scal_real<'a, T: Numeric>(
        &self,
        alpha: impl Into<Scalar<'a, Magnitude<T>>>,
        x: impl Into<VectorsMut<'a, T>>,
    ) -> Result<()> {
        self.perform(Routine::Scal.of(&[factor(alpha)?], &[x.into().array]))
    }

    /// `y = x`.
    pub fn copy<'a, T: Numeric>(
        &self,
        x: impl Into<Vectors<'a, T>>,
        y: impl Into<VectorsMut<'a, T>>,
    ) -> Result<()> {
        self.perform(Routine::Copy.of(&[], &[x.into().array, y.into().array]))
    }

    /// Exchanges `x` and `y`.
    pub fn swap<'a, T: Numeric>(
        &self,
        x: impl Into<VectorsMut<'a, T>>,
        y: impl Into<VectorsMut<'a, T>>,
    ) -> Result<()> {
        self.perform(Routine::Swap.of(&[], &[x.into().array, y.into().array]))
    }

    /// `(x, y) = (c · x + s · y, c · y − conj(s) · x)`.
    pub fn rot<'a, T: Numeric>(
        &self,
        x: impl Into<VectorsMut<'a, T>>,
        y: impl Into<VectorsMut<'a, T>>,
        c: impl Into<Scalar<'a, Magnitude<T>>>,
        s: impl Into<Scalar<'a, T::Compute>>,
    ) -> Result<()> {
        let factors = [factor(c)?, factor(s)?];
        let operands = [x.into().array, y.into().array];
        self.perform(Routine::Rot.of(&factors, &operands))
    }

    /// Applies a [modified rotation](ModifiedGivens::rotation).
    pub fn rotm<'a, T: Real>(
        &self,
        x: impl Into<VectorsMut<'a, T>>,
        y: impl Into<VectorsMut<'a, T>>,
        rotation: [T; 5],
    ) -> Result<()> {
        let factors = rotation.map(|value| Factor::known(value.to_c64()));
        self.perform(Routine::Rotm.of(&factors, &[x.into().array, y.into().array]))
    }

    /// [`rotm`](Self::rotm), with the rotation's five numbers on the device.
    pub fn rotm_from<'a, T: Real>(
        &self,
        x: impl Into<VectorsMut<'a, T>>,
        y: impl Into<VectorsMut<'a, T>>,
        rotation: impl Into<Slice<'a, T>>,
    ) -> Result<()> {
        let (rotation, mut factors) = (rotation.into().slice(..5)?, [Factor::ZERO; 5]);
        for (index, entry) in factors.iter_mut().enumerate() {
            *entry = factor::<T>(rotation.slice(index..=index)?)?;
        }
        self.perform(Routine::Rotm.of(&factors, &[x.into().array, y.into().array]))
    }

    /// [`rotm`](Self::rotm) for a batch, with five numbers for each member one after another.
    pub fn rotm_each<'a, T: Real>(
        &self,
        x: impl Into<VectorsMut<'a, T>>,
        y: impl Into<VectorsMut<'a, T>>,
        rotations: impl Into<Slice<'a, T>>,
    ) -> Result<()> {
        let operands = [x.into().array, y.into().array];
        let members = operands[1].members;
        let numbers = rotations.into().slice(..members.saturating_mul(5))?;
        self.stream().check_operands(&[numbers.access()])?;
        let rotations = Array::packed(T::TYPE, numbers.access(), members, [5, 1]);
        self.perform(Invocation { rotations: Some(&rotations), ..Routine::Rotm.of(&[], &operands) })
    }

    pub(crate) fn change(&self, call: &Invocation<'_>) -> Result<()> {
        let change = match call.routine {
            Routine::Axpy => Change::Axpy,
            Routine::Axpby => Change::Axpby,
            Routine::Scal => Change::Scale,
            Routine::Copy => Change::Copy,
            Routine::Swap => Change::Swap,
            Routine::Rot => Change::Rotate,
            _ => Change::RotateModified,
        };
        let [x, _, y] = call.arrays();
        let named @ [named_x, named_y] = [('x', &x), ('y', &y)];
        let check = self.begin(call, &named)?.equal(&[[Length(named_x), Length(named_y)]])?;
        if !matches!(change, Change::Axpy | Change::Axpby | Change::Copy) {
            check.equal(&[[Members(named_x), Members(named_y)]])?;
        } else if x.form.is_conjugated.get() {
            return Err(Error::Invalid {
                field: "vector",
                reason: format!("{} does not conjugate x; geam does", call.routine.name()),
            });
        }
        // SAFETY: the sizes have just been checked, and both vectors have one type.
        unsafe { self.update(change, call.factors, call.rotations, x, y) }
    }

    /// The sum of `x[i] · y[i]`. Pass `x.conj()` for the Hermitian product. Waits for the result.
    pub fn dot<'a, T: Numeric>(
        &self,
        x: impl Into<Vectors<'a, T>>,
        y: impl Into<Vectors<'a, T>>,
    ) -> Result<T::Compute> {
        self.measure_one(Routine::Dot, &[x.into().array, y.into().array], Format::Usual)
    }

    /// [`dot`](Self::dot) with its products and sums in `f64`: BLAS's `dsdot`.
    pub fn dot_in_f64<'a>(
        &self,
        x: impl Into<Vectors<'a, f32>>,
        y: impl Into<Vectors<'a, f32>>,
    ) -> Result<f64> {
        self.measure_one(Routine::Dot, &[x.into().array, y.into().array], Format::Double)
    }

    /// The sum of |re| + |im|. Waits for the result.
    pub fn asum<'a, T: Numeric>(&self, x: impl Into<Vectors<'a, T>>) -> Result<Magnitude<T>> {
        self.measure_one(Routine::Asum, &[x.into().array], Format::Usual)
    }

    /// The Euclidean norm, with no overflow or underflow on the way. Waits for the result.
    pub fn nrm2<'a, T: Numeric>(&self, x: impl Into<Vectors<'a, T>>) -> Result<Magnitude<T>> {
        self.measure_one(Routine::Nrm2, &[x.into().array], Format::Usual)
    }

    /// The first index of the largest |re| + |im|, or of NaN. Waits for the result.
    pub fn iamax<'a, T: Numeric>(&self, x: impl Into<Vectors<'a, T>>) -> Result<Option<usize>> {
        self.measure_one::<i64>(Routine::Iamax, &[x.into().array], Format::Usual)
            .map(|index| index.try_into().ok())
    }

    /// The first index of the smallest |re| + |im|, or of NaN. Waits for the result.
    pub fn iamin<'a, T: Numeric>(&self, x: impl Into<Vectors<'a, T>>) -> Result<Option<usize>> {
        self.measure_one::<i64>(Routine::Iamin, &[x.into().array], Format::Usual)
            .map(|index| index.try_into().ok())
    }

    /// [`dot`](Self::dot) for each member, into device memory and without waiting.
    pub fn dot_into<'a, T: Numeric>(
        &self,
        x: impl Into<Vectors<'a, T>>,
        y: impl Into<Vectors<'a, T>>,
        results: impl Into<SliceMut<'a, T::Compute>>,
    ) -> Result<()> {
        self.measure_into(Routine::Dot, &[x.into().array, y.into().array], results.into())
    }

    /// [`asum`](Self::asum) for each member, into device memory and without waiting.
    pub fn asum_into<'a, T: Numeric>(
        &self,
        x: impl Into<Vectors<'a, T>>,
        results: impl Into<SliceMut<'a, Magnitude<T>>>,
    ) -> Result<()> {
        self.measure_into(Routine::Asum, &[x.into().array], results.into())
    }

    /// [`nrm2`](Self::nrm2) for each member, into device memory and without waiting.
    pub fn nrm2_into<'a, T: Numeric>(
        &self,
        x: impl Into<Vectors<'a, T>>,
        results: impl Into<SliceMut<'a, Magnitude<T>>>,
    ) -> Result<()> {
        self.measure_into(Routine::Nrm2, &[x.into().array], results.into())
    }

    /// [`iamax`](Self::iamax) for each member, or −1, into device memory and without waiting.
    pub fn iamax_into<'a, T: Numeric>(
        &self,
        x: impl Into<Vectors<'a, T>>,
        results: impl Into<SliceMut<'a, i64>>,
    ) -> Result<()> {
        self.measure_into(Routine::Iamax, &[x.into().array], results.into())
    }

    /// [`iamin`](Self::iamin) for each member, or −1, into device memory and without waiting.
    pub fn iamin_into<'a, T: Numeric>(
        &self,
        x: impl Into<Vectors<'a, T>>,
        results: impl Into<SliceMut<'a, i64>>,
    ) -> Result<()> {
        self.measure_into(Routine::Iamin, &[x.into().array], results.into())
    }
}
