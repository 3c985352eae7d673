//! New values for block Jacobi and FSAI, without leaving a GPU.

use wavelane_hal::{Buffer, DevicePtr, Field};
use wavelane_kcache::{apply, mirrored};

use super::dense::least_pivot;
use crate::device::{CsrParams, DevicePattern, Figures, PatternParams, first_noted};
use crate::kernels::{Family, THREADS, Variant};
use crate::{Result, Sparse, SparseMatrix};

/// What the waves may have for their dense parts, in `f64`.
const MOST_SCRATCH: usize = 1 << 24;

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(u32)]
enum Task {
    Blocks,
    Fsai,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    a: CsrParams,
    result: PatternParams,
    into: DevicePtr,
    scratch: DevicePtr,
    figures: DevicePtr,
    least_pivot: f64,
    sign: f64,
    side: u32,
    waves: u32,
    task: Task,
}

/// What is inverted.
#[derive(Clone, Copy)]
pub(super) enum Parts {
    /// The pattern is of whole blocks of this side, but for the last.
    Blocks(usize),
    /// Each row of the pattern ends on the diagonal, and has at most so many entries. The matrix is
    /// definite with this sign.
    FactorRows { longest: usize, sign: f64 },
}

impl Parts {
    /// The values on this pattern, or else the first row whose part has no inverse.
    ///
    /// # Safety
    /// The pattern is as these parts say, and has the matrix's shape.
    pub unsafe fn invert<T: Field>(
        self,
        sparse: &Sparse,
        matrix: &SparseMatrix<T>,
        pattern: &DevicePattern,
    ) -> Result<Result<Buffer<T>, usize>> {
        let (task, side, count, sign) = match self {
            Self::Blocks(side) => (Task::Blocks, side, pattern.rows().div_ceil(side), 1.0),
            Self::FactorRows { longest, sign } => (Task::Fsai, longest, pattern.rows(), sign),
        };
        let (stream, each) =
            (sparse.stream(), side * (side + 3) * (1 + usize::from(T::TYPE.is_complex())));
        let wave = stream.device().properties().wave_size as usize;
        let launched =
            sparse.many_blocks_for(count.min(MOST_SCRATCH / each) * wave) * THREADS / wave;
        let waves = launched.min(count).min(MOST_SCRATCH / each);
        let (mut values, mut scratch) =
            (stream.zeros(pattern.entries())?, stream.zeros::<f64>(waves * each)?);
        let mut figures = Figures::<1>::new(stream)?;
        // SAFETY: the caller's promise, and each wave has its scratch.
        matrix.as_csr(sparse, |csr| unsafe {
            sparse.launch_over(Variant(Family::Inverses, T::TYPE), waves * wave, |uses| Params {
                a: csr.params(uses),
                result: pattern.params(uses),
                into: uses.write(&mut values),
                scratch: uses.write(&mut scratch),
                figures: figures.address(uses),
                least_pivot: least_pivot::<T>(side),
                sign,
                side: side as u32,
                waves: waves as u32,
                task,
            })
        })?;
        Ok(first_noted(figures.read(stream)?[0]).map_or(Ok(values), Err))
    }
}
