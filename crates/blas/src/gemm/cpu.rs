//! The CPU solver, on the `gemm` crate.

use gemm::Parallelism;
use rayon::prelude::*;
use wavelane_hal::{ElementType, Float, Properties, Real, bf16, f16};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Handle, Result};

use super::problem::{Call, Placed, Plan, Problem, Strides};
use crate::tiling::Extents;

/// 16-bit operands are widened in square blocks of this side, which bounds the copies.
const WIDENED_BLOCK: usize = 1024;
const MULTIPLY_ADDS_PER_THREAD_SECOND: f64 = 2e10;

pub(super) struct Cpu;

impl Solver<Problem> for Cpu {
    fn name(&self) -> &'static str {
        "cpu"
    }

    fn offers(
        &self,
        &problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        Declined::unless(!device.architecture.is_gpu(), "runs only on the CPU")?;
        let multiply: Multiply = match problem.element {
            ElementType::F16 => multiply_widened::<f16>,
            ElementType::Bf16 => multiply_widened::<bf16>,
            ElementType::F32 => multiply::<f32>,
            ElementType::F64 => multiply::<f64>,
            _ => return Err(Declined::new("does not know this element type")),
        };
        let Extents { batch, rows, columns, depth } = problem.extents;
        let work: f64 = [batch, rows, columns, depth].map(|size| size as f64).iter().product();
        let seconds = work / (MULTIPLY_ADDS_PER_THREAD_SECOND * f64::from(device.compute_units));
        Ok(vec![Offer::<Problem>::new("", seconds, move |_| {
            Ok(Box::new(CpuPlan { problem, multiply }))
        })])
    }
}

/// One product of a batch.
#[derive(Clone, Copy)]
struct Product {
    extents: Extents,
    alpha: f64,
    a: Placed,
    b: Placed,
    beta: f64,
    c: Placed,
    parallelism: Parallelism,
}

/// Safe to call if the operands hold the extents, in the function's element type.
type Multiply = unsafe fn(&Product);

struct CpuPlan {
    problem: Problem,
    multiply: Multiply,
}

impl Plan for CpuPlan {
    unsafe fn run(&self, handle: &Handle, call: &Call<'_>) -> Result<()> {
        let Problem { element, extents, a, b, c } = self.problem;
        let (alpha, beta, operands) =
            (call.alpha, call.beta, [a.at(call.a), b.at(call.b), c.at(call.c)]);
        let solve = |index: usize, parallelism| {
            let [a, b, c] = operands.map(|Placed { data, strides }| {
                let bytes = strides.batch.wrapping_mul((index * element.size()) as isize);
                Placed { data: data.byte_offset(bytes), strides }
            });
            // SAFETY: the caller vouches for the layouts, and no two outputs of a batch overlap.
            unsafe { (self.multiply)(&Product { extents, alpha, a, b, beta, c, parallelism }) }
        };
        Ok(handle.stream().run_on_host(&[call.a, call.b, call.c], || {
            if extents.batch > 1 && extents.batch >= 4 * rayon::current_num_threads() {
                (0..extents.batch)
                    .into_par_iter()
                    .for_each(|index| solve(index, Parallelism::None));
            } else {
                (0..extents.batch).for_each(|index| solve(index, Parallelism::Rayon(0)));
            }
        })?)
    }
}

impl Placed {
    fn pointer<T>(&self, line: usize, element: usize) -> *mut T {
        let offset = line as isize * self.strides.line + element as isize * self.strides.element;
        self.data.as_ptr::<T>().wrapping_offset(offset)
    }

    fn packed(values: &mut [f32], line: usize, element: usize) -> Self {
        let strides = Strides { batch: 0, line: line as isize, element: element as isize };
        Self { data: wavelane_hal::DevicePtr::from_ptr(values.as_mut_ptr()), strides }
    }
}

unsafe fn multiply<T: Real>(&Product { extents, alpha, a, b, beta, c, parallelism }: &Product) {
    // SAFETY: the caller's promise.
    unsafe {
        gemm::gemm::<T>(
            extents.rows,
            extents.columns,
            extents.depth,
            c.data.as_ptr(),
            c.strides.element,
            c.strides.line,
            beta != 0.0,
            a.data.as_ptr(),
            a.strides.element,
            a.strides.line,
            b.data.as_ptr(),
            b.strides.line,
            b.strides.element,
            // The crate's names are the other way round: its alpha scales the output.
            T::from_f64(beta),
            T::from_f64(alpha),
            false,
            false,
            false,
            parallelism,
        );
    }
}

type Span = std::ops::Range<usize>;

fn blocks(extent: usize) -> impl Iterator<Item = Span> {
    (0..extent).step_by(WIDENED_BLOCK).map(move |start| start..extent.min(start + WIDENED_BLOCK))
}

/// The crate's own `f16` path can sum in `f16`, so these types go through `f32`.
unsafe fn multiply_widened<T: Float<Compute = f32>>(product: &Product) {
    let Product { extents, a, b, c, .. } = *product;
    let (alpha, beta) = (product.alpha as f32, product.beta as f32);
    let (mut wide_a, mut wide_b, mut sums) = (Vec::new(), Vec::new(), Vec::new());
    for (rows, columns) in blocks(extents.rows)
        .flat_map(|rows| blocks(extents.columns).map(move |columns| (rows.clone(), columns)))
    {
        sums.clear();
        sums.resize(rows.len() * columns.len(), 0.0f32);
        // SAFETY: the blocks lie within the extents, which the caller vouches for.
        unsafe {
            for depths in blocks(extents.depth) {
                multiply::<f32>(&Product {
                    extents: Extents {
                        batch: 1,
                        rows: rows.len(),
                        columns: columns.len(),
                        depth: depths.len(),
                    },
                    alpha: 1.0,
                    a: widen::<T>(a, rows.clone(), depths.clone(), &mut wide_a),
                    b: widen::<T>(b, columns.clone(), depths, &mut wide_b),
                    beta: 1.0,
                    c: Placed::packed(&mut sums, columns.len(), 1),
                    parallelism: product.parallelism,
                });
            }
            for (row, sums) in rows.zip(sums.chunks(columns.len())) {
                for (column, sum) in columns.clone().zip(sums) {
                    let output = c.pointer::<T>(row, column);
                    let kept = if beta == 0.0 { 0.0 } else { beta * output.read().widen() };
                    output.write(T::narrow(alpha * sum + kept));
                }
            }
        }
    }
}

/// Copies a block in the order that it lies in memory.
///
/// # Safety
/// The block lies within the input.
unsafe fn widen<T: Float<Compute = f32>>(
    input: Placed,
    lines: Span,
    depths: Span,
    into: &mut Vec<f32>,
) -> Placed {
    // SAFETY: the caller's promise.
    let read = |line, depth| unsafe { input.pointer::<T>(line, depth).read() }.widen();
    into.clear();
    if input.strides.element.unsigned_abs() <= input.strides.line.unsigned_abs() {
        lines.for_each(|line| into.extend(depths.clone().map(|depth| read(line, depth))));
        Placed::packed(into, depths.len(), 1)
    } else {
        depths.for_each(|depth| into.extend(lines.clone().map(|line| read(line, depth))));
        Placed::packed(into, 1, lines.len())
    }
}
