use anyhow::Result;

use super::{blas, conv, solve};
use crate::run::Common;

/// A GPU with fewer compute units gets the small problems, which even a simulated one can run.
const LARGE_GPU: u32 = 8;

#[derive(clap::Args)]
pub struct Demo {
    #[command(flatten)]
    common: Common,
}

/// How large the problems are.
#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    Cpu,
    SmallGpu,
    LargeGpu,
}

impl Demo {
    pub fn run(self) -> Result<bool> {
        let run = self.common.open()?;
        let device = run.stream.device();
        run.say(format_args!("Wavelane {} on {device}", env!("CARGO_PKG_VERSION")))?;
        run.fallback.iter().try_for_each(|reason| run.say(format_args!("    {reason}")))?;
        let scale = match device.properties().compute_units {
            _ if device.is_cpu() => Scale::Cpu,
            ..LARGE_GPU => Scale::SmallGpu,
            _ => Scale::LargeGpu,
        };
        let mut passed = true;
        for job in [blas::demo, conv::demo, solve::demo] {
            passed &= run.publish(job(&run, scale)?)?;
        }
        Ok(passed)
    }
}
