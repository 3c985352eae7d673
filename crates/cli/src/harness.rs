//! Commands for tests and fuzzers to run in their own process. They print nothing.

use anyhow::Result;
use wavelane_hal::Stream;
use wavelane_kcache::Cache;

use crate::command_log::CommandLog;
use crate::commands::demo;
use crate::run::{Common, Run};

/// The jobs of `wavelane demo`. Each says whether its result passed.
pub fn demo_jobs() -> [impl Fn(&Stream, &Cache) -> Result<bool>; 3] {
    demo::JOBS.map(|job| {
        move |stream: &Stream, cache: &Cache| {
            let run = Run::new(stream.clone(), cache.clone(), Common::default());
            Ok(job(&run, demo::Scale::of(stream.device()))?.failure().is_none())
        }
    })
}

/// `wavelane replay --dry-run`, with each line's solver or error.
pub fn select_for_log(stream: &Stream, cache: &Cache, log: &[u8]) -> Result<Vec<Result<String>>> {
    let mut run = Run::new(stream.clone(), cache.clone(), Common::default());
    run.is_dry = true;
    Ok(CommandLog::read(log)?.lines.iter().map(|line| Ok(line.select_on(&run)?.solver)).collect())
}
