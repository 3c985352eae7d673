//! Commands for tests, fuzzers and `cargo xtask` to run in their own process. They print nothing.

use anyhow::Result;
use wavelane_hal::Stream;
use wavelane_kcache::Cache;
use wavelane_kcache::select::Policy;

use crate::command_log::CommandLog;
use crate::commands::demo;
pub use crate::run::Listing;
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

/// The GEMMs and convolutions of a log, under a policy.
pub fn problems_in_log(
    stream: &Stream,
    cache: &Cache,
    policy: Policy,
    log: &[u8],
) -> Result<Vec<Listing>> {
    let mut run = Run::new(stream.clone(), cache.clone(), Common::default());
    (run.is_dry, run.policy, run.listings) = (true, Some(policy), Some(Default::default()));
    CommandLog::read(log)?.lines.iter().try_for_each(|line| line.select_on(&run).map(drop))?;
    Ok(run.listings.unwrap_or_default().into_inner())
}
