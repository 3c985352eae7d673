//! The GPU solver whose blocks all have the same amount of work, whatever the row lengths.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Function, Geometry, Properties};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Handle, Kernel, Result, Source, embed};

use super::partition::{CAPACITY, most_partials};
use super::{Call, CsrProduct, Plan, Problem};
use crate::ELEMENTS;

static SOURCE: Source = embed!("csr_balanced.hip");
const THREADS: u32 = 256;
const LONG_ROW_THREADS: u32 = 64;
/// The share of the peak memory rate that the kernel reaches.
const EFFICIENCY: f64 = 0.9;

fn tiles_kernel(element: ElementType) -> Kernel {
    let kernel = Kernel::template(&SOURCE, "wl::CsrBalanced").with_type("Element", element);
    kernel.with_int("threads", THREADS).with_int("capacity", CAPACITY)
}

fn long_rows_kernel(element: ElementType) -> Kernel {
    Kernel::template(&SOURCE, "wl::CsrLongRows").with_type("Element", element)
}

pub(super) struct Balanced;

impl Solver<Problem> for Balanced {
    fn name(&self) -> &'static str {
        "csr/balanced"
    }

    fn offers(
        &self,
        problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        Declined::unless(device.architecture.is_gpu(), "needs a GPU")?;
        let element = problem.element;
        let workspace = most_partials(problem.entries, problem.longest_row) * element.size();
        let offer =
            Offer::<Problem>::new("", problem.memory_seconds(device) / EFFICIENCY, move |loader| {
                let tiles = loader.load(&tiles_kernel(element))?;
                let long_rows =
                    (workspace > 0).then(|| loader.load(&long_rows_kernel(element))).transpose()?;
                Ok(Box::new(BalancedPlan { element, workspace, tiles, long_rows }))
            });
        Ok(vec![offer.workspace(workspace)])
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        [ELEMENTS.map(tiles_kernel), ELEMENTS.map(long_rows_kernel)].concat()
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    product: CsrProduct,
    tiles: DevicePtr,
    long_rows: DevicePtr,
    partials: DevicePtr,
}

/// Matrices with one problem can have different partitions, so the grids come with the call.
struct BalancedPlan {
    element: ElementType,
    workspace: usize,
    tiles: Function,
    long_rows: Option<Function>,
}

impl Plan for BalancedPlan {
    unsafe fn run(&self, handle: &Handle, call: &Call<'_>) -> Result<()> {
        let stream = handle.stream();
        let mut lease = handle.workspace().lease(stream, self.workspace)?;
        let partials = lease.bytes().map(|bytes| bytes.access());
        let (tiles, long_rows) =
            (call.partition.tiles.as_slice(), call.partition.long_rows.as_slice());
        let params = Params {
            product: call.params(self.element),
            tiles: tiles.access().address(),
            long_rows: long_rows.access().address(),
            partials: partials.map_or(DevicePtr::NULL, |partials| partials.address()),
        };
        let [offsets, indices, values, x, y] = call.accesses();
        let accesses = [
            offsets,
            indices,
            values,
            x,
            y,
            tiles.access(),
            long_rows.access(),
            partials.unwrap_or(y),
        ];
        let launch = |function, blocks: usize, threads| {
            let geometry = Geometry::new([blocks as u32, 1, 1], [threads, 1, 1]);
            // SAFETY: the partition is the matrix's own, and the lease holds its partial sums.
            unsafe { stream.launch(function, geometry, &[&params], &accesses) }
        };
        launch(&self.tiles, tiles.len(), THREADS)?;
        Ok(self
            .long_rows
            .iter()
            .try_for_each(|function| launch(function, long_rows.len(), LONG_ROW_THREADS))?)
    }
}
