use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::command_log::CommandLog;
use crate::run::Common;

#[derive(clap::Args)]
pub struct Replay {
    /// Any text that holds command lines, such as a script or a program's standard error
    log: PathBuf,
    /// Only parses each line and selects its solvers
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    common: Common,
}

/// What became of a log's lines. One that cannot run does not stop the rest.
#[derive(Default)]
pub struct Counts {
    pub done: usize,
    pub failed: usize,
    pub refused: usize,
}

impl Counts {
    pub fn count(&mut self, outcome: Result<bool>) -> Result<()> {
        match outcome {
            Ok(passed) => {
                self.done += 1;
                self.failed += usize::from(!passed);
            }
            Err(error) if crate::is_broken_pipe(&error) => return Err(error),
            Err(error) => {
                crate::print_error(&error);
                self.refused += 1;
            }
        }
        Ok(())
    }

    /// What did not run, to end a summary with.
    pub fn remainder(&self, log: &CommandLog) -> String {
        match self.refused {
            0 => log.skipped_summary(),
            refused => format!("refused {refused}, {}", log.skipped_summary()),
        }
    }

    pub fn passed(&self) -> Result<bool> {
        ensure!(
            self.refused == 0,
            "{} of {} lines could not run",
            self.refused,
            self.refused + self.done
        );
        Ok(self.failed == 0)
    }
}

impl Replay {
    pub fn run(self) -> Result<bool> {
        let (log, mut run) = (CommandLog::open(&self.log)?, self.common.open()?);
        run.files.add_input(&self.log);
        run.is_dry = self.dry_run;
        let mut counts = Counts::default();
        for line in &log.lines {
            counts.count(if self.dry_run {
                line.select_on(&run).and_then(|report| run.publish(report))
            } else {
                line.run_on(&run)
            })?;
        }
        let Counts { done, failed, .. } = counts;
        let outcome = if self.dry_run {
            format!("selected for {done}")
        } else {
            format!("ran {done}, failed {failed}")
        };
        run.say(format_args!("{outcome}, {}", counts.remainder(&log)))?;
        counts.passed()
    }
}
