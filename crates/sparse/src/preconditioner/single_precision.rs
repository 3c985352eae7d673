//! Applying an operator in single precision to vectors in double.

use std::fmt;

use wavelane_hal::{Access, DevicePtr, Element, Field, Slice, SliceMut, c32, c64};
use wavelane_kcache::{apply, mirrored};

use crate::kernels::{Family, Uses};
use crate::memory::Scratch;
use crate::operator::check_lengths;
use crate::{Operator, Result, Sparse};

mod sealed {
    pub trait Sealed {}
    impl Sealed for f64 {}
    impl Sealed for super::c64 {}
}

/// `f64` or [`c64`].
pub trait Double: Field + sealed::Sealed {
    /// The type of half the size.
    type Single: Field;

    /// Rounds to nearest.
    fn to_single(self) -> Self::Single {
        Element::from_c64(self.to_c64())
    }
}

impl Double for f64 {
    type Single = f32;
}

impl Double for c64 {
    type Single = c32;
}

/// Rounds its argument, applies an operator in single precision, and widens the result. Around a
/// solver, under [`Method::Refinement`](crate::Method::Refinement), it gives double accuracy for
/// little more than half the memory traffic.
///
/// ```
/// # use wavelane_sparse::*;
/// # let stream = Device::cpu().stream()?;
/// # let sparse = Sparse::new(&stream)?;
/// let host = Generator::Poisson2d(8).generate::<f64>()?;
/// let rough = sparse.upload(&host.map(f64::to_single)?)?;
/// let inner = Solver::new(&sparse, Method::Cg, rough)?.stopping(Stopping::new().relative(1e-4));
/// let mut solver = Solver::new(&sparse, Method::Refinement, sparse.upload(&host)?)?
///     .preconditioner(SinglePrecision::new(&sparse, inner)?)?
///     .stopping(Stopping::new().relative(1e-13));
/// assert!(solver.solve(&stream.upload(&[1.0; 64])?, &mut stream.zeros(64)?)?.converged());
/// # Ok::<(), Error>(())
/// ```
pub struct SinglePrecision<T: Double, M> {
    inner: M,
    shape: [usize; 2],
    scratch: Scratch<T::Single>,
}

impl<T: Double, M: Operator<T::Single>> SinglePrecision<T, M> {
    /// Wraps an operator.
    pub fn new(sparse: &Sparse, inner: M) -> Result<Self> {
        let shape @ [rows, columns] = inner.shape();
        Ok(Self {
            inner,
            shape,
            scratch: Scratch::new(sparse.stream(), rows.saturating_add(columns))?,
        })
    }

    /// The operator, to give it new values.
    pub fn inner_mut(&mut self) -> &mut M {
        &mut self.inner
    }
}

impl<T: Double, M: Operator<T::Single>> Operator<T> for SinglePrecision<T, M> {
    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        check_lengths(self.shape, x.len(), y.len())?;
        self.scratch.lend(sparse.stream(), |scratch| {
            let (mut narrow_x, mut narrow_y) = scratch.split_at(x.len())?;
            convert(sparse, x, narrow_x.reborrow())?;
            self.inner.apply(sparse, narrow_x.as_shared(), narrow_y.reborrow())?;
            convert(sparse, narrow_y.as_shared(), y)
        })
    }

    fn is_replayable(&self) -> bool {
        self.inner.is_replayable()
    }
}

/// Between a [`Double`] and its single type, either way. The lengths must be equal.
fn convert<A: Field, B: Field>(
    sparse: &Sparse,
    from: Slice<'_, A>,
    into: SliceMut<'_, B>,
) -> Result<()> {
    if sparse.is_cpu() {
        let from = from.into_host()?;
        return sparse.fill_on_host(into.into_host()?, |i| B::from_c64(from[i].to_c64()));
    }
    let (widens, mut uses) = (size_of::<A>() < size_of::<B>(), Uses::default());
    let both: [Access<'_>; 2] =
        if widens { [into.access(), from.access()] } else { [from.access(), into.access()] };
    let length = from.len() * if A::TYPE.is_complex() { 2 } else { 1 };
    let params = Params {
        wide_and_narrow: both.map(|access| uses.of(access)),
        length,
        widens: widens.into(),
    };
    // SAFETY: both vectors hold this many real numbers.
    unsafe { sparse.launch(Family::Precision.untyped(), sparse.blocks_for(length), &params, &uses) }
}

impl<T: Double, M: fmt::Debug> fmt::Debug for SinglePrecision<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SinglePrecision").field(&self.inner).finish()
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    #[hip("wide narrow")]
    wide_and_narrow: [DevicePtr; 2],
    length: usize,
    widens: u32,
}
