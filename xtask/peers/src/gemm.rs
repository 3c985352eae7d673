use anyhow::Result;
use serde::Deserialize;
use wavelane_blas::SummedInto;
use wavelane_blas::{Blas, Float, Layout, Policy, Stream, bf16, f16, reference};
use wavelane_hal::Element as _;

use crate::race::{Race, Side};
use crate::rig::{self, Rotating, Selection, TUNING_BUDGET};
use crate::table::Table;
use crate::vendor::Cublas;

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
    #[command(flatten)]
    selection: Selection,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub enum Transpose {
    N,
    T,
}

/// A batch of column-major products with tight leading dimensions.
#[derive(Deserialize)]
pub struct Workload {
    set: String,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub trans_a: Transpose,
    pub trans_b: Transpose,
    pub batch: usize,
}

impl Workload {
    fn layout(&self, rows: usize, columns: usize, transpose: Transpose) -> Layout<3> {
        let [down, across] = if transpose == Transpose::N { [1, rows] } else { [columns, 1] };
        Layout::strided(
            [self.batch, rows, columns],
            [rows * columns, down, across].map(|stride| stride as isize),
        )
    }
}

impl Benchmark {
    pub fn run(&self) -> Result<()> {
        let stream = rig::open()?;
        self.elements.iter().try_for_each(|element| match element {
            Element::F16 => self.run_as::<f16>(&stream),
            Element::Bf16 => self.run_as::<bf16>(&stream),
            Element::F32 => self.run_as::<f32>(&stream),
            Element::F64 => self.run_as::<f64>(&stream),
        })
    }

    fn run_as<T: Float + SummedInto<T>>(&self, stream: &Stream) -> Result<()> {
        let [installed, tuned] = rig::options::<T>(stream, wavelane_blas::catalogue)?
            .map(|options| Blas::with_options(stream, options));
        let (installed, tuned, mut cublas) = (installed?, tuned?, Cublas::new(stream)?);
        let mut table = Table::new(&format!("GEMM in {}", T::TYPE));
        for workload in
            csv::Reader::from_reader(&include_bytes!("../workloads/gemm.csv")[..]).deserialize()
        {
            let workload: Workload = workload?;
            let Workload { ref set, m, n, k, trans_a, trans_b, batch } = workload;
            let problem = format!("{m}x{n}x{k} {trans_a:?}{trans_b:?} batch {batch}");
            if !self.selection.includes(set, &problem) {
                continue;
            }
            let layouts = [
                workload.layout(m, k, trans_a),
                workload.layout(k, n, trans_b),
                workload.layout(m, n, Transpose::N),
            ];
            let rotations = rig::rotations(
                stream,
                layouts.iter().map(Layout::len).sum::<usize>() * size_of::<T>(),
            );
            let [a, b, c] =
                [0, 1, 2].map(|i| Rotating::<T, 3>::new(stream, layouts[i], rotations, i as u64));
            let (a, b, c) = (a?, b?, c?);
            let explanation = installed.explain_gemm(a.view(0)?, b.view(0)?, c.view(0)?)?;
            tuned.tune_gemm(a.view(0)?, b.view(0)?, c.view(0)?, TUNING_BUDGET)?;

            let (host_a, host_b) = (a.first.initial()?, b.first.initial()?);
            let mut race =
                Race::new(stream, rotations, c, |index| reference::gemm(host_a, host_b, index));
            race.enter(Side::Peer, |turn, c| {
                cublas.gemm(&workload, a.view(turn)?, b.view(turn)?, c)
            })?;
            let forced = self.selection.extra_solvers(&explanation).into_iter();
            let forced = forced
                .map(|name| (installed.with_policy(Policy::new().only(&name)), Side::Solver(name)));
            for (blas, side) in [(installed.clone(), Side::Installed), (tuned.clone(), Side::Tuned)]
                .into_iter()
                .chain(forced)
            {
                let [one, zero] = [1.0, 0.0].map(T::Compute::from_f64);
                race.enter(side, |turn, c| {
                    Ok(blas.gemm(one, a.view(turn)?, b.view(turn)?, zero, c)?)
                })?;
            }
            table.add(set, &problem, 1, explanation.chosen(), &race.run()?)?;
        }
        table.summarise();
        Ok(())
    }
}
