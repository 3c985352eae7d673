use std::path::PathBuf;

use anyhow::{Context, Result};
use wavelane_kcache::verify::random;
use wavelane_sparse::{Generator, HostCsr, Layout, Policy, Sparse, market, reference};

use crate::race::{Race, Side};
use crate::rig::{self, Rotating, Selection, TUNING_BUDGET};
use crate::table::Table;
use crate::vendor::{CusparseProduct, SpmvAlgorithm};

const GENERATED: [&str; 5] =
    ["poisson2d:4096", "poisson3d:256", "stencil27:128", "block27:64", "rmat:22"];
const REAL: [&str; 6] =
    ["bcsstk16", "bcsstk18", "bayer10", "adder_dcop_05", "ca-CondMat", "luxembourg_osm"];
/// Real matrices are repeated along the diagonal until they have this many entries.
const REAL_ENTRIES: usize = 50_000_000;

/// The `real` set runs only if it is named, and reads `WAVELANE_TEST_DATA`.
#[derive(clap::Args)]
pub struct Benchmark {
    #[command(flatten)]
    selection: Selection,
}

fn repeated(name: &str) -> Result<HostCsr<f64>> {
    let data = PathBuf::from(
        std::env::var_os("WAVELANE_TEST_DATA").context("WAVELANE_TEST_DATA is not set")?,
    );
    let block = market::open::<f64>(data.join(format!("sparse/matrices/{name}.mtx.gz")))?;
    let ([rows, columns], copies) = (block.shape(), REAL_ENTRIES.div_ceil(block.nnz()));
    let copy = |i| {
        block
            .triplets()
            .map(move |(row, column, value)| (i * rows + row, i * columns + column, value))
    };
    Ok(HostCsr::from_triplets([copies * rows, copies * columns], (0..copies).flat_map(copy))?)
}

impl Benchmark {
    pub fn run(&self) -> Result<()> {
        let stream = &rig::open()?;
        let [installed, tuned] = rig::options::<f64>(stream, wavelane_sparse::catalogue)?
            .map(|options| Sparse::with_options(stream, options));
        let (installed, tuned) = (installed?, tuned?);
        let mut table = Table::new("CSR product in f64");
        let generated = GENERATED.iter().map(|name| ("generated", name));
        let real = REAL.iter().filter(|_| self.selection.names("real")).map(|name| ("real", name));
        for (set, name) in
            generated.chain(real).filter(|(set, name)| self.selection.includes(set, name))
        {
            let mut host = if set == "real" {
                repeated(name)?
            } else {
                name.parse::<Generator>()?.generate()?
            };
            host.values_mut().iter_mut().zip(random(0)).for_each(|(value, drawn)| *value = drawn);
            // Every matrix is many times the L2 cache, and flushes the vectors out of it too.
            let ([rows, columns], a) = (host.shape(), installed.upload(&host)?);
            let host_x: Vec<f64> = random(1).take(columns).collect();
            let (x, y) =
                (stream.upload(&host_x)?, Rotating::new(stream, Layout::row_major([rows]), 1, 2)?);
            let explanation = installed.explain_spmv(&a);
            tuned.tune_spmv(&host, TUNING_BUDGET)?;

            let mut peer = CusparseProduct::new(stream, &host, &x, y.view(0)?)?;
            let mut race = Race::new(stream, 1, y, |[row]| reference::product(&host, &host_x, row));
            for algorithm in [SpmvAlgorithm::First, SpmvAlgorithm::Second] {
                race.enter(Side::Peer, |_, y| peer.multiply(algorithm, &x, y))?;
            }
            let forced = self.selection.extra_solvers(&explanation).into_iter();
            let forced = forced
                .map(|name| (installed.with_policy(Policy::new().only(&name)), Side::Solver(name)));
            for (sparse, side) in
                [(installed.clone(), Side::Installed), (tuned.clone(), Side::Tuned)]
                    .into_iter()
                    .chain(forced)
            {
                race.enter(side, |_, y| {
                    Ok(sparse.spmv(1.0, &a, &x, 0.0, y.into_slice().context("y has gaps")?)?)
                })?;
            }
            table.add(set, name, 1, explanation.chosen(), &race.run()?)?;
        }
        table.summarise();
        Ok(())
    }
}
