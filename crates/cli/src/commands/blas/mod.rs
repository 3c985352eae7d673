//! One BLAS call: its arrays, its check and its time.

mod array;
mod flags;
mod formula;
mod gemm;
mod rotations;
mod steering;

pub use flags::Flags;

use anyhow::Result;
use wavelane_blas::classic::{Batching, Call, Function, Integers, Name, Results, Routine, Variant};
use wavelane_blas::{Blas, Buffer, Element, Side, bf16, c32, c64, f16, reference};
use wavelane_hal::{ElementType, ForeignMemory};
use wavelane_kcache::median_time;
use wavelane_kcache::verify::{Comparison, Coverage};

use super::SAMPLES;
use super::demo::Scale;
use crate::files::Ending;
use crate::report::Report;
use crate::run::Run;
use array::Array;
use formula::Formula;
use gemm::{Fused, Fusion};

pub fn demo(run: &Run, scale: Scale) -> Result<Report> {
    let (element, side) = match scale {
        Scale::Cpu => (ElementType::F32, 1024),
        Scale::SmallGpu => (ElementType::Bf16, 192),
        Scale::LargeGpu => (ElementType::Bf16, 4096),
    };
    let mut call =
        Call::new(Function::new(Routine::Gemm, Variant::Plain, Batching::Single), element);
    (call.m, call.n, call.k) = (side, side, side);
    call.function.arrays().for_each(|name| call[name].leading = side);
    Job { call, is_out_of_place: false, fusion: Fusion::default(), workspace: 0, samples: SAMPLES }
        .run(run)
}

struct Job {
    /// It has no addresses yet.
    call: Call,
    /// Whether a function that can leave its old output alone does so.
    is_out_of_place: bool,
    fusion: Fusion,
    workspace: usize,
    samples: usize,
}

impl Job {
    fn run(self, run: &Run) -> Result<Report> {
        let Self { mut call, is_out_of_place, fusion, workspace, samples } = self;
        let (function, memory) = (call.function, ForeignMemory::on(run.stream.device()));
        let mut blas = Blas::with_options(&run.stream, run.options())?;
        if workspace > 0 {
            blas.set_workspace_size(workspace)?;
        }

        // The old output is the last of these arrays.
        let separate = function.separate_output();
        let names = function.arrays().filter(|&name| separate.is_none_or(|[_, new]| name != new));
        let arrays =
            names.map(|name| Array::place(run, &mut call, name)).collect::<Result<Vec<_>>>()?;
        let mut new_output = None;
        match separate {
            Some([_, new]) if is_out_of_place => {
                new_output = Some(Array::place(run, &mut call, new)?)
            }
            Some([old, new]) => call[new] = call[old],
            None => {}
        }
        let fused = fusion.prepare(run, &call)?;
        run.files.inputs().iter().for_each(|input| blas.stop_logging_to(input));
        let mut results = run.stream.zeros::<c64>(if function.routine().is_reduction() {
            call.members()
        } else {
            0
        })?;
        let results_at = Results(results.as_slice_mut().access().address(), Integers::Bits64);

        if let Some(budget) = run.tuning_budget
            && let Some(problem) = gemm::problem(&call, &memory)?
        {
            blas.tune(&problem, budget)?;
        }
        if let Some(listings) = &run.listings
            && let Some(problem) = gemm::problem(&call, &memory)?
        {
            let blas = blas.with_policy(blas.policy());
            listings.borrow_mut().push(Box::new(move || Ok(blas.solutions(&problem)?)));
        }
        let solver = match call.explain(&blas, &memory)? {
            Some(explanation) => run.explain(&explanation)?,
            None => if run.stream.device().is_cpu() { "cpu" } else { "portable" }.to_owned(),
        };
        let report = Report {
            op: function.to_string(),
            problem: describe(&call),
            solver,
            flops: flops(&call),
            ..Report::default()
        };

        // SAFETY: each array has just been allocated for its layout, and all outlive the calls.
        let apply = |blas: &Blas| unsafe {
            if let Some(fused) = &fused {
                return fused.apply(blas, &call, &memory);
            }
            call.trace(blas);
            call.run(blas, &memory, results_at)
        };
        if run.is_dry {
            blas.warm_up(apply)?;
            return Ok(report);
        }
        apply(&blas)?;
        let comparison =
            collect(run, &call, (&arrays, new_output.as_ref()), fused.as_deref(), &results)?;
        // Repeats may overflow, and are not the call that was asked for.
        blas.set_log(Default::default());
        blas.set_numerics_check(Default::default());
        Ok(Report {
            comparison,
            time: median_time(&run.stream, samples, || apply(&blas))?,
            ..report
        })
    }
}

/// Saves and checks what one application left.
fn collect(
    run: &Run,
    call: &Call,
    (arrays, new_output): (&[Array], Option<&Array>),
    fused: Option<&dyn Fused>,
    results: &Buffer<c64>,
) -> Result<Option<Comparison>> {
    if call.function.routine().makes_rotation() {
        return rotations::collect(run, call, arrays);
    }
    let formula = Formula::new(call, arrays)?;
    if call.function.routine().is_reduction() {
        let (results, shape) = (run.stream.download(results)?, array::file_shape(call, &[]));
        return match (call.function.routine(), call.types.output) {
            (Routine::Iamax | Routine::Iamin, _) => {
                let indices: &[i64] = &bytemuck::cast_slice(&results)[..call.members()];
                let sizes = Vec::from_iter(
                    indices
                        .iter()
                        .enumerate()
                        .map(|(member, &index)| formula.size_at(member, index - 1)),
                );
                let comparison = formula.compare_results(run, &sizes);
                run.save("result", &shape, Ending::of(&comparison), || {
                    Ok(Vec::from_iter(indices.iter().map(|&index| index as i32)))
                })?;
                Ok(comparison)
            }
            (Routine::Dot, ElementType::C32) => {
                collect_results::<c32>(run, &formula, &results, &shape)
            }
            (Routine::Dot, ElementType::C64) => {
                collect_results::<c64>(run, &formula, &results, &shape)
            }
            (_, ElementType::F16) => collect_results::<f16>(run, &formula, &results, &shape),
            (_, ElementType::Bf16) => collect_results::<bf16>(run, &formula, &results, &shape),
            (_, ElementType::F32) => collect_results::<f32>(run, &formula, &results, &shape),
            _ => collect_results::<f64>(run, &formula, &results, &shape),
        };
    }
    let last = arrays.len() - 1;
    let check = |index: usize, file| {
        let sample = run.coverage().filter(|&coverage| coverage == Coverage::Sample);
        let shape = call.layout(&arrays[index].shape).shape;
        let known = formula
            .outputs(index, sample.into_iter().flat_map(|sample| sample.indices(shape)).collect());
        new_output.unwrap_or(&arrays[index]).collect(run, call, file, &|at| {
            let plain = known.get(&at).copied().unwrap_or_else(|| formula.output(index, at));
            let plain = reference::of_inputs(call.types.input, plain);
            fused.map_or(plain, |fused| fused.finished(plain, at[1]))
        })
    };
    let first = if call.function.routine().writes_both() { check(0, "result_x")? } else { None };
    Ok(first.filter(|first| !first.passed()).or(check(last, "result")?))
}

fn collect_results<T: Element>(
    run: &Run,
    formula: &Formula<'_>,
    bytes: &[c64],
    shape: &[usize],
) -> Result<Option<Comparison>> {
    let results: &[T] = &bytemuck::cast_slice(bytes)[..bytes.len()];
    let comparison = formula.compare_results(run, results);
    run.save("result", shape, Ending::of(&comparison), || Ok(results.to_vec()))?;
    Ok(comparison)
}

fn describe(call: &Call) -> String {
    let output = call.function.arrays().last().map(|name| call.shape(name));
    let sizes = match (call.function.routine(), output) {
        (Routine::Gemm | Routine::MinProduct, _) => format!("{}×{}×{}", call.m, call.n, call.k),
        (Routine::Rotg | Routine::Rotmg, _) => 1.to_string(),
        (Routine::Gemv, _) => format!("{}×{}", call.m, call.n),
        (_, Some(shape)) if !matches!(shape.name, Name::X | Name::Y) => {
            format!("{}×{}", shape.extents[0], shape.extents[1])
        }
        _ => call.n.to_string(),
    };
    let widened = if call.types.output == call.function.usual_types(call.types.input).output {
        String::new()
    } else {
        format!(" to {}", call.types.output)
    };
    let times = if call.function.batching == Batching::Single {
        String::new()
    } else {
        format!(", {} times", call.batch_count)
    };
    format!("{}{widened} {sizes}{times}", call.types.input)
}

fn flops(call: &Call) -> Option<f64> {
    use Routine::*;
    let [m, n, k] = [call.m, call.n, call.k].map(|size| size as f64);
    let square = if call.side == Side::Left { m } else { n };
    let products = match call.function.routine() {
        Axpy | Dot | Nrm2 => n,
        Gemv | Ger if call.function.variant() != Variant::Band => m * n,
        Gemm | MinProduct => m * n * k,
        Symm | Hemm => m * n * square,
        Trmm | Trsm => m * n * square / 2.0,
        Gemmt | Syrk | Herk | Syrkx | Herkx => n * n * k / 2.0,
        Syr2k | Her2k => n * n * k,
        _ => return None,
    };
    Some(products * call.members() as f64 * if call.types.input.is_complex() { 8.0 } else { 2.0 })
}
