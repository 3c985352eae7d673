use anyhow::Result;
use wavelane_hal::Device;

use super::{blas, conv, solve};
use crate::report::Report;
use crate::run::{Common, Run};

/// A GPU with fewer compute units gets the small problems, which even a simulated one can run.
const LARGE_GPU: u32 = 8;

type Job = fn(&Run, Scale) -> Result<Report>;

pub const JOBS: [Job; 3] = [blas::demo, conv::demo, solve::demo];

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

impl Scale {
    pub fn of(device: &Device) -> Self {
        match device.properties().compute_units {
            _ if device.is_cpu() => Self::Cpu,
            ..LARGE_GPU => Self::SmallGpu,
            _ => Self::LargeGpu,
        }
    }
}

impl Demo {
    pub fn run(self) -> Result<bool> {
        let run = self.common.open()?;
        let device = run.stream.device();
        run.say(format_args!("Wavelane {} on {device}", env!("CARGO_PKG_VERSION")))?;
        run.fallback.iter().try_for_each(|reason| run.say(format_args!("    {reason}")))?;
        let mut passed = true;
        for job in JOBS {
            passed &= run.publish(job(&run, Scale::of(device))?)?;
        }
        Ok(passed)
    }
}
