//! Whole solves by the wall clock, once both sides are set up.

use std::time::Instant;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use wavelane_sparse::{Buffer, Format, Generator, Method, Policy, Solver, Sparse, reference};

use crate::race::median;
use crate::results::{self, Row};
use crate::rig;
use crate::vendor::{DirectionUpdate, VendorCg};

const TOLERANCE: f64 = 1e-8;
/// Each side's timed solves have about this many unknowns in all.
const UNKNOWNS_TO_TIME: usize = 1 << 22;
const ROUNDS: std::ops::RangeInclusive<usize> = 3..=21;

#[derive(clap::Args)]
pub struct Benchmark {
    /// Generated matrices
    #[arg(default_values = ["poisson3d:32", "poisson3d:128", "poisson3d:256"])]
    matrices: Vec<String>,
}

impl Benchmark {
    pub fn run(&self) -> Result<()> {
        let stream = &rig::open()?;
        let sparse = Sparse::new(stream)?.with_policy(Policy::new().user_records(false));
        println!("{:<16}{:<20}{:>11}{:>11}{:>7}", "CG in f64", "side", "iterations", "ms", "ratio");
        self.matrices.iter().try_for_each(|name| race(&sparse, name))
    }
}

fn race(sparse: &Sparse, name: &str) -> Result<()> {
    let (stream, host) = (sparse.stream(), name.parse::<Generator>()?.generate::<f64>()?);
    let rows = 0..host.shape()[0];
    let row_sum = |row| host.row(row).map(|(_, value)| value).sum();
    let host_b: Vec<f64> = rows.clone().into_par_iter().map(row_sum).collect();
    let (b, mut x) = (stream.upload(&host_b)?, stream.zeros(rows.len())?);
    let check = |x: &Buffer<f64>| {
        let x = stream.download(x)?;
        let miss = |row: usize| host_b[row] - reference::product(&host, &x, row).value().re;
        let squares: f64 = rows.clone().into_par_iter().map(|row| miss(row).powi(2)).sum();
        let residual = (squares / host_b.iter().map(|b| b * b).sum::<f64>()).sqrt();
        ensure!(residual <= 1.01 * TOLERANCE, "the residual is {residual:e}");
        Ok(())
    };

    let (updates, formats) =
        ([DirectionUpdate::ScalAndAxpy, DirectionUpdate::Geam], [Format::Csr, Format::Auto]);
    let mut peer = VendorCg::new(stream, &host)?;
    let ours =
        formats.map(|format| Solver::new(sparse, Method::Cg, sparse.upload_as(&host, format)?));
    let mut ours = ours.into_iter().collect::<Result<Vec<_>, _>>()?;
    let names = updates
        .map(|update| format!("peer, {update:?}"))
        .into_iter()
        .chain(formats.map(|format| format!("ours, {format}")));
    let mut sides: Vec<_> = names.map(|name| (name, 0, Vec::new())).collect();
    for round in 0..=(UNKNOWNS_TO_TIME / rows.len().max(1)).clamp(*ROUNDS.start(), *ROUNDS.end()) {
        for (side, (_, iterations, times)) in sides.iter_mut().enumerate() {
            stream.fill_zero(&mut x)?;
            stream.synchronize()?;
            let start = Instant::now();
            *iterations = match side.checked_sub(updates.len()) {
                None => peer.solve(updates[side], &b, &mut x, TOLERANCE)?,
                Some(own) => ours[own].solve(&b, &mut x)?.iterations,
            };
            stream.synchronize()?;
            match round {
                0 => check(&x)?,
                _ => times.push(start.elapsed().as_secs_f64() * 1e3),
            }
        }
    }
    let best_peer =
        sides[..updates.len()].iter().map(|side| median(side.2.clone())).fold(f64::MAX, f64::min);
    let automatic = sides.last().map_or(f64::NAN, |side| median(side.2.clone()));
    let [peer_us, installed_us] = [best_peer, automatic].map(|milliseconds| milliseconds * 1e3);
    let [benchmark, set, problem] = [&format!("CG f64 {name}"), "", name].map(str::to_owned);
    results::record(Row {
        benchmark,
        set,
        problem,
        peer_us,
        installed_us,
        tuned_us: installed_us,
    })?;
    for (side, iterations, times) in sides {
        let time = median(times);
        println!("{name:<16}{side:<20}{iterations:>11}{time:>11.2}{:>7.2}", best_peer / time);
    }
    Ok(())
}
