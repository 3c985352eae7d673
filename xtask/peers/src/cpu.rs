use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use wavelane_blas::{Blas, Device, Layout, Real, reference};
use wavelane_kcache::verify::{Coverage, Specimen};

use crate::race::median;
use crate::vendor::OpenBlas;

const ROUNDS: usize = 9;
const CALLS_IN_A_TURN: usize = 6;
/// Long enough for the other side's threads to stop spinning, and for this side's to spread out.
const WARM_UP: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
pub struct Benchmark {
    /// The side of the square, column-major matrices
    #[arg(long, default_value_t = 1024)]
    size: usize,
}

impl Benchmark {
    pub fn run(&self) -> Result<()> {
        let openblas = OpenBlas::load()?;
        println!(
            "{} with {} threads; {}",
            Device::cpu(),
            rayon::current_num_threads(),
            openblas.configuration()
        );
        self.run_as::<f32>(&openblas)?;
        self.run_as::<f64>(&openblas)
    }

    fn run_as<T: Real>(&self, openblas: &OpenBlas) -> Result<()> {
        let (stream, size) = (Device::cpu().stream()?, self.size);
        let (blas, layout) =
            (Blas::new(&stream)?, Layout::strided([1, size, size], [0, 1, size as isize]));
        let [a, b, c] = [0, 1, 2].map(|seed| Specimen::<T, 3>::random(&stream, layout, seed));
        let (a, b, mut c) = (a?, b?, c?);
        let (host_a, host_b) = (a.initial()?, b.initial()?);
        let peer = |c: &mut Specimen<T, 3>| {
            openblas.gemm(
                size,
                a.memory().into_host()?,
                b.memory().into_host()?,
                c.memory_mut().into_host()?,
            )
        };
        let ours = |c: &mut Specimen<T, 3>| {
            Ok(blas.gemm_batched(T::ONE, a.view()?, b.view()?, T::ZERO, c.view_mut()?)?)
        };
        let sides: [&dyn Fn(&mut _) -> Result<()>; 2] = [&peer, &ours];

        for side in sides {
            c.restore()?;
            side(&mut c)?;
            let comparison =
                c.compare(Coverage::Sample, |index| reference::gemm(host_a, host_b, index))?;
            ensure!(comparison.passed(), "{comparison}");
        }
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (side, samples) in sides.iter().zip(&mut samples) {
                let start = Instant::now();
                while start.elapsed() < WARM_UP {
                    side(&mut c)?;
                }
                for _ in 0..CALLS_IN_A_TURN {
                    let start = Instant::now();
                    side(&mut c)?;
                    samples.push(start.elapsed().as_secs_f64() * 1e3);
                }
            }
        }
        let [peer, ours] = samples.map(median);
        println!(
            "{} {size}³: OpenBLAS {peer:.2} ms, ours {ours:.2} ms, ratio {:.2}",
            T::TYPE,
            peer / ours
        );
        Ok(())
    }
}
