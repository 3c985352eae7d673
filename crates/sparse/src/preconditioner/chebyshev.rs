//! Chebyshev's iteration on the diagonally scaled matrix, as a smoother and on its own.

use wavelane_hal::{Buffer, Field, Slice, SliceMut};

use super::spectrum::{self, Whole, device};
use super::{Origin, Preconditioner, REFRESH, inverse_diagonal, inverted, replayable_operator};
use crate::elementwise::Relaxation;
use crate::error::{expect_size, expect_square, invalid};
use crate::memory::{Scratch, carve, collected};
use crate::operator::{check_lengths, paired};
use crate::{HostCsr, Operator, Pair, Result, Source, Sparse, SparseMatrix};

const HIGHEST_DEGREE: usize = 64;
/// The polynomial is small from the spectral radius down to that over this.
const INTERVAL_RATIO: f64 = 30.0;
/// The same, where a coarse level sees to the rest.
const SMOOTHING_RATIO: f64 = 10.0;

pub(super) fn check_degree(degree: usize) -> Result<()> {
    let error = || invalid("degree", format!("{degree} is not 1 to {HIGHEST_DEGREE}"));
    (1..=HIGHEST_DEGREE).contains(&degree).then_some(()).ok_or_else(error)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Guess {
    /// x is not read.
    Zero,
    Given,
}

#[derive(Debug)]
pub(super) struct Smoother<T, A = SparseMatrix<T>> {
    pub matrix: A,
    inverse_diagonal: Buffer<T>,
    pub radius: f64,
    interval_ratio: f64,
    degree: usize,
}

impl<T: Field> Smoother<T> {
    pub fn new(
        sparse: &Sparse,
        matrix: &HostCsr<T>,
        inverse_diagonal: &[T],
        degree: usize,
    ) -> Result<Self> {
        let radius = spectrum::radius(matrix, inverse_diagonal, &Whole)?;
        Self::over(sparse, sparse.upload(matrix)?, inverse_diagonal, radius, degree)
    }

    fn on_gpu(sparse: &Sparse, matrix: &SparseMatrix<T>, degree: usize) -> Result<Self> {
        let inverse = device::inverse_diagonal(sparse, matrix)?;
        let radius = matrix.as_csr(sparse, |csr| device::radius(sparse, matrix, csr, &inverse))?;
        Ok(Self::on_device(matrix.try_clone(sparse)?, inverse, radius, degree))
    }
}

impl<T: Field, A: Operator<T>> Smoother<T, A> {
    pub fn over(
        sparse: &Sparse,
        matrix: A,
        inverse_diagonal: &[T],
        radius: f64,
        degree: usize,
    ) -> Result<Self> {
        Ok(Self::on_device(matrix, sparse.stream().upload(inverse_diagonal)?, radius, degree))
    }

    pub fn on_device(matrix: A, inverse_diagonal: Buffer<T>, radius: f64, degree: usize) -> Self {
        Self { matrix, inverse_diagonal, radius, interval_ratio: INTERVAL_RATIO, degree }
    }

    pub fn above_coarse_level(self) -> Self {
        Self { interval_ratio: SMOOTHING_RATIO, ..self }
    }

    /// Call this when a refresh has replaced it.
    pub fn supersede(&self) {
        self.inverse_diagonal.supersede(REFRESH);
    }

    /// Moves each x towards the solution for its b. `scratch` is twice as long as they all are.
    pub fn smooth(
        &self,
        sparse: &Sparse,
        systems: &mut [Pair<'_, T>],
        guess: Guess,
        scratch: SliceMut<'_, T>,
    ) -> Result<()> {
        let (count, length) = (systems.len(), self.inverse_diagonal.len());
        let (mut products, rest) = carve(scratch, count, length)?;
        let mut steps = carve(rest, count, length)?.0;
        let low = self.radius / self.interval_ratio;
        let (centre, half_width) = (f64::midpoint(self.radius, low), (self.radius - low) / 2.0);
        let (mut rho, mut momentum, mut gain) = (half_width / centre, 0.0, 1.0 / centre);
        for round in 0..self.degree {
            let has_guess = round > 0 || guess == Guess::Given;
            if has_guess {
                let x = systems.iter().map(|(_, x)| x.as_shared());
                let mut pairs = paired(x, products.iter_mut().map(SliceMut::reborrow));
                self.matrix.apply_several(sparse, &mut pairs)?;
            }
            for (((b, x), product), step) in systems.iter_mut().zip(&products).zip(&mut steps) {
                let (diagonal, step) = (&self.inverse_diagonal, step.reborrow());
                let product = has_guess.then(|| product.as_shared());
                let relaxation = Relaxation { diagonal, product, step, momentum, gain };
                sparse.relax(relaxation, *b, x.reborrow())?;
            }
            let next = 1.0 / (2.0 * centre / half_width - rho);
            (rho, momentum, gain) = (next, next * rho, 2.0 * next / half_width);
        }
        Ok(())
    }
}

/// A polynomial in D⁻¹·A that approximates the inverse of a definite matrix. It needs only
/// products, for which it keeps its own copy of the matrix on the device.
#[derive(Debug)]
pub struct Chebyshev<T> {
    origin: Origin,
    smoother: Smoother<T>,
    scratch: Scratch<T>,
}

impl<T: Field> Chebyshev<T> {
    /// Estimates the spectrum. Applying it takes one product fewer than `degree`, from 1 to 64.
    pub fn new(sparse: &Sparse, matrix: &dyn Source<T>, degree: usize) -> Result<Self> {
        check_degree(degree)?;
        let (origin, smoother) = if let Some(matrix) = matrix.located().on_gpu(sparse)? {
            (Origin::on_gpu(sparse, matrix)?, Smoother::on_gpu(sparse, matrix, degree)?)
        } else {
            let matrix = &*matrix.located().on_host(sparse)?;
            let origin = Origin::new(&matrix.pattern)?;
            (origin, Smoother::new(sparse, matrix, &inverse_diagonal(matrix)?, degree)?)
        };
        Ok(Self { origin, smoother, scratch: Scratch::new(sparse.stream(), 2 * origin.size)? })
    }

    fn run(&self, sparse: &Sparse, pairs: &mut [Pair<'_, T>]) -> Result<()> {
        self.scratch.lend_times(sparse.stream(), pairs.len(), |scratch| {
            self.smoother.smooth(sparse, pairs, Guess::Zero, scratch)
        })
    }
}

/// The same polynomial for an operator that has no matrix.
#[derive(Debug)]
pub struct MatrixFreeChebyshev<T, A> {
    smoother: Smoother<T, A>,
    scratch: Scratch<T>,
}

impl<T: Field, A: Operator<T>> MatrixFreeChebyshev<T, A> {
    /// `diagonal` is the operator's, or any scaling D of its sign. `radius` must be no less than the
    /// largest eigenvalue of D⁻¹·A: for an operator whose diagonal dominates its rows, 2 serves.
    pub fn new(
        sparse: &Sparse,
        operator: A,
        diagonal: &[T],
        radius: f64,
        degree: usize,
    ) -> Result<Self> {
        check_degree(degree)?;
        expect_size(
            "the length of the diagonal",
            diagonal.len(),
            expect_square(operator.shape())?,
        )?;
        if !(radius.is_normal() && radius > 0.0) {
            return Err(invalid("radius", format!("{radius} is not positive and finite")));
        }
        let inverse = inverted(collected(diagonal.iter().copied())?)?;
        let smoother = Smoother::over(sparse, operator, &inverse, radius, degree)?;
        Ok(Self { smoother, scratch: Scratch::new(sparse.stream(), 2 * diagonal.len())? })
    }
}

impl<T: Field, A: Operator<T>> Operator<T> for MatrixFreeChebyshev<T, A> {
    fn shape(&self) -> [usize; 2] {
        self.smoother.matrix.shape()
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        check_lengths(self.shape(), x.len(), y.len())?;
        self.scratch.lend(sparse.stream(), |scratch| {
            self.smoother.smooth(sparse, &mut [(x, y)], Guess::Zero, scratch)
        })
    }

    fn is_replayable(&self) -> bool {
        self.smoother.matrix.is_replayable()
    }
}

impl<T: Field> Preconditioner<T> for Chebyshev<T> {
    fn refresh(&mut self, sparse: &Sparse, matrix: &HostCsr<T>) -> Result<()> {
        self.origin.expect(&matrix.pattern)?;
        let smoother =
            Smoother::new(sparse, matrix, &inverse_diagonal(matrix)?, self.smoother.degree)?;
        std::mem::replace(&mut self.smoother, smoother).supersede();
        Ok(())
    }

    /// On a GPU, the values stay there.
    fn refresh_from(&mut self, sparse: &Sparse, matrix: &SparseMatrix<T>) -> Result<()> {
        if !self.origin.admits(sparse, matrix)? {
            return self.refresh(sparse, &sparse.download(matrix)?);
        }
        let smoother = Smoother::on_gpu(sparse, matrix, self.smoother.degree)?;
        std::mem::replace(&mut self.smoother, smoother).supersede();
        Ok(())
    }
}

replayable_operator!(Chebyshev, in batches);
