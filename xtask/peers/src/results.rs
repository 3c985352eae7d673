//! The results file, which every figure comes from.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// So that a few easy wins cannot hide many losses.
pub const RATIO_CAP: f64 = 2.0;

static FILE: OnceLock<PathBuf> = OnceLock::new();

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub benchmark: String,
    pub set: String,
    pub problem: String,
    pub peer_us: f64,
    pub installed_us: f64,
    pub tuned_us: f64,
}

impl Row {
    pub fn installed(&self) -> f64 {
        self.peer_us / self.installed_us
    }

    pub fn tuned(&self) -> f64 {
        self.peer_us / self.tuned_us
    }
}

/// The geometric mean of ratios that are each at most `cap`.
pub fn mean(rows: &[Row], ratio: fn(&Row) -> f64, cap: f64) -> f64 {
    (rows.iter().map(|row| ratio(row).min(cap).ln()).sum::<f64>() / rows.len() as f64).exp()
}

pub fn worst(rows: &[Row], ratio: fn(&Row) -> f64) -> f64 {
    rows.iter().map(ratio).fold(f64::INFINITY, f64::min)
}

pub fn keep_in(file: PathBuf) {
    FILE.get_or_init(|| file);
}

pub fn read(file: &Path) -> Result<Vec<Row>> {
    let rows = || csv::Reader::from_path(file)?.deserialize().collect::<Result<_, _>>();
    rows().with_context(|| file.display().to_string())
}

/// Adds a row to the file, if there is one, in place of an earlier result for the same problem.
pub fn record(mut row: Row) -> Result<()> {
    let Some(file) = FILE.get() else { return Ok(()) };
    for time in [&mut row.peer_us, &mut row.installed_us, &mut row.tuned_us] {
        *time = (*time * 100.0).round() / 100.0;
    }
    let mut rows = if file.exists() { read(file)? } else { Vec::new() };
    let is_same = |old: &Row| {
        (&old.benchmark, &old.set, &old.problem) == (&row.benchmark, &row.set, &row.problem)
    };
    match rows.iter().position(is_same) {
        Some(place) => rows[place] = row,
        None => rows.push(row),
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.iter().try_for_each(|row| writer.serialize(row))?;
    let partial = file.with_extension("partial");
    std::fs::write(&partial, writer.into_inner()?)?;
    Ok(std::fs::rename(partial, file)?)
}
