//! One BLAS call: its arrays, its check and its time.

mod array;
mod flags;
mod formula;

pub use flags::Flags;

use std::time::Duration;

use anyhow::Result;
use wavelane_blas::classic::{
    Batching, Call, Function, Name, Operation, Results, Routine, Variant,
};
use wavelane_blas::{Blas, Buffer, Element, Side, SummedInto, View, bf16, c32, c64, f16};
use wavelane_hal::{DevicePtr, ElementType, ForeignMemory};
use wavelane_kcache::median_time;
use wavelane_kcache::verify::{Comparison, Coverage};

use super::SAMPLES;
use super::demo::Scale;
use crate::report::Report;
use crate::run::Run;
use array::Array;
use formula::Formula;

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
    Job { call, workspace: 0, samples: SAMPLES }.run(run)
}

struct Job {
    /// It has no addresses yet.
    call: Call,
    workspace: usize,
    samples: usize,
}

impl Job {
    fn run(self, run: &Run) -> Result<Report> {
        let Self { mut call, workspace, samples } = self;
        let (function, memory) = (call.function, ForeignMemory::on(run.stream.device()));
        let mut blas = Blas::with_options(&run.stream, run.options())?;
        if workspace > 0 {
            blas.set_workspace_size(workspace)?;
        }

        // The result replaces the old output, which is then the last array.
        let separate = function.separate_output();
        let names = function.arrays().filter(|&name| separate.is_none_or(|[_, new]| name != new));
        let arrays =
            names.map(|name| Array::place(run, &mut call, name)).collect::<Result<Vec<_>>>()?;
        if let Some([old, new]) = separate {
            call[new] = call[old];
        }
        let mut results = run.stream.zeros::<c64>(if function.routine().is_reduction() {
            call.members()
        } else {
            0
        })?;
        let results_at = Results(results.as_slice_mut().access().address());

        if let Some(budget) = run.tuning_budget {
            tune(&blas, &call, &memory, budget)?;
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

        let apply = |blas: &Blas| {
            call.trace(blas);
            // SAFETY: each array has just been allocated for its layout, and all outlive the calls.
            unsafe { call.run(blas, &memory, results_at) }
        };
        if run.is_dry {
            blas.warm_up(apply)?;
            return Ok(report);
        }
        apply(&blas)?;
        let comparison = collect(run, &call, &arrays, &results)?;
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
    arrays: &[Array],
    results: &Buffer<c64>,
) -> Result<Option<Comparison>> {
    let formula = Formula::new(call, arrays)?;
    if call.function.routine().is_reduction() {
        let (results, shape) = (run.stream.download(results)?, array::file_shape(call, &[]));
        return match (call.function.routine(), call.element.compute()) {
            (Routine::Iamax | Routine::Iamin, _) => {
                let indices: &[i64] = &bytemuck::cast_slice(&results)[..call.members()];
                run.save("result", &shape, || {
                    Ok(Vec::from_iter(indices.iter().map(|&index| index as i32 + 1)))
                })?;
                let sizes = Vec::from_iter(
                    indices
                        .iter()
                        .enumerate()
                        .map(|(member, &index)| formula.size_at(member, index) as f32),
                );
                Ok(formula.compare_results(run, &sizes))
            }
            (Routine::Dot, ElementType::C32) => {
                collect_results::<c32>(run, &formula, &results, &shape)
            }
            (Routine::Dot, ElementType::C64) => {
                collect_results::<c64>(run, &formula, &results, &shape)
            }
            (_, ElementType::F32 | ElementType::C32) => {
                collect_results::<f32>(run, &formula, &results, &shape)
            }
            _ => collect_results::<f64>(run, &formula, &results, &shape),
        };
    }
    let last = arrays.len() - 1;
    let check = |index: usize, file| {
        let sample = run.coverage().filter(|&coverage| coverage == Coverage::Sample);
        let shape = call.layout(&arrays[index].shape).shape;
        let known = formula
            .outputs(index, sample.into_iter().flat_map(|sample| sample.indices(shape)).collect());
        arrays[index].collect(run, call, file, &|at| {
            known.get(&at).copied().unwrap_or_else(|| formula.output(index, at))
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
    run.save("result", shape, || Ok(results.to_vec()))?;
    Ok(formula.compare_results(run, results))
}

/// Only GEMM has solvers to choose from, and its records are for strided operands.
fn tune(blas: &Blas, call: &Call, memory: &ForeignMemory, budget: Duration) -> Result<()> {
    use ElementType::*;
    if call.function.routine() != Routine::Gemm || call.function.batching == Batching::Listed {
        return Ok(());
    }
    let tune = match (call.element, call.output) {
        (F16, F16) => tune_as::<f16, f16>,
        (F16, _) => tune_as::<f16, f32>,
        (Bf16, Bf16) => tune_as::<bf16, bf16>,
        (Bf16, _) => tune_as::<bf16, f32>,
        (F32, _) => tune_as::<f32, f32>,
        (F64, _) => tune_as::<f64, f64>,
        (C32, _) => tune_as::<c32, c32>,
        (C64, _) => tune_as::<c64, c64>,
        _ => tune_as::<i8, i32>,
    };
    tune(blas, call, memory, budget)
}

fn tune_as<T: SummedInto<U>, U: Element>(
    blas: &Blas,
    call: &Call,
    memory: &ForeignMemory,
    budget: Duration,
) -> Result<()> {
    fn view<'a, T: Element>(
        call: &Call,
        memory: &'a ForeignMemory,
        name: Name,
    ) -> Result<View<'a, T, 3>> {
        let shape = call.shape(name);
        let layout = call.layout(&shape);
        let lowest =
            DevicePtr::from_ptr(call[name].address.as_ptr::<T>().wrapping_sub(layout.offset));
        // SAFETY: tuning looks at a view's layout and alignment, and never reads it.
        let view = unsafe { memory.slice(lowest, layout.span()) }.view(layout)?;
        Ok(view.permute(if shape.operation == Operation::Plain { [0, 1, 2] } else { [0, 2, 1] })?)
    }
    let (a, b) = (view::<T>(call, memory, Name::A)?, view(call, memory, Name::B)?);
    Ok(blas.tune_gemm(a, b, view::<U>(call, memory, Name::C)?, budget).map(drop)?)
}

fn describe(call: &Call) -> String {
    let output = call.function.arrays().last().map(|name| call.shape(name));
    let sizes = match (call.function.routine(), output) {
        (Routine::Gemm, _) => format!("{}×{}×{}", call.m, call.n, call.k),
        (Routine::Gemv, _) => format!("{}×{}", call.m, call.n),
        (_, Some(shape)) if !matches!(shape.name, Name::X | Name::Y) => {
            format!("{}×{}", shape.extents[0], shape.extents[1])
        }
        _ => call.n.to_string(),
    };
    let widened =
        if call.output == call.element { String::new() } else { format!(" to {}", call.output) };
    let times = if call.function.batching == Batching::Single {
        String::new()
    } else {
        format!(", {} times", call.batch_count)
    };
    format!("{}{widened} {sizes}{times}", call.element)
}

fn flops(call: &Call) -> Option<f64> {
    use Routine::*;
    let [m, n, k] = [call.m, call.n, call.k].map(|size| size as f64);
    let square = if call.side == Side::Left { m } else { n };
    let products = match call.function.routine() {
        Axpy | Dot | Nrm2 => n,
        Gemv | Ger if call.function.variant() != Variant::Band => m * n,
        Gemm => m * n * k,
        Symm | Hemm => m * n * square,
        Trmm | Trsm => m * n * square / 2.0,
        Gemmt | Syrk | Herk => n * n * k / 2.0,
        Syr2k | Her2k => n * n * k,
        _ => return None,
    };
    Some(products * call.members() as f64 * if call.element.is_complex() { 8.0 } else { 2.0 })
}
