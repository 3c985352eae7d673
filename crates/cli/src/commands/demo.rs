use anyhow::Result;
use wavelane_blas::SummedInto;
use wavelane_dnn::Convolution;
use wavelane_hal::{Float, Layout, bf16, f16};
use wavelane_kcache::select::Policy;
use wavelane_sparse::{Generator, Stopping};

use super::SAMPLES;
use super::conv::Forward;
use super::gemm::Gemm;
use super::matrix::Matrix;
use super::solve::{Preconditioner, System};
use crate::run::{Common, Run};

/// A GPU with fewer compute units gets the small problems, which even a simulated one can run.
const LARGE_GPU: u32 = 8;

#[derive(clap::Args)]
pub struct Demo {
    #[command(flatten)]
    common: Common,
}

struct Sizes {
    gemm: usize,
    images: [usize; 4],
    grid: u32,
}

impl Demo {
    pub fn run(self) -> Result<bool> {
        let run = self.common.open()?;
        let device = run.stream.device();
        run.say(format_args!("Wavelane {} on {device}", env!("CARGO_PKG_VERSION")))?;
        run.fallback.iter().try_for_each(|reason| run.say(format_args!("    {reason}")))?;
        if device.is_cpu() {
            jobs::<f32, f32>(&run, Sizes { gemm: 1024, images: [4, 128, 28, 28], grid: 48 })
        } else if device.properties().compute_units < LARGE_GPU {
            jobs::<bf16, f16>(&run, Sizes { gemm: 192, images: [1, 64, 12, 12], grid: 12 })
        } else {
            jobs::<bf16, f16>(&run, Sizes { gemm: 4096, images: [64, 128, 28, 28], grid: 128 })
        }
    }
}

fn jobs<G: Float + SummedInto<G>, C: Float>(
    run: &Run,
    Sizes { gemm: side, images, grid }: Sizes,
) -> Result<bool> {
    let square = Layout::row_major([1, side, side]);
    let gemm = Gemm {
        op: "gemm",
        layouts: [square; 3],
        transposed: [false; 2],
        is_batched: false,
        alpha: 1.0,
        beta: 0.0,
        samples: SAMPLES,
    };
    let gemm_passed = run.publish(gemm.run::<G>(run)?)?;

    let (convolution, filters) = (Convolution::new().padding([1, 1]), [images[1], images[1], 3, 3]);
    let layouts = [images, filters, images].map(Layout::channels_last);
    let forward = Forward { convolution, layouts, policy: Policy::new(), samples: SAMPLES };
    let conv_passed = run.publish(forward.run::<C>(run)?)?;

    let matrix =
        Matrix { name: format!("poisson3d:{grid}"), host: Generator::Poisson3d(grid).generate()? };
    let system = System {
        matrix,
        rhs: None,
        preconditioner: Preconditioner::Jacobi,
        stopping: Stopping::new(),
    };
    Ok(run.publish(system.run(run)?.0)? && gemm_passed && conv_passed)
}
