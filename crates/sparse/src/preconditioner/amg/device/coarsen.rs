//! The parts of smoothed aggregation that look at values.

use wavelane_hal::{Buffer, DevicePtr, Field};
use wavelane_kcache::{apply, mirrored};

use super::Fine;
use super::aggregate::Links;
use crate::device::{CsrParams, DevicePattern, PatternParams};
use crate::elementwise::Relaxation;
use crate::kernels::{Family, Uses, Variant};
use crate::preconditioner::amg::DAMPING;
use crate::preconditioner::amg::strength::{KEPT_SHARE, STRONG_SHARE, Threshold};
use crate::{Operator, Result, Sparse};

/// The Jacobi steps that bend the finest vectors to the boundary conditions.
const RELAXATIONS: usize = 10;

#[apply(mirrored!)]
#[derive(Clone, Copy, Default)]
#[repr(u32)]
enum Task {
    /// |aᵢᵢ|^-½.
    #[default]
    Scales,
    /// What a coupling must pass in each row to be strong.
    Limits,
    /// Each entry's link, and its share of the largest in its row.
    Classify,
    /// The entries of I − damping · D⁻¹·F, where F has those that are interpolated along.
    JacobiStep,
    /// The tentative prolongator's values, and the next level's candidates.
    Fit,
    /// One constant for each unknown of a node.
    Constants,
}

#[apply(mirrored!)]
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Params {
    a: CsrParams,
    inverse: DevicePtr,
    smooth: DevicePtr,
    candidates: DevicePtr,
    scales: DevicePtr,
    limits: DevicePtr,
    links: DevicePtr,
    ties: DevicePtr,
    members: PatternParams,
    sources: DevicePtr,
    into: DevicePtr,
    coarse_candidates: DevicePtr,
    threshold: f64,
    kept_share: f64,
    damping: f64,
    least_rest: f64,
    longest: u32,
    vectors: u32,
    task: Task,
}

/// A level's near-null space.
pub(super) struct Candidates<T> {
    /// One after another.
    vectors: Buffer<T>,
    count: usize,
    /// The unknowns to a node.
    block: usize,
    /// Whether the vectors are still zeros that stand for the default.
    are_constants: bool,
    /// Whether the finest level had one vector, and one unknown to a node.
    is_scalar: bool,
}

/// What a refresh keeps of a level's aggregates.
#[derive(Debug)]
pub(super) struct Aggregation<T> {
    pub links: Buffer<u8>,
    /// The near-null space, if that is one vector.
    smooth: Option<Buffer<T>>,
    pub tentative: DevicePattern,
    pub basis: Buffer<T>,
}

impl<T: Field> Candidates<T> {
    pub fn new(sparse: &Sparse, size: usize, block: usize, given: &[Vec<T>]) -> Result<Self> {
        let count = if given.is_empty() { block } else { given.len() };
        let mut vectors = sparse.stream().zeros(count * size)?;
        for (index, vector) in given.iter().enumerate() {
            sparse.stream().write(vector, vectors.slice_mut(index * size..(index + 1) * size)?)?;
        }
        let is_scalar = block == 1 && count == 1;
        Ok(Self { vectors, count, block, are_constants: given.is_empty(), is_scalar })
    }
}

impl<'a, T: Field> Fine<'a, T> {
    /// Leaves the next level's candidates. There is nothing if that would be no smaller.
    pub(super) fn aggregate(
        self,
        candidates: &mut Candidates<T>,
        given: Option<f64>,
    ) -> Result<Option<Aggregation<T>>> {
        let (sparse, stream) = (self.sparse, self.sparse.stream());
        if self.level == 0 {
            self.relax(candidates)?;
        }
        let &mut Candidates { count, block, is_scalar, .. } = candidates;
        let threshold = Threshold::new(given, self.level, is_scalar);
        let links = self.classify(is_scalar.then_some(&candidates.vectors), threshold)?;
        let tentative = links.tentative(self, block, count)?;
        if !(1..self.rows() / block).contains(&(tentative.width / count)) {
            return Ok(None);
        }
        let members = tentative.transposed(sparse)?;
        let (mut basis, mut coarse) =
            (stream.zeros(tentative.entries())?, stream.zeros(count * tentative.width)?);
        // SAFETY: all of an aggregate's coarse unknowns have the same members.
        unsafe {
            sparse.launch_over(Variant(Family::Coarsen, T::TYPE), self.rows(), |uses| Params {
                candidates: uses.read(&candidates.vectors),
                members: members.pattern.params(uses),
                sources: uses.read(&members.sources),
                into: uses.write(&mut basis),
                coarse_candidates: uses.write(&mut coarse),
                least_rest: T::EPSILON.sqrt(),
                vectors: count as u32,
                ..self.coarsen_params(uses, Task::Fit)
            })
        }?;
        candidates.block = count;
        let smooth = Some(std::mem::replace(&mut candidates.vectors, coarse)).filter(|_| is_scalar);
        Ok(Some(Aggregation { links: links.kinds, smooth, tentative, basis }))
    }

    /// The values of the prolongator, which has this pattern.
    pub(super) fn smoothed(
        self,
        Aggregation { links, smooth, tentative, basis }: &Aggregation<T>,
        prolongator: &DevicePattern,
    ) -> Result<Buffer<T>> {
        let mut step = self.sparse.stream().zeros(links.len())?;
        // SAFETY: the links and the smooth vector were made for a pattern of these sizes.
        unsafe {
            self.sparse.launch_over(Variant(Family::Coarsen, T::TYPE), self.rows(), |uses| Params {
                smooth: uses.read(smooth.as_ref()),
                links: uses.read(links),
                into: uses.write(&mut step),
                damping: DAMPING / self.radius,
                ..self.coarsen_params(uses, Task::JacobiStep)
            })
        }?;
        self.csr.pattern.with(&step).product(self.sparse, tentative.with(basis), prolongator)
    }

    /// Relaxes each vector on A·x = 0. No step overshoots, which would change an element's sign.
    fn relax(self, candidates: &mut Candidates<T>) -> Result<()> {
        let (sparse, size) = (self.sparse, self.rows());
        if candidates.are_constants {
            // SAFETY: there is a vector for each unknown of a node.
            unsafe {
                sparse.launch_over(Variant(Family::Coarsen, T::TYPE), size, |uses| Params {
                    into: uses.write(&mut candidates.vectors),
                    vectors: candidates.block as u32,
                    ..self.coarsen_params(uses, Task::Constants)
                })
            }?;
        }
        let zeros = || sparse.stream().zeros::<T>(size);
        let (b, mut product, mut step) = (zeros()?, zeros()?, zeros()?);
        for index in (0..candidates.count).flat_map(|index| [index; RELAXATIONS]) {
            let x = candidates.vectors.slice_mut(index * size..(index + 1) * size)?;
            self.matrix.apply(sparse, x.as_shared(), product.as_slice_mut())?;
            let relaxation = Relaxation {
                diagonal: self.inverse,
                product: Some(product.as_slice()),
                step: step.as_slice_mut(),
                momentum: 0.0,
                gain: (DAMPING / self.radius).min(0.9),
            };
            sparse.relax(relaxation, b.as_slice(), x)?;
        }
        Ok(())
    }

    fn classify(self, smooth: Option<&Buffer<T>>, threshold: Threshold) -> Result<Links> {
        let (stream, rows, entries) = (self.sparse.stream(), self.rows(), self.matrix.nnz());
        let (mut scales, mut limits) = (stream.zeros::<f64>(rows)?, stream.zeros::<f64>(rows)?);
        let mut links = Links { kinds: stream.zeros(entries)?, ties: stream.zeros(entries)? };
        for task in [Task::Scales, Task::Limits, Task::Classify] {
            // SAFETY: each array has an element for each row or for each entry.
            unsafe {
                self.sparse.launch_over(Variant(Family::Coarsen, T::TYPE), rows, |uses| Params {
                    smooth: uses.read(smooth),
                    scales: uses.write(&mut scales),
                    limits: uses.write(&mut limits),
                    links: uses.write(&mut links.kinds),
                    ties: uses.write(&mut links.ties),
                    threshold: match threshold {
                        Threshold::Relative => -STRONG_SHARE,
                        Threshold::Absolute(limit) => limit,
                    },
                    kept_share: KEPT_SHARE,
                    ..self.coarsen_params(uses, task)
                })
            }?;
        }
        Ok(links)
    }

    fn coarsen_params(self, uses: &mut Uses<'a>, task: Task) -> Params {
        let (a, inverse) = (self.csr.params(uses), uses.read(self.inverse));
        Params { a, inverse, longest: self.longest_ordinary_row(), task, ..Params::default() }
    }
}
