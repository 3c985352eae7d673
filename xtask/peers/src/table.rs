//! Printing results, and the figures of a set.

use anyhow::{Context, Result};

use crate::race::Side;

/// So that a few easy wins cannot hide many losses.
const RATIO_CAP: f64 = 2.0;

struct Row {
    set: String,
    count: f64,
    peer: f64,
    /// As installed, and after tuning.
    ours: [f64; 2],
}

pub struct Table(Vec<Row>);

impl Table {
    pub fn new(title: &str) -> Self {
        println!("{title:<36}{:>9}{:>9}{:>7}{:>7}  solver", "peer µs", "our µs", "ratio", "tuned");
        Self(Vec::new())
    }

    /// `count` is the problem's weight in its set's summed time.
    pub fn add(
        &mut self,
        set: &str,
        problem: &str,
        count: u32,
        solver: Option<&str>,
        times: &[(Side, f64)],
    ) -> Result<()> {
        let best = |wanted: Side| {
            let times = times.iter().filter(|(side, _)| *side == wanted).map(|&(_, time)| time);
            times.min_by(f64::total_cmp).context("a side has no result")
        };
        let (peer, ours) = (best(Side::Peer)?, [best(Side::Installed)?, best(Side::Tuned)?]);
        print!(
            "{problem:<36}{peer:>9.1}{:>9.1}{:>7.2}{:>7.2}  {}",
            ours[0],
            peer / ours[0],
            peer / ours[1],
            solver.unwrap_or("")
        );
        for (side, time) in times {
            if let Side::Solver(name) = side {
                print!(
                    " | {} {time:.2}",
                    name.split_once('/')
                        .filter(|(_, rest)| rest.contains('/'))
                        .map_or(&**name, |parts| parts.1)
                );
            }
        }
        println!();
        self.0.push(Row { set: set.to_owned(), count: count.into(), peer, ours });
        Ok(())
    }

    pub fn summarise(&self) {
        let sets = self.0.chunk_by(|a, b| a.set == b.set).map(|rows| (&*rows[0].set, rows));
        let whole = (sets.clone().count() > 1).then_some(("all", &self.0[..]));
        for (set, rows) in sets.chain(whole) {
            let total = |time: &dyn Fn(&Row) -> f64| {
                rows.iter().map(|row| row.count * time(row)).sum::<f64>()
            };
            let [installed, tuned] = [0, 1].map(|side| {
                let ratios = || rows.iter().map(|row| row.peer / row.ours[side]);
                let mean = (ratios().map(|ratio| ratio.min(RATIO_CAP).ln()).sum::<f64>()
                    / rows.len() as f64)
                    .exp();
                let (worst, ours) =
                    (ratios().fold(f64::INFINITY, f64::min), total(&|row| row.ours[side]));
                format!(
                    "mean {mean:.2}, worst {worst:.2}, summed {:.2} ({ours:.0} µs)",
                    total(&|row| row.peer) / ours
                )
            });
            println!("  {set}: {installed}; tuned: {tuned}");
        }
    }
}
