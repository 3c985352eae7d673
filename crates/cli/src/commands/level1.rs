use std::time::{Duration, Instant};

use anyhow::Result;
use wavelane_blas::{Blas, Element, Float, Layout, Vector, reference};
use wavelane_kcache::median_time;
use wavelane_kcache::verify::{Comparison, Expected};

use crate::report::Report;
use crate::run::Run;

#[derive(Clone, Copy)]
pub enum Routine {
    Axpy,
    Dot,
    Nrm2,
}

pub struct Vectors {
    pub routine: Routine,
    pub length: usize,
    /// The increments of x and y.
    pub steps: [isize; 2],
    pub alpha: f64,
    pub samples: usize,
}

type Outcome = (Option<Comparison>, Duration);

impl Vectors {
    pub fn run<T: Float>(&self, run: &Run) -> Result<Report> {
        let (blas, shape) = (Blas::new(&run.stream)?, [self.length]);
        let [x_layout, y_layout] = self.steps.map(|step| Layout::strided(shape, [step]));
        let x = run.input::<T, 1>("x", x_layout, &shape)?;
        let (on_device, on_host) = (x.view()?, x.initial()?);
        let (op, (comparison, time)) = match self.routine {
            Routine::Axpy => {
                let (mut y, alpha) =
                    (run.output("y", y_layout, &shape, true)?, T::Compute::from_f64(self.alpha));
                blas.axpy(alpha, on_device, y.view_mut()?)?;
                let old = y.initial()?;
                let comparison = run.collect("result", &y, &shape, |[i]| {
                    reference::axpy(alpha.to_f64(), on_host, old, i)
                })?;
                (
                    "axpy",
                    (
                        comparison,
                        median_time(&run.stream, self.samples, || {
                            blas.axpy(alpha, on_device, y.view_mut()?)
                        })?,
                    ),
                )
            }
            Routine::Dot => {
                let y = run.input("y", y_layout, &shape)?;
                let (y_view, host_y) = (y.view()?, y.initial()?);
                (
                    "dot",
                    self.reduce(
                        run,
                        || blas.dot(on_device, y_view),
                        || reference::dot(on_host, host_y),
                    )?,
                )
            }
            Routine::Nrm2 => {
                ("nrm2", self.reduce(run, || blas.nrm2(on_device), || reference::nrm2(on_host))?)
            }
        };
        let problem = format!("{} {}", T::TYPE, self.length);
        let solver = if run.stream.device().is_cpu() { "cpu" } else { "vector" }.to_owned();
        Ok(Report {
            op,
            problem,
            solver,
            time,
            comparison,
            flops: Some(2.0 * self.length as f64),
            ..Report::default()
        })
    }

    /// A reduction waits for its result, so the host's clock times it.
    fn reduce<R: Float>(
        &self,
        run: &Run,
        call: impl Fn() -> wavelane_blas::Result<R>,
        expected: impl Fn() -> Expected,
    ) -> Result<Outcome> {
        let result = [call()?];
        run.save("result", &[], || Ok(result.into()))?;
        let comparison = run
            .coverage()
            .map(|coverage| Comparison::of(Vector::from(&result[..]), coverage, |_| expected()));
        let sample = |_| {
            let start = Instant::now();
            call().map(|_| start.elapsed())
        };
        let mut times = (0..self.samples.max(1)).map(sample).collect::<Result<Vec<_>, _>>()?;
        times.sort_unstable();
        Ok((comparison, times[times.len() / 2]))
    }
}
