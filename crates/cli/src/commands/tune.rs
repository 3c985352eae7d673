use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::replay::Counts;
use crate::command_log::CommandLog;
use crate::run::Common;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Tune {
    /// A log, as `replay` takes it
    log: PathBuf,
    /// No problem is started after this long, and each gets an even share of what is left
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = parse_seconds)]
    budget: Duration,
    #[command(flatten)]
    common: Common,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Tune {
    pub fn run(self) -> Result<bool> {
        let (start, log) = (Instant::now(), CommandLog::open(&self.log)?);
        let mut run = self.common.without_inputs()?.open()?;
        run.files.add_input(&self.log);
        run.is_dry = true;
        let mut seen = HashSet::new();
        let problems = Vec::from_iter(log.lines.iter().filter(|line| seen.insert(&line.words)));

        let style = ProgressStyle::with_template("tuning {wide_bar} {pos}/{len}, {elapsed}")?;
        let progress = ProgressBar::new(problems.len() as u64).with_style(style);
        let mut counts = Counts::default();
        for (index, line) in problems.iter().enumerate() {
            let Some(left) = self.budget.checked_sub(start.elapsed()) else { break };
            run.tuning_budget = Some(left.div_f64((problems.len() - index) as f64));
            let outcome = line.select_on(&run);
            progress.suspend(|| counts.count(outcome.and_then(|report| run.publish(report))))?;
            progress.inc(1);
        }
        progress.finish_and_clear();
        let (done, count) = (counts.done, problems.len());
        run.say(format_args!(
            "tuned {done} of {count} problems in {:.1?}, {}",
            start.elapsed(),
            counts.remainder(&log)
        ))?;
        counts.passed()
    }
}
