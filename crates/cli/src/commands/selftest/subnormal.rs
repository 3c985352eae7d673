//! Products of subnormal 16-bit numbers, which some matrix cores take for zero.

use std::time::Instant;

use anyhow::Result;
use wavelane_blas::{Blas, Epilogue, Layout, Policy, SummedInto, bf16, f16, reference};
use wavelane_kcache::verify::{Coverage, Specimen, random};

use crate::report::Report;
use crate::run::Run;

const SHAPE: [usize; 3] = [1, 72, 72];

pub fn reports(run: &Run, is_quick: bool) -> Result<Vec<Report>> {
    let blas = Blas::with_options(&run.stream, run.options())?;
    let mut reports = of_type::<f16>(&blas)?;
    if !is_quick {
        reports.extend(of_type::<bf16>(&blas)?);
    }
    Ok(reports)
}

fn of_type<T: SummedInto<f32, Compute = f32>>(blas: &Blas) -> Result<Vec<Report>> {
    let (stream, layout) = (blas.stream(), Layout::row_major(SHAPE));
    let scaled = |seed, scale: f64| {
        let values = random::<f64>(seed).map(|value| T::from_f64(value * scale));
        Specimen::from_values(stream, layout, values)
    };
    let (a, b) = (scaled(1, T::MIN_NORMAL)?, scaled(2, 1024.0)?);
    let mut c = Specimen::<f32, 3>::random(stream, layout, 3)?;
    let (left, right) = (a.view()?, b.view()?.permute([0, 2, 1])?);
    let (host_left, host_right) = (a.initial()?, b.initial()?.permute([0, 2, 1])?);
    let mut reports = Vec::new();
    for solution in blas.gemm_solutions(left, right, c.view()?)? {
        let (forced, start) =
            (blas.with_policy(Policy::new().only(&solution.solver)), Instant::now());
        c.restore()?;
        forced.gemm_ex(1.0, left, right, 0.0, c.view_mut()?, Epilogue::new())?;
        let comparison =
            c.compare(Coverage::Full, |at| reference::gemm(host_left, host_right, at))?;
        reports.push(Report {
            op: "gemm".to_owned(),
            problem: format!("{} subnormal", T::TYPE),
            solver: solution.solver,
            time: start.elapsed(),
            comparison: Some(comparison),
            ..Report::default()
        });
    }
    Ok(reports)
}
