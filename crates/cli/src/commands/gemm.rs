use anyhow::Result;
use wavelane_blas::SummedInto;
use wavelane_blas::{Blas, Element, Float, Layout, View, reference};
use wavelane_kcache::median_time;
use wavelane_kcache::verify::{Specimen, value_at};

use crate::report::Report;
use crate::run::Run;

pub struct Gemm {
    pub op: &'static str,
    /// A, B and C as they are stored, before any transpose.
    pub layouts: [Layout<3>; 3],
    pub transposed: [bool; 2],
    /// Whether files have the batch as their first axis.
    pub is_batched: bool,
    pub alpha: f64,
    pub beta: f64,
    pub samples: usize,
}

impl Gemm {
    pub fn run<T: Float + SummedInto<T>>(&self, run: &Run) -> Result<Report> {
        let stored = |operand: usize| &self.layouts[operand].shape[usize::from(!self.is_batched)..];
        let [alpha, beta] = [self.alpha, self.beta].map(T::Compute::from_f64);
        let a = run.input::<T, 3>("a", self.layouts[0], stored(0))?;
        let b = run.input::<T, 3>("b", self.layouts[1], stored(1))?;
        let mut c = run.output::<T, 3>("c", self.layouts[2], stored(2), self.beta != 0.0)?;
        let [a_view, b_view] = self.oriented([a.view()?, b.view()?])?;

        let blas = Blas::new(&run.stream)?;
        if let Some(budget) = run.tuning_budget {
            blas.tune_gemm(a_view, b_view, c.view()?, budget)?;
        }
        let solver = run.explain(&blas.explain_gemm(a_view, b_view, c.view()?)?)?;
        let apply = |c: &mut Specimen<T, 3>| blas.gemm(alpha, a_view, b_view, beta, c.view_mut()?);
        apply(&mut c)?;
        let ([host_a, host_b], old) = (self.oriented([a.initial()?, b.initial()?])?, c.initial()?);
        let comparison = run.collect("result", &c, stored(2), |index| {
            reference::gemm(host_a, host_b, index).blend(
                alpha.to_f64(),
                beta.to_f64(),
                value_at(&old, index),
            )
        })?;
        let time = median_time(&run.stream, self.samples, || apply(&mut c))?;

        let ([batch, m, n], k) = (self.layouts[2].shape, a_view.shape()[2]);
        let times = if self.is_batched { format!(", {batch} times") } else { String::new() };
        let (problem, flops) = (
            format!("{} {m}×{n}×{k}{times}", T::TYPE),
            Some(2.0 * (batch * m * n) as f64 * k as f64),
        );
        Ok(Report { op: self.op, problem, solver, time, flops, comparison, ..Report::default() })
    }

    fn oriented<'a, T: Float>(&self, views: [View<'a, T, 3>; 2]) -> Result<[View<'a, T, 3>; 2]> {
        let [a, b] = [0, 1]
            .map(|i| views[i].permute(if self.transposed[i] { [0, 2, 1] } else { [0, 1, 2] }));
        Ok([a?, b?])
    }
}
