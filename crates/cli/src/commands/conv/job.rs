//! Running, checking and timing the directions of one convolution.

use anyhow::Result;
use wavelane_dnn::reference::{self, Sums};
use wavelane_dnn::{
    Convolution, Direction, Dnn, Element, Epilogue, Float, Layout, Normalization, Operand, Problem,
    Slice, View, ViewMut,
};
use wavelane_kcache::median_time;
use wavelane_kcache::verify::{Expected, Specimen};

use super::flags::Fusion;
use super::op;
use crate::report::Report;
use crate::run::Run;

pub struct Job {
    pub convolution: Convolution,
    /// Those of x, w and y, with a depth of one unless there are three `spatial_axes`.
    pub layouts: [Layout<5>; 3],
    pub spatial_axes: usize,
    pub fusion: Fusion,
    pub solver: Option<String>,
    pub samples: usize,
}

/// A direction whose solver has been chosen.
struct Chosen {
    dnn: Dnn,
    report: Report,
    is_normwise: bool,
}

impl Job {
    pub fn problem<T: Operand>(&self, direction: Direction) -> Result<Problem> {
        let [x, w, y] = self.layouts;
        let is_fused = direction == Direction::Forward && self.fusion.is_more_than_blend();
        Ok(Problem::new::<T, 5>(direction, &self.convolution, x, w, y)?.fused(is_fused))
    }

    /// The shape that people and files see.
    fn logical<const N: usize>(&self, layout: Layout<N>) -> Vec<usize> {
        let is_kept = |&axis: &usize| axis != 2 || self.spatial_axes == 3;
        (0..N).filter(is_kept).map(|axis| layout.shape[axis]).collect()
    }

    fn choose<T: Operand>(&self, run: &Run, direction: Direction) -> Result<Chosen> {
        let (problem, mut dnn) =
            (self.problem::<T>(direction)?, Dnn::with_options(&run.stream, run.options())?);
        if let Some(solver) = &self.solver {
            dnn = dnn.with_policy(dnn.policy().only(solver));
        }
        if let Some(budget) = run.tuning_budget {
            dnn.tune(&problem, budget)?;
        }
        if let Some(listings) = &run.listings {
            let dnn = dnn.with_policy(dnn.policy());
            listings.borrow_mut().push(Box::new(move || Ok(dnn.solutions(&problem)?)));
        }
        let solver = run.explain(&dnn.explain(&problem))?;
        let solutions = dnn.solutions(&problem)?;
        let chosen = solutions.iter().find(|solution| solution.solver == solver);
        if let Some(best) = solutions.first().filter(|_| chosen.is_none()) {
            // No solver could be built, and this says why.
            dnn.compile(&problem, &best.solver)?;
        }
        let is_normwise = chosen.is_some_and(|solution| solution.error_bound.is_some());
        let [x, w, _] = self.layouts.map(|layout| {
            self.logical(layout).iter().map(usize::to_string).collect::<Vec<_>>().join("×")
        });
        let report = Report {
            op: op(direction).to_owned(),
            problem: format!("{} {x} with {w}", T::TYPE),
            solver,
            flops: Some(2.0 * problem.multiply_adds()),
            ..Report::default()
        };
        Ok(Chosen { dnn, report, is_normwise })
    }

    fn input<T: Element, const N: usize>(
        &self,
        run: &Run,
        name: &str,
        layout: Layout<N>,
    ) -> Result<Specimen<T, N>> {
        run.input(name, layout, &self.logical(layout))
    }

    fn sums<'a, T: Operand>(
        &self,
        chosen: &Chosen,
        direction: Direction,
        [a, b]: [&'a Specimen<T, 5>; 2],
    ) -> Result<Sums<'a, 5>> {
        let sums = Sums::new(direction, &self.convolution, a.initial()?, b.initial()?);
        Ok(if chosen.is_normwise { sums.normwise() } else { sums })
    }

    /// Applies a call once and checks it, and then times it. `expected` also gets the old value.
    fn measure<T: Element, const N: usize>(
        &self,
        run: &Run,
        report: Report,
        (name, layout): (&str, Layout<N>),
        apply: &dyn Fn(ViewMut<'_, T, N>) -> Result<()>,
        expected: &dyn Fn([usize; N], T) -> Expected,
    ) -> Result<Report> {
        let stored = self.logical(layout);
        let mut result = run.output::<T, N>(name, layout, &stored, self.fusion.reads_result())?;
        apply(result.view_mut()?)?;
        let old = result.initial()?;
        let expected = |index| expected(index, old.get(index).unwrap_or(T::from_f64(f64::NAN)));
        let comparison = run.collect(name, &result, &stored, expected)?;
        let time = median_time(&run.stream, self.samples, || apply(result.view_mut()?))?;
        Ok(Report { time, comparison, ..report })
    }

    pub fn forward<T: Operand>(&self, run: &Run) -> Result<Report> {
        let chosen = self.choose::<T>(run, Direction::Forward)?;
        if run.is_dry {
            return Ok(chosen.report);
        }
        let [x, w, y] = self.layouts;
        let (x, w) = (self.input::<T, 5>(run, "x", x)?, self.input(run, "w", w)?);
        let extras = Extras::<T::Output>::new(self, run)?;
        let on_device = extras.epilogue(&self.fusion, false)?;
        let on_host = extras.epilogue(&self.fusion, true)?;
        let sums = self.sums(&chosen, Direction::Forward, [&x, &w])?;
        self.measure(
            run,
            chosen.report,
            ("y", y),
            &|y| {
                Ok(chosen.dnn.forward_ex(&self.convolution, x.view()?, w.view()?, y, on_device)?)
            },
            &|index, old| reference::finished(&on_host, sums.output(index), index, old),
        )
    }

    /// The report of a direction. The weights' is followed by that of any bias.
    pub fn any<T: Float + Operand>(&self, run: &Run, direction: Direction) -> Result<Vec<Report>> {
        if direction == Direction::Forward {
            return Ok(vec![self.forward::<T>(run)?]);
        }
        let chosen = self.choose::<T>(run, direction)?;
        if run.is_dry {
            return Ok(vec![chosen.report]);
        }
        let ([x, w, y], blend) = (self.layouts, self.fusion.blend());
        let ([a, b], (_, layout)) = direction.arrange([("x", x), ("w", w), ("dy", y)]);
        let (a, b) = (self.input::<T, 5>(run, a.0, a.1)?, self.input(run, b.0, b.1)?);
        let sums = self.sums(&chosen, direction, [&a, &b])?;
        let (name, call) = match direction {
            Direction::BackwardData => ("dx", Dnn::backward_data_ex::<T, 5> as Backward<T>),
            _ => ("dw", Dnn::backward_weights_ex::<T, 5> as Backward<T>),
        };
        let mut reports = vec![self.measure(
            run,
            chosen.report,
            (name, layout),
            &|result| {
                Ok(call(&chosen.dnn, &self.convolution, a.view()?, b.view()?, result, blend)?)
            },
            &|index, old| reference::blended(blend, sums.output(index), old),
        )?];
        if direction == Direction::BackwardWeights && self.fusion.has_bias() {
            reports.push(self.bias_gradient(run, &b)?);
        }
        Ok(reports)
    }

    fn bias_gradient<T: Float>(&self, run: &Run, dy: &Specimen<T, 5>) -> Result<Report> {
        let (dnn, blend, on_host) =
            (Dnn::with_options(&run.stream, run.options())?, self.fusion.blend(), dy.initial()?);
        let channels = on_host.shape()[1];
        let (problem, solver) =
            (format!("{} of {channels} channels", T::TYPE), "direct".to_owned());
        self.measure(
            run,
            Report { op: "conv-backward-bias".to_owned(), problem, solver, ..Report::default() },
            ("db", Layout::row_major([channels])),
            &|db| Ok(dnn.backward_bias_ex(dy.view()?, db, blend)?),
            &|[channel], old| {
                reference::blended(blend, reference::bias_gradient(on_host, channel), old)
            },
        )
    }
}

type Backward<T> = fn(
    &Dnn,
    &Convolution,
    View<'_, T, 5>,
    View<'_, T, 5>,
    ViewMut<'_, T, 5>,
    wavelane_dnn::Blend,
) -> wavelane_dnn::Result<()>;

/// What the epilogue of a forward call reads.
struct Extras<T: Element> {
    bias: Option<Specimen<T, 1>>,
    /// Scale, shift, mean and variance.
    statistics: Vec<Specimen<T::Compute, 1>>,
    residual: Option<Specimen<T, 5>>,
}

impl<T: Element> Extras<T> {
    fn new(job: &Job, run: &Run) -> Result<Self> {
        let (fusion, y) = (&job.fusion, job.layouts[2]);
        let channels = Layout::row_major([y.shape[1]]);
        let mut statistics = Vec::new();
        if fusion.batch_norm.is_some() {
            for name in ["scale", "shift", "mean"] {
                statistics.push(job.input(run, name, channels)?);
            }
            let signed = job.input::<T::Compute, 1>(run, "variance", channels)?.values()?;
            anyhow::ensure!(
                !run.loads_inputs() || !signed.iter().any(|value| value.to_c64().re < 0.0),
                "variance.npy holds a negative number"
            );
            let sizes = signed.into_iter().map(|value| Element::from_f64(value.to_c64().norm()));
            statistics.push(Specimen::from_values(&run.stream, channels, sizes)?);
        }
        Ok(Self {
            bias: fusion.has_bias().then(|| job.input(run, "b", channels)).transpose()?,
            statistics,
            residual: fusion.residual.then(|| job.input(run, "residual", y)).transpose()?,
        })
    }

    fn epilogue(&self, fusion: &Fusion, on_host: bool) -> Result<Epilogue<'_, T, 5>> {
        fn slice<U: Element>(vector: &Specimen<U, 1>, on_host: bool) -> Result<Slice<'_, U>> {
            let host = vector.initial()?.into_slice().filter(|_| on_host);
            Ok(host.unwrap_or(vector.memory()))
        }

        let mut epilogue = Epilogue::new().blend(fusion.blend()).activation(fusion.activation);
        if let Some(bias) = &self.bias {
            epilogue = epilogue.bias(slice(bias, on_host)?);
        }
        if let Some(epsilon) = fusion.batch_norm {
            let [scale, shift, mean, variance] =
                [0, 1, 2, 3].map(|which| slice(&self.statistics[which], on_host));
            let (scale, shift, mean, variance) = (scale?, shift?, mean?, variance?);
            epilogue =
                epilogue.normalization(Normalization { scale, shift, mean, variance, epsilon });
        }
        if let Some(residual) = &self.residual {
            let view = if on_host { residual.initial() } else { residual.view() };
            epilogue = epilogue.residual(view?);
        }
        Ok(epilogue)
    }
}
