//! GEMM in f32 on the CPU, beside OpenBLAS.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use wavelane_blas::{Blas, Device};

use super::Workload;
use super::pool::{Operands, Places, Pool};
use crate::race::{CPU_WARM_UP, Side, median};
use crate::table::Table;
use crate::vendor::OpenBlas;

const TIMED: Duration = Duration::from_millis(10);
/// Each side goes first in one of its turns.
const TURNS: [Side; 4] = [Side::Peer, Side::Installed, Side::Installed, Side::Peer];

pub fn run(workloads: &[Workload]) -> Result<()> {
    let (stream, openblas) = (Device::cpu().stream()?, OpenBlas::load()?);
    println!("{}", openblas.beside_ours());
    let (blas, mut pool) = (Blas::new(&stream)?, Pool::<f32>::new(&stream, workloads)?);
    let mut table = Table::new(&format!("CPU GEMM f32 {}", crate::rig::widest_simd()));
    for workload in workloads {
        let places = Places::of::<f32>(&stream, workload);
        let expected = pool.expected(&places)?;
        let call = |side: &Side, (a, b, c): Operands<'_, f32>| match side {
            Side::Peer => openblas.gemm(workload, a, b, c),
            _ => Ok(blas.gemm(1.0, a, b, 0.0, c)?),
        };
        let (mut times, mut turns) = (Vec::new(), (0..places.rotations).cycle());
        for side in TURNS {
            let start = Instant::now();
            if times.len() < 2 {
                let comparison = pool.check(&places, &expected, |it| call(&side, it))?;
                ensure!(comparison.passed(), "{comparison}");
            }
            let mut samples = Vec::new();
            while samples.is_empty() || start.elapsed() < CPU_WARM_UP + TIMED {
                let operands = pool.operands(&places, turns.next().unwrap_or(0))?;
                let call_start = Instant::now();
                call(&side, operands)?;
                let time = call_start.elapsed().as_secs_f64() * 1e6;
                samples.extend((start.elapsed() > CPU_WARM_UP).then_some(time));
            }
            times.push((side, median(samples)));
        }
        // The CPU has one solver, so there is nothing to tune.
        times.extend([1, 2].map(|turn| (Side::Tuned, times[turn].1)));
        table.add(&workload.set, &workload.to_string(), 1, None, &times)?;
    }
    table.summarise();
    Ok(())
}
