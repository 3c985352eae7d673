//! The CPU's solvers. Both accept every problem.

use rayon::prelude::*;
use wavelane_blas::tiling::Extents;
use wavelane_hal::{
    DevicePtr, ElementType, Error, Field, Float, Layout, Properties, Real, bf16, f16,
};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Handle, Result};

use crate::problem::{Call, Plan, Problem};

/// Rough rates of one thread, which only need to rank the two solvers.
const DIRECT_MULTIPLY_ADDS_PER_SECOND: f64 = 5e8;
const GEMM_MULTIPLY_ADDS_PER_SECOND: f64 = 2e10;
const GATHERS_PER_SECOND: f64 = 4e8;
/// Output pixels whose windows are gathered and multiplied at once.
const PIXELS_PER_TILE: usize = 96;

pub(super) struct DirectCpu;
pub(super) struct ImplicitCpu;

#[derive(Clone, Copy)]
enum Method {
    Direct,
    Implicit,
}

fn offer(
    problem: Problem,
    device: &Properties,
    method: Method,
    thread_seconds: f64,
) -> Result<Vec<Offer<Problem>>, Declined> {
    Declined::unless(!device.architecture.is_gpu(), "runs only on the CPU")?;
    let solve = match problem.element {
        ElementType::F16 => Job::solve::<f16>,
        ElementType::Bf16 => Job::solve::<bf16>,
        ElementType::F32 => Job::solve::<f32>,
        ElementType::F64 => Job::solve::<f64>,
        _ => return Err(Declined::new("does not know this element type")),
    };
    let seconds = thread_seconds / f64::from(device.compute_units);
    Ok(vec![Offer::<Problem>::new("", seconds, move |_| {
        Ok(Box::new(CpuPlan { problem, method, solve }))
    })])
}

impl Solver<Problem> for DirectCpu {
    fn name(&self) -> &'static str {
        "direct/cpu"
    }

    fn offers(
        &self,
        problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        offer(
            *problem,
            device,
            Method::Direct,
            problem.multiply_adds() / DIRECT_MULTIPLY_ADDS_PER_SECOND,
        )
    }
}

impl Solver<Problem> for ImplicitCpu {
    fn name(&self) -> &'static str {
        "implicit-gemm/cpu"
    }

    fn offers(
        &self,
        problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        let (work, columns) = (problem.multiply_adds(), problem.extents().columns as f64);
        offer(
            *problem,
            device,
            Method::Implicit,
            work / GEMM_MULTIPLY_ADDS_PER_SECOND + work / columns / GATHERS_PER_SECOND,
        )
    }
}

struct CpuPlan {
    problem: Problem,
    method: Method,
    solve: unsafe fn(&Job, Method) -> Result<(), Error>,
}

impl Plan for CpuPlan {
    unsafe fn run(&self, handle: &Handle, call: &Call<'_>) -> Result<()> {
        let job = Job {
            problem: self.problem,
            x: call.x.address(),
            w: call.w.address(),
            y: call.y.address(),
        };
        // SAFETY: the caller vouches for the layouts, and `run_on_host` checks where they are.
        Ok(handle
            .stream()
            .run_on_host(&call.accesses(), || unsafe { (self.solve)(&job, self.method) })??)
    }
}

/// A problem and its tensors. Every method needs them to be host memory of type `T`, laid out as
/// the problem says, and needs its indices to be within their shapes.
struct Job {
    problem: Problem,
    x: DevicePtr,
    w: DevicePtr,
    y: DevicePtr,
}

impl Job {
    unsafe fn solve<T: Float>(&self, method: Method) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe {
            match method {
                Method::Direct => self.direct::<T>(),
                Method::Implicit => self.implicit::<T>()?,
            }
        }
        Ok(())
    }

    /// Calls `visit` with the depth, the filter's index and the value of each input under a window.
    #[inline(always)]
    unsafe fn window<T: Float>(
        &self,
        group: usize,
        [image, p, q]: [usize; 3],
        mut visit: impl FnMut(usize, [usize; 3], T::Compute),
    ) {
        let (Problem { convolution, x, w, .. }, input) = (&self.problem, self.x.as_ptr::<T>());
        let [_, channels, taps_y, taps_x] = w.shape;
        for r in 0..taps_y {
            let Some(row) = convolution.source(0, p, r, x.shape[2]) else { continue };
            for s in 0..taps_x {
                let Some(column) = convolution.source(1, q, s, x.shape[3]) else { continue };
                for c in 0..channels {
                    // SAFETY: the index is within the input.
                    let value = unsafe {
                        *input.offset(x.offset([image, group * channels + c, row, column]))
                    };
                    visit((r * taps_x + s) * channels + c, [c, r, s], value.widen());
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn weight<T: Float>(&self, index: [usize; 4]) -> T::Compute {
        // SAFETY: the caller's promise.
        unsafe { *self.w.as_ptr::<T>().offset(self.problem.w.offset(index)) }.widen()
    }

    #[inline(always)]
    unsafe fn write<T: Float>(&self, index: [usize; 4], sum: T::Compute) {
        // SAFETY: the caller's promise, and each output has one writer.
        unsafe { *self.y.as_ptr::<T>().offset(self.problem.y.offset(index)) = T::narrow(sum) }
    }

    unsafe fn direct<T: Float>(&self) {
        let ([images, outputs, height, width], per_group) =
            (self.problem.y.shape, self.problem.extents().columns);
        let rows = Layout::row_major([images, outputs, height]);
        (0..rows.len()).into_par_iter().map(|row| rows.nth_index(row)).for_each(|[image, k, p]| {
            for q in 0..width {
                let mut sum = T::Compute::ZERO;
                // SAFETY: these indices run over the output and the filter.
                unsafe {
                    self.window::<T>(k / per_group, [image, p, q], |_, [c, r, s], value| {
                        sum += value * self.weight::<T>([k, c, r, s])
                    });
                    self.write::<T>([image, k, p, q], sum);
                }
            }
        });
    }

    unsafe fn implicit<T: Float>(&self) -> Result<(), Error> {
        let Extents { batch, rows, columns, depth } = self.problem.extents();
        let ([images, outputs, height, width], [_, channels, taps_y, taps_x]) =
            (self.problem.y.shape, self.problem.w.shape);
        let pixels = Layout::row_major([images, height, width]);
        let filter_order = Layout::row_major([outputs, taps_y, taps_x, channels]);
        let mut filters = zeros::<T::Compute>(filter_order.len())?;
        filters.par_iter_mut().enumerate().for_each(|(position, weight)| {
            let [k, r, s, c] = filter_order.nth_index(position);
            // SAFETY: the index is within the filter.
            *weight = unsafe { self.weight::<T>([k, c, r, s]) };
        });

        let tiles = Layout::row_major([batch, rows.div_ceil(PIXELS_PER_TILE)]);
        (0..tiles.len()).into_par_iter().map(|tile| tiles.nth_index(tile)).try_for_each(
            |[group, tile]| {
                let tile = tile * PIXELS_PER_TILE..rows.min((tile + 1) * PIXELS_PER_TILE);
                let mut windows = zeros::<T::Compute>(tile.len().saturating_mul(depth))?;
                let mut sums = zeros::<T::Compute>(tile.len() * columns)?;
                for (row, pixel) in tile.clone().enumerate() {
                    let window = &mut windows[row * depth..][..depth];
                    // SAFETY: the pixel is within the output.
                    unsafe {
                        self.window::<T>(group, pixels.nth_index(pixel), |at, _, value| {
                            window[at] = value
                        })
                    };
                }
                multiply(
                    &mut sums,
                    &windows,
                    &filters[group * columns * depth..][..columns * depth],
                    columns,
                    depth,
                );
                for (pixel, sums) in tile.zip(sums.chunks(columns)) {
                    let [image, p, q] = pixels.nth_index(pixel);
                    for (k, &sum) in (group * columns..).zip(sums) {
                        // SAFETY: the index is within the output.
                        unsafe { self.write::<T>([image, k, p, q], sum) };
                    }
                }
                Ok(())
            },
        )
    }
}

fn zeros<R: Real>(len: usize) -> Result<Vec<R>, Error> {
    let mut zeros = Vec::new();
    zeros.try_reserve_exact(len).map_err(|_| Error::host_exhausted::<R>(len))?;
    zeros.resize(len, R::ZERO);
    Ok(zeros)
}

/// `sums = windows · filtersᵀ`, all row-major and packed.
fn multiply<R: Real>(sums: &mut [R], windows: &[R], filters: &[R], columns: usize, depth: usize) {
    let rows = sums.len() / columns;
    assert!(windows.len() == rows * depth && filters.len() == columns * depth);
    // SAFETY: the slices have just been checked to hold these matrices.
    unsafe {
        gemm::gemm(
            rows,
            columns,
            depth,
            sums.as_mut_ptr(),
            1,
            columns as isize,
            false,
            windows.as_ptr(),
            1,
            depth as isize,
            filters.as_ptr(),
            depth as isize,
            1,
            R::ZERO,
            R::ONE,
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}
