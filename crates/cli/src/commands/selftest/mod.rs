//! Every operation and solver against its reference, as a report for a bug.

mod layers;
mod lines;
mod speed;
mod subnormal;
mod transformer;

use std::collections::HashSet;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use wavelane_kcache::Compiler;

use super::demo::Scale;
use super::{attention, blas, conv, solve, spmv};
use crate::report::Report;
use crate::run::{Common, Run};

#[derive(clap::Args)]
pub struct Selftest {
    /// Runs each operation in one element type only, which compiles far fewer kernels
    #[arg(long)]
    quick: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true)]
enum Case {
    Blas(Box<blas::Flags>),
    #[command(flatten)]
    Conv(Box<conv::Command>),
    Attention(attention::Call),
    Spmv(spmv::Spmv),
    Solve(Box<solve::Solve>),
}

impl Case {
    fn run(run: &Run, line: &str) -> Result<Vec<Report>> {
        run.gather(|| match Self::try_parse_from(line.split(' '))? {
            Self::Blas(flags) => flags.run_on(run),
            Self::Conv(command) => command.run_on(run),
            Self::Attention(call) => call.run_on(run),
            Self::Spmv(product) => product.run_on(run),
            Self::Solve(solve) => solve.run_on(run),
        })
    }
}

#[derive(Default)]
struct Score {
    checks: usize,
    failures: Vec<String>,
}

impl Score {
    fn add(&mut self, run: &Run, what: &str, outcome: Result<Vec<Report>>) -> Result<()> {
        let reports = outcome.unwrap_or_else(|error| {
            self.checks += 1;
            self.failures.push(format!("{what}: {error:#}"));
            Vec::new()
        });
        for report in reports {
            self.checks += 1;
            self.failures.extend(
                report.failure().map(|failure| format!("{what}, by {}: {failure}", report.solver)),
            );
            run.record(&report)?;
        }
        Ok(())
    }

    /// Returns the number of failures.
    fn report(&self, run: &Run, group: &str, start: Instant) -> Result<usize> {
        let (checks, failed) = (self.checks, self.failures.len());
        run.say(format_args!(
            "{group:14}{:4} of {checks:4} passed, in {:.1?}",
            checks - failed,
            start.elapsed()
        ))?;
        self.failures
            .iter()
            .try_for_each(|failure| run.say(format_args!("    FAILED {failure}")))?;
        Ok(failed)
    }

    /// Runs each line as it is, and again for each solver that no line of its type has had.
    fn of_lines(run: &mut Run, lines: &[String]) -> Result<Self> {
        let (mut score, mut tried) = (Self::default(), HashSet::new());
        for line in lines {
            let attempt = |run: &Run| Case::run(run, line);
            let (outcome, mut solvers) = (attempt(run), run.take_runners_up());
            let first = outcome.as_ref().ok().and_then(|reports| reports.first());
            let kind = first.map(|report| {
                (report.op.clone(), report.problem.split(' ').next().map(str::to_owned))
            });
            solvers.retain(|solver| {
                !line.starts_with("solve") && tried.insert((kind.clone(), solver.clone()))
            });
            score.add(run, line, outcome)?;
            let usual = run.policy.clone();
            for solver in solvers {
                run.policy = Some(usual.clone().unwrap_or_default().only(&solver));
                score.add(run, line, attempt(run))?;
            }
            run.policy = usual;
        }
        Ok(score)
    }
}

impl Selftest {
    pub fn run(self) -> Result<bool> {
        let mut run = self.common.without_inputs()?.with_switch(Some(1)).open()?;
        describe(&run)?;
        let mut failures = 0;
        for (group, lines) in lines::by_group(self.quick) {
            let start = Instant::now();
            failures += Score::of_lines(&mut run, &lines)?.report(&run, group, start)?;
        }
        let mut score_of = |group, reports: &dyn Fn() -> Result<Vec<Report>>| {
            let (start, mut score) = (Instant::now(), Score::default());
            score.add(&run, group, reports())?;
            score.report(&run, group, start).map(|failed| failures += failed)
        };
        score_of("layers", &|| layers::reports(&run))?;
        score_of("transformer", &|| transformer::reports(&run, self.quick))?;
        score_of("subnormals", &|| subnormal::reports(&run, self.quick))?;

        run.say("")?;
        for job in [blas::demo, conv::demo, solve::demo] {
            match job(&run, Scale::of(run.stream.device())) {
                Ok(report) => failures += usize::from(!run.publish(report)?),
                Err(error) => {
                    failures += 1;
                    run.say(format_args!("FAILED a timed job: {error:#}"))?;
                }
            }
        }
        if !run.stream.device().is_cpu() {
            failures += speed::report(&run)?;
        }
        run.say(if failures == 0 {
            "\nAll passed.".to_owned()
        } else {
            format!("\n{failures} FAILED.")
        })?;
        Ok(failures == 0)
    }
}

fn describe(run: &Run) -> Result<()> {
    let (device, system) =
        (run.stream.device(), [std::env::consts::OS, std::env::consts::ARCH].join(" "));
    let properties = device.properties();
    run.say(format_args!(
        "Wavelane {} on {system}\n{device}: {} compute units",
        env!("CARGO_PKG_VERSION"),
        properties.compute_units
    ))?;
    if let Some(runtime) = properties.runtime_version {
        let compiler = Compiler::for_device(device)
            .map_or_else(|error| error.to_string(), |found| found.identity().to_owned());
        run.say(format_args!(
            "wave size {}, runtime {runtime}, compiler: {compiler}",
            properties.wave_size
        ))?;
    }
    run.fallback.iter().try_for_each(|reason| run.say(format_args!("    {reason}")))?;
    run.say("")
}
