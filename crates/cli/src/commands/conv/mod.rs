//! The `conv` commands.

mod flags;
mod job;

use anyhow::Result;
use wavelane_dnn::{Convolution, Direction, Layout, bf16, f16};

use super::SAMPLES;
use super::demo::Scale;
use crate::report::Report;
use crate::run::Run;
use flags::Call;
use job::Job;

#[derive(clap::Subcommand)]
pub enum Command {
    /// One convolution in f32, with MIOpenDriver's flags
    Conv(Call),
    /// One convolution in f16
    Convfp16(Call),
    /// One convolution in bf16
    Convbfp16(Call),
    /// One convolution in f64
    Convfp64(Call),
    /// One forward convolution of i8 into i32
    Convint8(Call),
}

impl Command {
    fn call(&self) -> &Call {
        let (Self::Conv(call)
        | Self::Convfp16(call)
        | Self::Convbfp16(call)
        | Self::Convfp64(call)
        | Self::Convint8(call)) = self;
        call
    }

    pub fn run(&self) -> Result<bool> {
        self.run_on(&self.call().common().open()?)
    }

    /// Follows the options of `run` instead of the call's own.
    pub fn run_on(&self, run: &Run) -> Result<bool> {
        let (job, mut passed) = (self.call().job()?, true);
        for direction in self.call().directions(!matches!(self, Self::Convint8(_))) {
            let reports = match self {
                Self::Conv(_) => job.any::<f32>(run, direction),
                Self::Convfp16(_) => job.any::<f16>(run, direction),
                Self::Convbfp16(_) => job.any::<bf16>(run, direction),
                Self::Convfp64(_) => job.any::<f64>(run, direction),
                Self::Convint8(_) => {
                    job.problem::<i8>(direction)?;
                    job.fusion.expect_integers()?;
                    job.forward::<i8>(run).map(|report| vec![report])
                }
            };
            for report in reports? {
                passed &= run.publish(report)?;
            }
        }
        Ok(passed)
    }
}

pub fn demo(run: &Run, scale: Scale) -> Result<Report> {
    let images = match scale {
        Scale::Cpu => [4, 128, 1, 28, 28],
        Scale::SmallGpu => [1, 64, 1, 12, 12],
        Scale::LargeGpu => [64, 128, 1, 28, 28],
    };
    let job = Job {
        convolution: Convolution::new().padding([0, 1, 1]),
        layouts: [images, [images[1], images[1], 1, 3, 3], images].map(Layout::channels_last),
        spatial_axes: 2,
        fusion: Default::default(),
        solver: None,
        samples: SAMPLES,
    };
    if scale == Scale::Cpu { job.forward::<f32>(run) } else { job.forward::<f16>(run) }
}

fn op(direction: Direction) -> &'static str {
    match direction {
        Direction::Forward => "conv-forward",
        Direction::BackwardData => "conv-backward-data",
        Direction::BackwardWeights => "conv-backward-weights",
    }
}
