//! The CSR product: what its solvers are told, and their registry.

mod balanced;
mod cpu;
mod partition;

pub(crate) use partition::Partition;

use wavelane_hal::{Access, DevicePtr, ElementType, Properties, Real, Slice};
use wavelane_kcache::select::cost::{LAUNCH_SECONDS, bytes_to_seconds};
use wavelane_kcache::select::{self, Signature, Solver};
use wavelane_kcache::{Handle, Scaling};

use crate::{Csr, HostCsr};

pub(crate) static SOLVERS: &[&dyn Solver<Problem>] = &[&balanced::Balanced, &cpu::Cpu];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Problem {
    element: ElementType,
    pub shape: [usize; 2],
    entries: usize,
    longest_row: usize,
}

impl Problem {
    pub fn of<T: Real>(matrix: &HostCsr<T>) -> Self {
        let longest_row =
            matrix.offsets.windows(2).map(|row| row[1] - row[0]).max().unwrap_or(0) as usize;
        Self { element: T::TYPE, shape: matrix.shape(), entries: matrix.nnz(), longest_row }
    }

    /// The time of a launch that moves the matrix and both vectors once, at peak speed.
    fn memory_seconds(&self, device: &Properties) -> f64 {
        let ([rows, columns], value) = (self.shape, self.element.size());
        let bytes = (self.entries + rows) * (value + size_of::<u32>()) + columns * value;
        LAUNCH_SECONDS + bytes_to_seconds(device, bytes)
    }
}

impl select::Problem for Problem {
    type Plan = dyn Plan;

    fn signature(&self) -> Signature {
        let [rows, columns] = self.shape;
        Signature::new(
            format!("spmv csr {}", self.element),
            [rows, columns, self.entries, self.longest_row],
        )
    }
}

pub(crate) struct Call<'a> {
    offsets: Access<'a>,
    indices: Access<'a>,
    values: Access<'a>,
    partition: &'a Partition,
    alpha: f64,
    x: Access<'a>,
    beta: f64,
    y: Access<'a>,
}

/// Mirrors `CsrProduct` in csr_balanced.hip.
#[derive(Clone, Copy)]
#[repr(C)]
struct CsrProduct {
    addresses: [DevicePtr; 5],
    scaling: Scaling,
}

impl<'a> Call<'a> {
    pub fn new<T: Real>(alpha: T, a: &'a Csr<T>, x: Slice<'a, T>, beta: T, y: Access<'a>) -> Self {
        Self {
            offsets: a.offsets.as_slice().access(),
            indices: a.indices.as_slice().access(),
            values: a.values.as_slice().access(),
            partition: &a.partition,
            alpha: alpha.to_f64(),
            x: x.access(),
            beta: beta.to_f64(),
            y,
        }
    }

    pub fn accesses(&self) -> [Access<'a>; 5] {
        [self.offsets, self.indices, self.values, self.x, self.y]
    }

    fn params(&self, element: ElementType) -> CsrProduct {
        let addresses = self.accesses().map(|access| access.address());
        CsrProduct { addresses, scaling: Scaling::new(element, self.alpha, self.beta) }
    }
}

pub(crate) trait Plan: Send + Sync + 'static {
    /// # Safety
    /// The plan's problem describes the call's matrix, and the vectors fit it.
    unsafe fn run(&self, handle: &Handle, call: &Call<'_>) -> wavelane_kcache::Result<()>;
}
