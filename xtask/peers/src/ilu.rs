//! Applying ILU(0), once both sides have their factors and have analysed them.

use anyhow::{Context, Result, ensure};
use wavelane_kcache::verify::random;
use wavelane_sparse::{Generator, HostCsr, Ilu0, Operator, Sparse};

use crate::race::{Side, median};
use crate::table::Table;
use crate::vendor::CusparseIlu;
use crate::{rig, spmv};

const ROUNDS: usize = 7;
const CALLS: usize = 4;
/// Both sides' results agree within this share of the largest.
const TOLERANCE: f64 = 1e-6;

#[derive(clap::Args)]
pub struct Benchmark {
    /// Generated matrices, or the names of those in `WAVELANE_TEST_DATA`
    #[arg(default_values = ["poisson3d:128", "bcsstk18"])]
    matrices: Vec<String>,
}

impl Benchmark {
    pub fn run(&self) -> Result<()> {
        let (sparse, mut table) =
            (Sparse::new(&rig::open()?)?, Table::new("ILU(0) applied in f64"));
        for name in &self.matrices {
            let host = match name.parse::<Generator>() {
                Ok(generator) => generator.generate()?,
                Err(_) => spmv::real(name)?,
            };
            let [peer, ours] = race(&sparse, &host)?;
            let times = [(Side::Peer, peer), (Side::Installed, ours), (Side::Tuned, ours)];
            table.add("", name, 1, None, &times)?;
        }
        Ok(())
    }
}

/// The peer's median microseconds, and ours.
fn race(sparse: &Sparse, host: &HostCsr<f64>) -> Result<[f64; 2]> {
    let (stream, host_x) = (sparse.stream(), Vec::from_iter(random(1).take(host.shape()[0])));
    let (x, mut y) = (stream.upload(&host_x)?, stream.zeros(host_x.len())?);
    let (mut peer, ours) =
        (CusparseIlu::new(stream, &factors(host)?, &host_x)?, Ilu0::new(sparse, host)?);
    let mut times = [Vec::new(), Vec::new()];
    for (round, side) in (0..=ROUNDS).flat_map(|round| [(round, 0), (round, 1)]) {
        let start = stream.record()?;
        for _ in 0..CALLS {
            match side {
                0 => peer.apply()?,
                _ => ours.apply(sparse, x.as_slice(), y.as_slice_mut())?,
            }
        }
        let time = stream.record()?.elapsed_since(&start)?.as_secs_f64() * 1e6 / CALLS as f64;
        times[side].extend((round > 0).then_some(time));
    }
    let (expected, found) = (stream.download(peer.y())?, stream.download(&y)?);
    let allowed = TOLERANCE * expected.iter().fold(0.0, |largest, y| y.abs().max(largest));
    ensure!(
        found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= allowed),
        "the sides disagree"
    );
    Ok(times.map(median))
}

/// ILU(0) by its definition, for the peer.
fn factors(host: &HostCsr<f64>) -> Result<HostCsr<f64>> {
    let (mut both, mut upper) = (host.clone(), Vec::new());
    for (row, earlier, _) in host.triplets().filter(|&(row, column, _)| column < row) {
        let (value, pivot) =
            both.get(row, earlier).zip(both.get(earlier, earlier)).context("no pivot")?;
        let multiple = value / pivot;
        // In two steps, since their difference would round.
        both.add_at(row, earlier, -value)?;
        both.add_at(row, earlier, multiple)?;
        upper.extend(both.row(earlier).filter(|&(j, _)| j > earlier && host.get(row, j).is_some()));
        upper
            .drain(..)
            .try_for_each(|(column, value)| both.add_at(row, column, -multiple * value))?;
    }
    Ok(both)
}
