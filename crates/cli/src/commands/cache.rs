//! Looking after the kernel cache and the tuning records.

use std::fs::File;
use std::io::{Cursor, Read, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use wavelane_dnn::find_db::{FindDb, Skipped, device_in_name};
use wavelane_hal::{Architecture, Device};
use wavelane_kcache::{Bundle, Cache, Contents, Error, parse_size};

use crate::files::Files;

#[derive(clap::Args)]
pub struct Upkeep {
    #[command(subcommand)]
    action: Action,
    /// Prints one JSON object, and nothing else
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Counts the kernels, tuning records and hints
    Stats,
    /// Checks every entry, and exits with 1 if anything is damaged
    Verify,
    /// Removes damaged kernels, and the least recently used. Tuning records stay, and a damaged
    /// file of them is mended
    Prune {
        /// What may remain, such as 0 or 200M [default: WAVELANE_CACHE_SIZE, else 1G]
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        max_size: Option<u64>,
    },
    /// Writes everything to a bundle, for `import` or WAVELANE_BUNDLES
    Export {
        file: PathBuf,
        /// Leaves out the kernels, so that the file holds no code
        #[arg(long)]
        records_only: bool,
    },
    /// Adds a bundle or a tuning.sqlite, or a MIOpen find-db's times as hints
    Import(Import),
}

#[derive(clap::Args)]
struct Import {
    file: PathBuf,
    /// The architecture that a find-db is for [default: the one in its name]
    #[arg(long)]
    arch: Option<Architecture>,
    /// The compute units that a find-db is for [default: those in its name]
    #[arg(long, value_name = "COUNT")]
    compute_units: Option<NonZeroU32>,
}

/// What an action did, for people and for scripts.
struct Outcome {
    lines: Vec<String>,
    facts: Value,
    is_sound: bool,
}

impl Outcome {
    fn new(verb: &str, contents: Contents) -> Self {
        let Contents { kernels, kernel_bytes, records, hints, .. } = contents;
        let size = indicatif::HumanBytes(kernel_bytes);
        Self {
            lines: vec![format!(
                "{verb} {kernels} kernels ({size}), {records} tuning records and {hints} hints"
            )],
            facts: json!({"kernels": kernels, "kernel_bytes": kernel_bytes, "records": records, "hints": hints}),
            is_sound: true,
        }
    }

    fn with(mut self, key: &str, fact: Value, lines: impl IntoIterator<Item = String>) -> Self {
        self.facts[key] = fact;
        self.lines.extend(lines);
        self
    }
}

impl Upkeep {
    pub fn run(self) -> Result<bool> {
        let cache = Cache::shared()?;
        let folder = cache.folder().ok_or(Error::NoFolder)?.display().to_string();
        let outcome = match self.action {
            Action::Stats => {
                let limit =
                    format!("kernels may take {}", indicatif::HumanBytes(cache.size_limit()));
                Outcome::new(&format!("{folder} holds"), cache.contents()?)
                    .with("size_limit_bytes", cache.size_limit().into(), [limit])
                    .with("folder", folder.into(), [])
            }
            Action::Verify => {
                let audit = cache.verify()?;
                let outcome = Outcome {
                    is_sound: audit.faults.is_empty(),
                    ..Outcome::new("verified", audit.intact)
                };
                let lines = audit.faults.iter().map(|fault| format!("fault: {fault}"));
                outcome.with("faults", json!(audit.faults), lines)
            }
            Action::Prune { max_size } => {
                Outcome::new("removed", cache.prune(max_size.unwrap_or(cache.size_limit()))?)
            }
            Action::Export { file, records_only } => {
                Files::new(&cache).check_output(&file)?;
                let bundle = if records_only { cache.export_records() } else { cache.export() }?;
                bundle.save(file)?;
                Outcome::new("exported", bundle.contents())
            }
            Action::Import(import) => import
                .run(&cache)
                .with_context(|| format!("cannot import {}", import.file.display()))?,
        };
        let text = if self.json { outcome.facts.to_string() } else { outcome.lines.join("\n") };
        writeln!(std::io::stdout(), "{text}")?;
        Ok(outcome.is_sound)
    }
}

impl Import {
    fn run(&self, cache: &Cache) -> Result<Outcome> {
        let (file, mut start) = (File::open(&self.file)?, Vec::new());
        (&file).take(16).read_to_end(&mut start)?;
        let bundle = if Bundle::is_one(&start) {
            Bundle::open(&self.file)?
        } else if start.starts_with(b"SQLite format") {
            Bundle::from_tuning_file(&self.file)
                .context("it is an SQLite file, but no tuning.sqlite")?
        } else {
            return self.import_hints(cache, &FindDb::read(Cursor::new(start).chain(file))?);
        };
        ensure!(
            self.arch.is_none() && self.compute_units.is_none(),
            "--arch and --compute-units are for a find-db, and this file names its own devices"
        );
        Ok(Outcome::new("imported", cache.import(&bundle)?))
    }

    fn import_hints(&self, cache: &Cache, find_db: &FindDb) -> Result<Outcome> {
        let (architecture, compute_units) = self.device()?;
        let taken = cache.import(&find_db.hints(&architecture, compute_units))?;

        let (keys, skipped) = (find_db.entries.len(), &find_db.skipped);
        let summary = format!(
            "took {keys} keys for {architecture} with {compute_units} compute units, and skipped {}",
            skipped.len()
        );
        let facts = skipped.iter().map(
            |Skipped { line, key, reason, .. }| json!({"line": line, "key": key, "reason": reason}),
        );
        let lines =
            skipped.iter().map(|it| format!("skipped line {}, {}: {}", it.line, it.key, it.reason));
        Ok(Outcome::new("imported", taken)
            .with("architecture", architecture.target().into(), [])
            .with("compute_units", compute_units.into(), [])
            .with("keys", keys.into(), [summary])
            .with("skipped", facts.collect(), lines))
    }

    fn device(&self) -> Result<(Architecture, u32)> {
        let (named, units) = device_in_name(&self.file).unzip();
        let units = units.filter(|_| self.arch.is_none() || self.arch == named);
        let architecture = self.arch.clone().or(named).context(
            "its name shows no device, as gfx90a68.HIP.fdb.txt would: give one with --arch",
        )?;
        let units = self.compute_units.map(u32::from).or(units);
        let compute_units = Device::offline(&architecture, units)?.properties().compute_units;
        Ok((architecture, compute_units))
    }
}
