//! Commands for tests, fuzzers and `cargo xtask` to run in their own process. They print nothing.

use std::cell::RefCell;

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

/// The GEMMs and convolutions of a log under a policy, with the numbers of their lines.
pub fn problems_in_log(
    stream: &Stream,
    cache: &Cache,
    policy: Policy,
    log: &[u8],
) -> Result<Vec<(usize, Listing)>> {
    let mut run = Run::new(stream.clone(), cache.clone(), Common::default());
    (run.is_dry, run.policy, run.listings) = (true, Some(policy), Some(Default::default()));
    let mut problems = Vec::new();
    for line in CommandLog::read(log)?.lines {
        line.select_on(&run)?;
        let own = run.listings.iter().flat_map(RefCell::take);
        problems.extend(own.map(|listing| (line.number, listing)));
    }
    Ok(problems)
}
