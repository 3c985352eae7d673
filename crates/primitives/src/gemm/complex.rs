//! The solver that computes a complex product as a real one, and so on matrix cores. A row of A is
//! read as pairs of reals, and each element of B becomes a block of 2 × 2: Van Zee's 1m method. It
//! multiplies and adds the same numbers as a complex loop would.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Geometry, Properties};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};

use super::matrix::repacked;
use super::problem::{Lines, LinesParams, distinct, fine_and_coarse, shared_like};
use super::{Offers, Problem, hopper, matrix, template};
use crate::counting::Divisor;
use crate::plan::{Outcome, Plan, Running, any_of};
use crate::product::{Copies, OutputParams, Repacking};
use crate::{Ending, Flag, PACK_BYTES, Tensor};

static SOURCE: Source = embed!("gemm/", "gemm_complex.hip");
const THREADS: usize = 256;

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct EmbedParams {
    b: LinesParams,
    into: DevicePtr,
    #[hip("fine coarse")]
    extents: [Divisor; 2],
    count: u32,
    pitch: u32,
    is_along_depth: Flag,
    a_is_conjugated: Flag,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct FinishParams {
    output: OutputParams,
    sums: DevicePtr,
    #[hip("columns rows")]
    extents: [Divisor; 2],
    count: u32,
    pitch: u32,
}

fn embed_kernel(element: ElementType) -> Kernel {
    template(&SOURCE, "wl::EmbedComplex").with_params::<EmbedParams>().with_type("Element", element)
}

fn finish_kernel(element: ElementType) -> Kernel {
    let kernel = template(&SOURCE, "wl::FinishComplex").with_params::<FinishParams>();
    kernel.with_type("Element", element)
}

pub(super) struct Complex;

impl Solver<Problem> for Complex {
    fn name(&self) -> &'static str {
        "complex-as-real"
    }

    fn offers(&self, problem: &Problem, device: &Properties) -> Offers {
        Declined::unless(problem.types().element.is_complex(), "takes only complex types")?;
        Declined::unless(problem.extents().depth > 0, "has nothing to multiply")?;
        let largest = problem
            .inputs
            .iter()
            .map(|&it| distinct(it).len())
            .fold(problem.output.len(), usize::max);
        Declined::unless(largest < Divisor::LIMIT / 2, "has 32-bit indices")?;
        let offer = |name, multiply: Multiply| {
            // B is doubled, so the transposed product is quicker if A is much the smaller.
            let either = |plan: &mut Plan<'_>| {
                let ways = [*problem, problem.transposed()]
                    .map(|it| plan.part(|plan| write(plan, &it, multiply)));
                plan.append_quickest(ways.into())
            };
            Ok(Plan::offer(name, device, either)?.architecture_specific())
        };
        any_of([
            offer("hopper", hopper::write_quickest),
            offer("matrix-cores", matrix::write_quickest),
        ])
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        let of_type = |element| [embed_kernel(element), finish_kernel(element)];
        [ElementType::C32, ElementType::C64].into_iter().flat_map(of_type).collect()
    }
}

/// Adds a real product.
type Multiply = fn(&mut Plan<'_>, &Problem) -> Outcome;

fn write(plan: &mut Plan<'_>, problem: &Problem, multiply: Multiply) -> Outcome {
    let [mut a, b] = problem.inputs;
    if a.strides[2] != 1 {
        let mut copies = Copies::new(Repacking::Same);
        a = shared_like(a, repacked(plan, &mut copies, a, [2, 1])?.first);
        copies.write(plan);
    }
    let b = shared_like(b, embedded(plan, *problem));
    let Tensor { element, shape, .. } = problem.output;
    let sums = plan.scratch(element, shape, [2, 1, 0], PACK_BYTES / element.size());
    let real = Problem {
        inputs: [as_reals(a, 2), b],
        are_conjugated: [false; 2],
        output: as_reals(sums, 2),
        part: None,
        bias_strides: [0; 3],
        ending: Ending::Overwrite,
    };
    multiply(plan, &real)?;
    finish(plan, problem, sums);
    Ok(())
}

/// The same memory, whose elements are neighbours along `axis`.
fn as_reals(lines: Lines, axis: usize) -> Lines {
    let strides = lines.strides.map(|stride| stride.wrapping_mul(2));
    let mut reals = Lines { element: lines.element.real(), strides, ..lines };
    (reals.shape[axis], reals.strides[axis]) = (2 * lines.shape[axis], 1);
    reals
}

fn geometry(count: usize) -> Geometry {
    Geometry::strided(count.div_ceil(THREADS), THREADS as u32).starting_early()
}

/// The real B.
fn embedded(plan: &mut Plan<'_>, problem: Problem) -> Lines {
    let b = distinct(problem.inputs[1]);
    let ([fine, coarse], mut shape) = (fine_and_coarse(&b), b.shape);
    shape[coarse] *= 2;
    let into = plan.scratch(b.element, shape, [fine, coarse, 0], PACK_BYTES / b.element.size());
    plan.launch(plan.streaming_seconds(b.bytes() + into.bytes()), move || {
        let params = move |running: &Running<'_>| {
            Ok(EmbedParams {
                b: problem.lines(running)[1],
                into: running.address(&into),
                extents: [fine, coarse].map(|axis| Divisor::new(b.shape[axis])),
                count: b.len() as u32,
                pitch: into.strides[coarse] as u32,
                is_along_depth: (fine == 2).into(),
                a_is_conjugated: problem.are_conjugated[0].into(),
            })
        };
        (embed_kernel(b.element), geometry(b.len()), params)
    });
    as_reals(into, fine)
}

fn finish(plan: &mut Plan<'_>, problem: &Problem, sums: Lines) {
    let output = problem.output();
    // Stores across the output's lines each fill a part of a sector.
    let passes = if fine_and_coarse(&problem.output) == [2, 1] { 2 } else { 6 };
    plan.launch(plan.streaming_seconds(passes * sums.bytes()), move || {
        let output = output.prepared();
        let params = move |running: &Running<'_>| {
            Ok(FinishParams {
                output: output.params(running),
                sums: running.address(&sums),
                extents: [2, 1].map(|axis| Divisor::new(sums.shape[axis])),
                count: sums.len() as u32,
                pitch: sums.strides[1] as u32,
            })
        };
        (finish_kernel(sums.element), geometry(sums.len()), params)
    });
}
