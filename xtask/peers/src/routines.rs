//! One routine of each kind, beside cuBLAS on the GPU or OpenBLAS on the CPU.

use std::time::Instant;

use anyhow::{Result, ensure};
use wavelane_blas::{
    Blas, Buffer, Device, Diagonal, Layout, Real, Side, Stream, SummedInto, Triangle,
};
use wavelane_kcache::median_time;

use crate::race::{CPU_WARM_UP, median};
use crate::rig;
use crate::vendor::{Cublas, OpenBlas};

const CPU_ROUNDS: usize = 5;
/// A GPU's clock falls over the first few, to the cost of the side that goes second.
const GPU_ROUNDS: usize = 15;
const SAMPLES: usize = 5;

/// Matrices are square and column-major, and a triangle is the lower one, on the left.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, clap::ValueEnum)]
pub enum Routine {
    Axpy,
    Dot,
    Nrm2,
    Gemv,
    GemvTransposed,
    Gemm,
    Syrk,
    Symm,
    Trmm,
    Trsm,
}

#[derive(clap::Args)]
pub struct Benchmark {
    /// Runs on the CPU: 100 MB for levels 1 and 2, and side 1024 for level 3, instead of 1 GB and 4096
    #[arg(long)]
    cpu: bool,
    /// Runs only these routines
    #[arg(long, value_delimiter = ',')]
    only: Vec<Routine>,
}

/// `c` is the output, and the second input of `axpy`, `trmm` and `trsm`.
pub struct Operands<T> {
    pub n: usize,
    pub a: Buffer<T>,
    pub b: Buffer<T>,
    pub c: Buffer<T>,
}

enum Peer {
    Cublas(Cublas),
    OpenBlas(OpenBlas),
}

impl Routine {
    /// n, and the lengths of a, b and c.
    fn sizes(self, elements: usize, side: usize) -> (usize, [usize; 3]) {
        let root = elements.isqrt() / 64 * 64;
        match self {
            Self::Axpy => (elements / 2, [elements / 2, 0, elements / 2]),
            Self::Dot => (elements / 2, [elements / 2, elements / 2, 1]),
            Self::Nrm2 => (elements, [elements, 0, 1]),
            Self::Gemv | Self::GemvTransposed => (root, [root * root, root, root]),
            _ => (side, [side * side; 3]),
        }
    }

    fn run<T: Real + SummedInto<T>>(
        self,
        blas: &Blas,
        Operands { n, a, b, c }: &mut Operands<T>,
    ) -> wavelane_blas::Result<()> {
        let (square, (a, b)) = (Layout::column_major([*n; 2]), (&*a, &*b));
        let (left, lower, one, zero) = (Side::Left, Triangle::Lower, T::ONE, T::ZERO);
        match self {
            Self::Axpy => blas.axpy(one, a, c),
            Self::Dot => blas.dot_into(a, b, c),
            Self::Nrm2 => blas.nrm2_into(a, c),
            Self::Gemv => blas.gemv(one, a.view(square)?, b, zero, c),
            Self::GemvTransposed => blas.gemv(one, a.view(square)?.t(), b, zero, c),
            Self::Gemm => {
                blas.gemm(one, a.view(square)?, b.view(square)?, zero, c.view_mut(square)?)
            }
            Self::Syrk => blas.syrk(lower, one, a.view(square)?, zero, c.view_mut(square)?),
            Self::Symm => blas.symm(
                left,
                lower,
                one,
                a.view(square)?,
                b.view(square)?,
                zero,
                c.view_mut(square)?,
            ),
            Self::Trmm => {
                blas.trmm(left, lower, Diagonal::Stored, one, a.view(square)?, c.view_mut(square)?)
            }
            Self::Trsm => {
                blas.trsm(left, lower, Diagonal::Stored, one, a.view(square)?, c.view_mut(square)?)
            }
        }
    }
}

impl Benchmark {
    pub fn run(&self) -> Result<()> {
        let (stream, mut peer) = if self.cpu {
            let openblas = OpenBlas::load()?;
            println!("{}", openblas.beside_ours());
            (Device::cpu().stream()?, Peer::OpenBlas(openblas))
        } else {
            let stream = rig::open()?;
            (stream.clone(), Peer::Cublas(Cublas::new(&stream)?))
        };
        self.run_as::<f32>(&stream, &mut peer)?;
        self.run_as::<f64>(&stream, &mut peer)
    }

    fn run_as<T: Real + SummedInto<T>>(&self, stream: &Stream, peer: &mut Peer) -> Result<()> {
        let (blas, (bytes, side)) =
            (Blas::new(stream)?, if self.cpu { (100 << 20, 1024) } else { (1 << 30, 4096) });
        let routines = <Routine as clap::ValueEnum>::value_variants().iter();
        let mut gemm_time = None;
        for &routine in
            routines.filter(|routine| self.only.is_empty() || self.only.contains(routine))
        {
            let (n, lengths) = routine.sizes(bytes / size_of::<T>(), side);
            let mut arrays = lengths.map(|length| vec![T::ZERO; length]);
            arrays.iter_mut().zip(0..).for_each(|(values, seed)| rig::randomise(values, seed));
            let [mut a, b, c] = arrays;
            if routine >= Routine::Trmm {
                // Near the identity, so that repeating the call in place changes little.
                a.iter_mut().for_each(|value| *value = *value / T::from_f64(n as f64));
                a.iter_mut().step_by(n + 1).for_each(|value| *value = T::ONE);
            }
            let mut operands =
                Operands { n, a: stream.upload(&a)?, b: stream.upload(&b)?, c: stream.upload(&c)? };
            let mut call = |is_ours, operands: &mut Operands<T>| match &mut *peer {
                _ if is_ours => Ok(routine.run(&blas, operands)?),
                Peer::Cublas(cublas) => cublas.routine(routine, operands),
                Peer::OpenBlas(openblas) => openblas.routine(routine, operands),
            };

            let [theirs, ours] = [false, true].map(|is_ours| -> Result<_> {
                stream.write(&c, &mut operands.c)?;
                call(is_ours, &mut operands)?;
                Ok(stream.download(&operands.c)?)
            });
            check_agreement(&theirs?, &ours?)?;

            let mut samples = [Vec::new(), Vec::new()];
            let rounds = if self.cpu { CPU_ROUNDS } else { GPU_ROUNDS };
            for is_ours in (0..2 * rounds).map(|turn| turn % 2 == 1) {
                let start = Instant::now();
                while self.cpu && start.elapsed() < CPU_WARM_UP {
                    call(is_ours, &mut operands)?;
                }
                let time = median_time(stream, SAMPLES, || call(is_ours, &mut operands))?;
                samples[usize::from(is_ours)].push(time.as_secs_f64() * 1e6);
            }
            let [theirs, ours] = samples.map(median);
            print!(
                "{} {:<15}{n:>10}: peer {theirs:>8.0} µs, ours {ours:>8.0} µs, ratio {:.2}",
                T::TYPE,
                format!("{routine:?}"),
                theirs / ours
            );
            if let Some(gemm) = gemm_time {
                print!(
                    ", {:.2} of our GEMM's rate",
                    gemm / ours * if routine == Routine::Symm { 1.0 } else { 0.5 }
                );
            }
            println!();
            gemm_time = gemm_time.or((routine == Routine::Gemm).then_some(ours));
        }
        Ok(())
    }
}

fn check_agreement<T: Real>(theirs: &[T], ours: &[T]) -> Result<()> {
    let norm = |values: &mut dyn Iterator<Item = T>| {
        values.map(|value| value.to_f64().powi(2)).sum::<f64>().sqrt()
    };
    let difference = norm(&mut theirs.iter().zip(ours).map(|(&a, &b)| a - b))
        / norm(&mut theirs.iter().copied());
    // Long sums in different orders differ by far more than one rounding.
    ensure!(difference < 10.0 * T::EPSILON.sqrt(), "the results differ by {difference:e}");
    Ok(())
}
