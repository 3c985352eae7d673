//! GEMM beside cuBLAS or rocBLAS.

mod cpu;
mod pool;
pub mod rivals;
mod workload;

pub use pool::Operands;
pub use workload::{Transpose, Workload};

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use wavelane_blas::{Blas, Float, Policy, Stream, SummedInto, bf16, f16};
use wavelane_hal::{Backend, Element as _, ElementType, Graph};
use wavelane_kcache::select::Solution;
use wavelane_kcache::verify::Expected;

use crate::race::{self, Rounds, Side};
use crate::rig::{self, Selection};
use crate::table::Table;
use crate::vendor::{Cublas, Rocblas};
use pool::{Places, Pool};

/// A call this long hides the cost of a replay, and varies little.
const LONG_CALL: Duration = Duration::from_micros(250);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Element {
    F16,
    Bf16,
    F32,
    F64,
}

#[derive(clap::Args)]
pub struct Benchmark {
    /// The element types
    #[arg(long = "type", value_delimiter = ',', default_value = "bf16")]
    elements: Vec<Element>,
    /// DeepBench's list of products, instead of the project's own
    #[arg(long, value_name = "CSV")]
    deepbench: Option<PathBuf>,
    /// Runs in f32 on the CPU, beside OpenBLAS
    #[arg(long, conflicts_with = "elements")]
    cpu: bool,
    #[command(flatten)]
    selection: Selection,
}

impl Benchmark {
    pub fn run(&self) -> Result<()> {
        let mut workloads = Workload::list(self.deepbench.as_deref())?;
        workloads.retain(|workload| self.selection.includes(&workload.set, &workload.to_string()));
        if self.cpu {
            return cpu::run(&workloads);
        }
        let stream = rig::open()?;
        self.elements.iter().try_for_each(|element| match element {
            Element::F16 => self.run_as::<f16>(&stream, &workloads),
            Element::Bf16 => self.run_as::<bf16>(&stream, &workloads),
            Element::F32 => self.run_as::<f32>(&stream, &workloads),
            Element::F64 => self.run_as::<f64>(&stream, &workloads),
        })
    }

    fn run_as<T: Float + SummedInto<T>>(
        &self,
        stream: &Stream,
        workloads: &[Workload],
    ) -> Result<()> {
        let policy = self.selection.narrowed(Policy::new().user_records(false));
        let policy = policy.installed_records(self.deepbench.is_none());
        let blas = Blas::new(stream)?.with_policy(policy.clone());
        let (mut vendor, mut pool) = (Vendor::new(stream)?, Pool::<T>::new(stream, workloads)?);
        let list = if self.deepbench.is_some() { "DeepBench " } else { "" };
        let mut table = Table::new(&format!("{list}GEMM {}{}", T::TYPE, self.selection.suffix()));

        for workload in workloads {
            let places = Places::of::<T>(stream, workload);
            let (a, b, c) = pool.operands(&places, 0)?;
            let solutions = blas.gemm_solutions(a, b, c.as_shared())?;
            let fresh = blas.with_policy(rig::as_installed(policy.clone(), &solutions));
            let explanation = fresh.explain_gemm(a, b, c.as_shared())?;
            let is_long = solutions[0].time >= LONG_CALL;
            let mut heat = Heat {
                stream,
                expected: pool.expected(&places)?,
                pool: &mut pool,
                calls: if is_long { places.rotations } else { race::calls(places.rotations) },
                places,
            };

            let mut times = Vec::new();
            let mut best: Option<(f64, &str, Graph)> = None;
            for Solution { solver: name, time: expected, .. } in contenders(&solutions) {
                let (graph, _) = heat
                    .ours(&blas.with_policy(policy.clone().only(name)))
                    .with_context(|| format!("{name} on {workload}"))?;
                let rounds = if is_long { Rounds::ONE } else { Rounds::FEW };
                let time = race::take_turns(stream, &[&graph], heat.calls, rounds)?[0];
                let shown = || (Side::solver(name, *expected), time);
                times.extend(self.selection.every_solver.then(shown));
                best = best.filter(|(best, ..)| *best < time).or(Some((time, name, graph)));
            }
            let (_, fastest, tuned) = best.context("no solver applies")?;
            let (installed, error) = heat.ours(&fresh)?;
            let (peer, peer_error) = heat.enter(|operands| vendor.gemm(workload, operands))?;
            let rounds = if is_long { Rounds::FEW } else { Rounds::MANY };
            let sides = if explanation.chosen() == Some(fastest) { 2 } else { 3 };
            let raced = race::take_turns(
                stream,
                &[&peer, &installed, &tuned][..sides],
                heat.calls,
                rounds,
            )?;
            times.extend([
                (Side::Peer, raced[0]),
                (Side::Installed, raced[1]),
                (Side::Tuned, raced[sides - 1]),
            ]);
            table.add(&workload.set, &workload.to_string(), 1, explanation.chosen(), &times)?;
            if T::TYPE == ElementType::F32 && workload.set == "square" {
                println!("    normwise error {error:.1e}, and the peer's {peer_error:.1e}");
                let is_split =
                    explanation.chosen().is_some_and(|it| it.starts_with("hopper-split"));
                ensure!(
                    !is_split || error <= peer_error,
                    "split precision is less accurate than the peer"
                );
            }
        }
        table.summarise();
        Ok(())
    }
}

enum Vendor {
    Nvidia(Cublas),
    Amd(Rocblas),
}

impl Vendor {
    fn new(stream: &Stream) -> Result<Self> {
        match stream.device().id().backend() {
            Backend::Cuda => Cublas::new(stream).map(Self::Nvidia),
            _ => Rocblas::new(stream).map(Self::Amd),
        }
    }

    fn gemm<T: Float>(&mut self, workload: &Workload, (a, b, c): Operands<'_, T>) -> Result<()> {
        match self {
            Self::Nvidia(cublas) => cublas.gemm(workload, a, b, c),
            Self::Amd(rocblas) => rocblas.gemm(workload, (a, b, c)),
        }
    }
}

/// The solvers that could be the fastest. The estimates are closer for long calls.
fn contenders(solutions: &[Solution]) -> impl Iterator<Item = &Solution> {
    let best = solutions.iter().map(|solution| solution.time).min().unwrap_or_default();
    let cutoff = (2 * best).min(best.mul_f64(1.1) + Duration::from_micros(30));
    solutions.iter().filter(move |it| it.time <= cutoff)
}

/// One product, and what its contenders are checked against.
struct Heat<'a, T> {
    stream: &'a Stream,
    pool: &'a mut Pool<T>,
    places: Places,
    expected: Vec<Expected>,
    calls: usize,
}

impl<T: Float + SummedInto<T>> Heat<'_, T> {
    /// Checks a contender, and returns a graph of its calls and its normwise error.
    fn enter(
        &mut self,
        mut call: impl FnMut(Operands<'_, T>) -> Result<()>,
    ) -> Result<(Graph, f64)> {
        let comparison = self.pool.check(&self.places, &self.expected, &mut call)?;
        ensure!(comparison.passed(), "{comparison}");
        let mut turns = (0..self.calls).map(|call| call % self.places.rotations);
        let calls = || turns.try_for_each(|turn| call(self.pool.operands(&self.places, turn)?));
        Ok((self.stream.capture(calls)?, comparison.relative_error()))
    }

    fn ours(&mut self, blas: &Blas) -> Result<(Graph, f64)> {
        let [one, zero] = [1.0, 0.0].map(T::Compute::from_f64);
        self.enter(|(a, b, c)| Ok(blas.gemm(one, a, b, zero, c)?))
    }
}
