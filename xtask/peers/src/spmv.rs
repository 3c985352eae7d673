use std::path::PathBuf;

use anyhow::{Context, Result};
use rayon::prelude::*;
use wavelane_kcache::verify::random;
use wavelane_sparse::{Format, Generator, HostCsr, Layout, Policy, Sparse, market, reference};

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
const FORMATS: [Format; 2] = [Format::Csr, Format::Auto];

/// The `real` set runs only if it is named, and reads `WAVELANE_TEST_DATA`.
#[derive(clap::Args)]
pub struct Benchmark {
    #[command(flatten)]
    selection: Selection,
}

pub fn real(name: &str) -> Result<HostCsr<f64>> {
    let data = PathBuf::from(
        std::env::var_os("WAVELANE_TEST_DATA").context("WAVELANE_TEST_DATA is not set")?,
    );
    Ok(market::open(data.join(format!("sparse/matrices/{name}.mtx.gz")))?)
}

fn repeated(name: &str) -> Result<HostCsr<f64>> {
    let block = real(name)?;
    let ([rows, columns], copies) = (block.shape(), REAL_ENTRIES.div_ceil(block.nnz()));
    let (mut offsets, mut indices) = (vec![0], Vec::with_capacity(copies * block.nnz()));
    for (copy, row) in (0..copies).flat_map(|copy| (0..rows).map(move |row| (copy, row))) {
        indices.extend(block.row(row).map(|(column, _)| (copy * columns + column) as u32));
        offsets.push(indices.len());
    }
    let (shape, values) = ([copies * rows, copies * columns], block.values().repeat(copies));
    Ok(HostCsr::from_arrays(shape, &offsets, &indices, values)?)
}

/// The problem's pattern, with random values.
fn matrix(set: &str, name: &str) -> Result<HostCsr<f64>> {
    let mut host =
        if set == "real" { repeated(name)? } else { name.parse::<Generator>()?.generate()? };
    rig::randomise(host.values_mut(), 0);
    Ok(host)
}

/// One format's solver as installed, and the times of all sides.
type Row = (String, Vec<(Side, f64)>);

impl Benchmark {
    pub fn run(&self) -> Result<()> {
        let stream = &rig::open()?;
        let tuned = Sparse::new(stream)?;
        let installed = tuned.with_policy(Policy::new().user_records(false));
        let mut results = Vec::new();
        for (set, names) in [("generated", &GENERATED[..]), ("real", &REAL[..])] {
            let is_wanted = |name: &&&str| {
                self.selection.includes(set, name) && (set != "real" || self.selection.names(set))
            };
            let hosts =
                names.par_iter().filter(is_wanted).map(|name| Ok((name, matrix(set, name)?)));
            for (name, host) in hosts.collect::<Result<Vec<_>>>()? {
                results.push((set, name, self.race(&installed, &tuned, &host)?));
            }
        }
        for (index, format) in FORMATS.iter().enumerate() {
            let mut table = Table::new(&format!("Sparse product f64 {format}"));
            for (set, name, rows) in &results {
                table.add(set, name, 1, Some(&rows[index].0), &rows[index].1)?;
            }
            table.summarise();
        }
        Ok(())
    }

    /// Every matrix is many times the L2 cache, and flushes the vectors out of it too.
    fn race(&self, installed: &Sparse, tuned: &Sparse, host: &HostCsr<f64>) -> Result<Vec<Row>> {
        let (stream, [rows, columns]) = (installed.stream(), host.shape());
        let host_x: Vec<f64> = random(1).take(columns).collect();
        let (x, y) =
            (stream.upload(&host_x)?, Rotating::new(stream, Layout::row_major([rows]), 1, 2)?);
        let mut peer = CusparseProduct::new(stream, host, &x, y.view(0)?)?;
        let mut race = Race::new(stream, 1, y, |[row]| reference::product(host, &host_x, row));
        for algorithm in [SpmvAlgorithm::First, SpmvAlgorithm::Second] {
            race.enter(Side::Peer, |_, y| peer.multiply(algorithm, &x, y))?;
        }

        // Each kernel runs once, under its name. It has a matrix of its own, since converting one
        // ends the graphs that use it.
        let (mut a, mut entered, mut choices) =
            (installed.upload_as(host, Format::Csr)?, Vec::new(), Vec::new());
        for format in FORMATS {
            installed.convert(&mut a, format)?;
            let explanation = installed.explain_spmv(&a);
            let chosen = explanation.chosen().context("no solver")?.to_owned();
            let fastest = tuned.tune_spmv(host, format, TUNING_BUDGET)?.swap_remove(0).solver;
            let extras = self.selection.extra_solvers(&explanation);
            for name in [&chosen, &fastest].into_iter().chain(&extras) {
                if !entered.contains(name) {
                    entered.push(name.clone());
                    let a =
                        installed.with_policy(Policy::new().only(name)).upload_as(host, format)?;
                    race.enter(Side::Solver(name.clone()), |_, y| {
                        Ok(installed.spmv(
                            1.0,
                            &a,
                            &x,
                            0.0,
                            y.into_slice().context("y has gaps")?,
                        )?)
                    })?;
                }
            }
            choices.push((chosen, fastest, extras));
        }

        let times = race.run()?;
        let row = |(chosen, fastest, extras): (String, String, Vec<String>)| {
            let roles = |side: &Side| match side {
                Side::Solver(name) => [
                    (*name == chosen).then_some(Side::Installed),
                    (*name == fastest).then_some(Side::Tuned),
                    extras.contains(name).then(|| side.clone()),
                ],
                _ => [Some(Side::Peer), None, None],
            };
            let sides = times.iter().flat_map(|(side, time)| {
                roles(side).into_iter().flatten().map(|role| (role, *time))
            });
            (chosen.clone(), sides.collect())
        };
        Ok(choices.into_iter().map(row).collect())
    }
}
