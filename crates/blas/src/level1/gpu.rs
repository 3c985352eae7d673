//! Vector operations as kernels.

use wavelane_hal::{Access, DevicePtr, ElementType, Float, Geometry, Vector, VectorMut};
use wavelane_kcache::{Kernel, Launch, Source, embed};

use super::Strided;
use super::norm::Ranges;
use crate::{Blas, Result};

static SOURCE: Source = embed!("level1.hip");
const THREADS: u32 = 256;
const BYTES_PER_THREAD: usize = 64;
/// A reduction's blocks all run at once, and so leave few partial sums.
const REDUCING_BLOCKS_PER_UNIT: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Operation {
    Axpy,
    Dot,
    Squares,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct VectorKernel(Operation, ElementType);

impl VectorKernel {
    pub fn all() -> impl Iterator<Item = Self> {
        let operations = [Operation::Axpy, Operation::Dot, Operation::Squares];
        ElementType::FLOATS
            .iter()
            .flat_map(move |&element| operations.map(|operation| Self(operation, element)))
    }
}

impl From<VectorKernel> for Kernel {
    fn from(VectorKernel(operation, element): VectorKernel) -> Self {
        Kernel::template(&SOURCE, &format!("wl::{operation:?}")).with_type("Element", element)
    }
}

fn blocks_for<T>(len: usize) -> usize {
    len.div_ceil(THREADS as usize * BYTES_PER_THREAD / size_of::<T>())
}

fn prepare<T: Float>(blas: &Blas, operation: Operation, blocks: usize) -> Result<Launch> {
    let geometry = Geometry::strided(blocks, THREADS);
    Ok(blas.vector_kernels.prepare(
        blas.handle.loader(),
        VectorKernel(operation, T::TYPE),
        geometry,
    )?)
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Pair {
    x: Strided,
    y: Strided,
    length: usize,
}

/// # Safety
/// The vectors have one length.
pub(super) unsafe fn axpy<T: Float>(
    blas: &Blas,
    alpha: T::Compute,
    x: Vector<'_, T>,
    y: VectorMut<'_, T>,
) -> Result<()> {
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Params(Pair, f64);

    let params =
        Params(Pair { x: Strided::of(&x), y: Strided::of(&y), length: x.len() }, alpha.to_f64());
    let launch = prepare::<T>(blas, Operation::Axpy, blocks_for::<T>(x.len()))?;
    // SAFETY: the kernel keeps within that length.
    Ok(unsafe { launch.run(blas.stream(), &params, &[x.access(), y.access()]) }?)
}

/// # Safety
/// The vectors have one length.
pub(super) unsafe fn dot<T: Float>(
    blas: &Blas,
    x: Vector<'_, T>,
    y: Vector<'_, T>,
) -> Result<[f64; 1]> {
    let inputs = Pair { x: Strided::of(&x), y: Strided::of(&y), length: x.len() };
    // SAFETY: these are the kernel's inputs, and it keeps within that length.
    unsafe { reduce::<T, _, 1>(blas, Operation::Dot, x.len(), inputs, [x.access(), y.access()]) }
}

pub(super) fn squares<T: Float>(blas: &Blas, x: Vector<'_, T>, ranges: Ranges) -> Result<[f64; 3]> {
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Inputs(Strided, usize, Ranges);

    let inputs = Inputs(Strided::of(&x), x.len(), ranges);
    // SAFETY: these are the kernel's inputs, and it keeps within that length.
    unsafe { reduce::<T, _, 3>(blas, Operation::Squares, x.len(), inputs, [x.access(); 2]) }
}

/// Runs a kernel that sums `N` values over the grid, and waits for them.
///
/// # Safety
/// `inputs` are the rest of that kernel's parameters, and `reads` declares them.
unsafe fn reduce<T: Float, Inputs: Copy, const N: usize>(
    blas: &Blas,
    operation: Operation,
    len: usize,
    inputs: Inputs,
    reads: [Access<'_>; 2],
) -> Result<[f64; N]> {
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Params<Inputs> {
        arrivals: DevicePtr,
        partials: DevicePtr,
        totals: DevicePtr,
        inputs: Inputs,
    }

    let (stream, mut totals) = (blas.stream(), [0.0; N]);
    stream.check_operands(&reads)?;
    let units = stream.device().properties().compute_units as usize;
    let blocks = blocks_for::<T>(len).clamp(1, REDUCING_BLOCKS_PER_UNIT * units.max(1));
    let launch = prepare::<T>(blas, operation, blocks)?;

    // The scratch holds the count of arrivals, the totals, and each block's partial sums.
    let (counter_bytes, sums_bytes) = (size_of::<u64>(), size_of_val(&totals));
    let mut lease = blas.workspace().lease(stream, counter_bytes + (1 + blocks) * sums_bytes)?;
    let Some(scratch) = lease.bytes() else { unreachable!("a lease of some bytes has them") };
    let (mut counter, rest) = scratch.split_at(counter_bytes)?;
    let (results, partials) = rest.split_at(sums_bytes)?;
    stream.fill_zero(counter.reborrow())?;
    let params = Params {
        arrivals: counter.access().address(),
        partials: partials.access().address(),
        totals: results.access().address(),
        inputs,
    };
    // SAFETY: the caller's promise, and the three parts of the scratch are one allocation.
    unsafe { launch.run(stream, &params, &[reads[0], reads[1], results.access()]) }?;
    stream.read(results.as_shared(), bytemuck::cast_slice_mut(&mut totals))?;
    Ok(totals)
}
