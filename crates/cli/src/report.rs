//! One result, as a line of text or of JSON.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use wavelane_hal::DeviceId;
use wavelane_kcache::verify::Comparison;

#[derive(Default)]
pub struct Report {
    pub op: String,
    /// The types and sizes, for people.
    pub problem: String,
    pub solver: String,
    pub time: Duration,
    pub flops: Option<f64>,
    pub comparison: Option<Comparison>,
    pub matrix: Option<MatrixFacts>,
    pub solve: Option<SolveFacts>,
}

#[derive(Serialize)]
pub struct MatrixFacts {
    pub rows: usize,
    pub cols: usize,
    pub nnz: usize,
    pub format: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<usize>,
}

#[derive(Serialize)]
pub struct SolveFacts {
    pub status: String,
    pub iterations: usize,
    pub residual: f64,
    pub precond: &'static str,
    pub setup_us: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub levels: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub complexity: Option<f64>,
    /// What an automatic solve chose, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<String>,
    /// The residual that the reference computes on the host.
    #[serde(skip)]
    pub verified_residual: Option<f64>,
    #[serde(skip)]
    pub failure: Option<String>,
}

impl Report {
    /// What a dry run chose for the directions of one command line, as one result.
    pub fn merged(reports: Vec<Self>) -> Option<Self> {
        reports.into_iter().reduce(|first, next| Self {
            op: first.op.split('-').next().unwrap_or_default().to_owned(),
            solver: format!("{}, {}", first.solver, next.solver),
            ..first
        })
    }

    pub fn failure(&self) -> Option<String> {
        let wrong = self.comparison.as_ref().filter(|comparison| !comparison.passed());
        wrong.map(ToString::to_string).or_else(|| self.solve.as_ref()?.failure.clone())
    }

    fn error(&self) -> Option<f64> {
        let of_outputs = self.comparison.as_ref().map(Comparison::relative_error);
        of_outputs.or_else(|| self.solve.as_ref()?.verified_residual)
    }

    pub fn json(&self, device: DeviceId, compiled: usize, is_dry: bool) -> Result<String> {
        #[derive(Serialize)]
        struct Line<'a> {
            op: &'a str,
            device: String,
            solver: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            us: Option<f64>,
            #[serde(skip_serializing_if = "Option::is_none")]
            error: Option<f64>,
            compiled: usize,
            #[serde(flatten)]
            matrix: &'a Option<MatrixFacts>,
            #[serde(flatten)]
            solve: &'a Option<SolveFacts>,
        }

        let Self { op, solver, matrix, solve, .. } = self;
        let (device, us, error) = (
            device.to_string(),
            (!is_dry).then_some(self.time.as_nanos() as f64 / 1e3),
            self.error(),
        );
        Ok(serde_json::to_string(&Line { op, device, solver, us, error, compiled, matrix, solve })?)
    }

    pub fn text(&self, device: DeviceId, is_dry: bool) -> String {
        let choice = format!("{} {} on {device}, by {}", self.op, self.problem, self.solver);
        if is_dry {
            return choice;
        }
        let mut facts = vec![format!("{:.1?}", self.time)];
        if let Some(rate) =
            self.flops.map(|flops| flops / self.time.as_secs_f64()).filter(|rate| rate.is_finite())
        {
            facts.push(if rate < 1e12 {
                format!("{:.1} GFLOP/s", rate / 1e9)
            } else {
                format!("{:.1} TFLOP/s", rate / 1e12)
            });
        }
        if let Some(SolveFacts { status, iterations, residual, setup_us, .. }) = &self.solve {
            facts.push(format!("set-up {:.1?}", Duration::from_secs_f64(setup_us / 1e6)));
            facts.push(format!("{status} after {iterations} iterations, residual {residual:.1e}"));
        }
        facts.push(match (self.error(), self.failure()) {
            (_, Some(_)) => "FAILED".to_owned(),
            (Some(_), None) if self.solve.is_some() => "verified".to_owned(),
            (Some(error), None) => format!("verified, error {error:.1e}"),
            (None, None) => "not verified".to_owned(),
        });
        let attempts = self.solve.iter().flat_map(|solve| &solve.attempts).cloned();
        [choice]
            .into_iter()
            .chain(attempts)
            .chain([facts.join(", ")])
            .collect::<Vec<_>>()
            .join("\n    ")
    }
}
