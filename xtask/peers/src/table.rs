//! Printing results, and the figures of a set.

use anyhow::{Context, Result};

use crate::race::Side;
use crate::results::{self, RATIO_CAP, Row, mean, worst};

pub struct Table {
    title: String,
    rows: Vec<Row>,
    /// Each row's weight in its set's summed time.
    counts: Vec<f64>,
}

impl Table {
    pub fn new(title: &str) -> Self {
        println!("{title:<36}{:>9}{:>9}{:>7}{:>7}  solver", "peer µs", "our µs", "ratio", "tuned");
        Self { title: title.to_owned(), rows: Vec::new(), counts: Vec::new() }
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
                print!(" | {name} {time:.2}");
            }
        }
        println!();
        let (benchmark, [installed_us, tuned_us]) = (self.title.clone(), ours);
        let (set, problem) = (set.to_owned(), problem.to_owned());
        let row = Row { benchmark, set, problem, peer_us: peer, installed_us, tuned_us };
        self.rows.push(row.clone());
        self.counts.push(count.into());
        results::record(row)
    }

    pub fn summarise(&self) {
        let mut counts = &self.counts[..];
        for rows in self.rows.chunk_by(|a, b| a.set == b.set) {
            summarise(&rows[0].set, rows, counts);
            counts = &counts[rows.len()..];
        }
        if self.rows.iter().any(|row| row.set != self.rows[0].set) {
            summarise("all", &self.rows, &self.counts);
        }
    }
}

fn summarise(set: &str, rows: &[Row], counts: &[f64]) {
    let total = |time: &dyn Fn(&Row) -> f64| -> f64 {
        rows.iter().zip(counts).map(|(row, count)| count * time(row)).sum()
    };
    let [installed, tuned] = [Row::installed, Row::tuned].map(|ratio| {
        let ours = total(&|row| row.peer_us / ratio(row));
        format!(
            "mean {:.2}, worst {:.2}, summed {:.2} ({ours:.0} µs)",
            mean(rows, ratio, RATIO_CAP),
            worst(rows, ratio),
            total(&|row| row.peer_us) / ours
        )
    });
    println!("  {set}: {installed}; tuned: {tuned}");
}
