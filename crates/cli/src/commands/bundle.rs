//! Building kernels ahead of time, for GPUs that need not be there.

use std::collections::HashSet;
use std::io::Write;
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use rayon::prelude::*;
use serde_json::json;
use wavelane_hal::{Architecture, Device, ElementType};
use wavelane_kcache::{Cache, Compiler, Kernel};

use crate::command_log::{CommandLog, Line};
use crate::files::{Ending, Files};
use crate::run::{Common, Run};

#[derive(clap::Args)]
pub struct Build {
    /// Builds only what the calls in this log need, as `replay` reads it
    #[arg(conflicts_with_all = ["library", "types"])]
    log: Option<PathBuf>,
    /// The targets, such as gfx942,gfx11-generic,sm_90a,compute_80
    #[arg(long, required = true, value_delimiter = ',')]
    arch: Vec<Architecture>,
    /// The bundle to write, for WAVELANE_BUNDLES or to embed
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// What a log's solvers are chosen for [default: those of a well-known card]
    #[arg(long, value_name = "COUNT", requires = "log")]
    compute_units: Option<NonZeroU32>,
    /// Builds only these libraries' kernels
    #[arg(long, value_delimiter = ',')]
    library: Vec<Library>,
    /// Builds only the kernels for these element types
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', value_parser = parse_type)]
    types: Vec<ElementType>,
    /// Prints one JSON object, and nothing else
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Library {
    Blas,
    Dnn,
    Sparse,
}

impl Library {
    fn catalogue(self, target: &Architecture) -> Vec<Kernel> {
        match self {
            Self::Blas => wavelane_blas::catalogue(target),
            Self::Dnn => wavelane_dnn::catalogue(target),
            Self::Sparse => wavelane_sparse::catalogue(target),
        }
    }
}

fn parse_type(name: &str) -> Result<ElementType> {
    use ElementType::{Bf16, C32, C64, F16, F32, F64, I8};
    let types = [F16, Bf16, F32, F64, C32, C64, I8];
    let found = types.into_iter().find(|it| it.name().eq_ignore_ascii_case(name));
    found.ok_or_else(|| anyhow!("expected one of {}", types.map(ElementType::name).join(", ")))
}

impl Build {
    pub fn run(self) -> Result<()> {
        let (cache, log) =
            (Cache::shared()?, self.log.as_deref().map(CommandLog::open).transpose()?);
        let files = Files::new(&cache);
        self.log.iter().for_each(|log| files.add_input(log));
        files.check_output(&self.out)?;
        let mut failures = Vec::new();
        for target in &self.arch {
            let device = Device::offline(target, self.compute_units.map(u32::from))?;
            Compiler::for_device(&device)?;
            let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}, {elapsed}")?;
            let progress =
                ProgressBar::no_length().with_style(style).with_message(target.to_string());
            failures.extend(match &log {
                Some(log) => load_calls(log, &device, &cache, &progress),
                None => self.load_catalogue(&device, &cache, &progress),
            });
            progress.finish_and_clear();
        }

        let bundle = cache.offline_kernels();
        ensure!(!bundle.is_empty() || !failures.is_empty(), "what was asked for needs no kernel");
        let ending = Ending::passed_if(failures.is_empty());
        if !bundle.is_empty() && files.write(&self.out, ending, |out| Ok(bundle.save(out)?))? {
            let (kernels, bytes) = (bundle.len(), bundle.to_bytes().len() as u64);
            let compiled = cache.stats().compiled;
            let text = if self.json {
                json!({"kernels": kernels, "bytes": bytes, "compiled": compiled}).to_string()
            } else {
                let skipped =
                    log.map_or(String::new(), |log| format!(", {}", log.skipped_summary()));
                let (path, size) = (self.out.display(), HumanBytes(bytes));
                format!("{path}: {kernels} kernels ({size}), compiled {compiled}{skipped}")
            };
            writeln!(std::io::stdout(), "{text}")?;
        }
        let count = failures.len();
        failures.into_iter().next().map_or(Ok(()), |first| {
            Err(first.context(format!("{count} could not be built, of which the first")))
        })
    }

    /// Returns the failures.
    fn load_catalogue(
        &self,
        device: &Device,
        cache: &Cache,
        progress: &ProgressBar,
    ) -> Vec<anyhow::Error> {
        let all = <Library as clap::ValueEnum>::value_variants();
        let libraries = if self.library.is_empty() { all } else { &self.library };
        let has_a_wanted_type = |kernel: &Kernel| {
            self.types.is_empty()
                || kernel.types().is_empty()
                || kernel.types().iter().any(|own| self.types.contains(own))
        };
        let kernels =
            libraries.iter().flat_map(|it| it.catalogue(&device.properties().architecture));
        let kernels: Vec<_> = kernels.filter(has_a_wanted_type).collect();
        progress.set_length(kernels.len() as u64);
        let outcomes = cache.load_all(device, &kernels, |_| progress.inc(1));
        outcomes.into_iter().filter_map(Result::err).map(Into::into).collect()
    }
}

/// Selects for each call, which loads the winner's kernels. Returns the failures.
fn load_calls(
    log: &CommandLog,
    device: &Device,
    cache: &Cache,
    progress: &ProgressBar,
) -> Vec<anyhow::Error> {
    let mut seen = HashSet::new();
    let lines: Vec<_> = log.lines.iter().filter(|line| seen.insert(&line.words)).collect();
    progress.set_length(lines.len() as u64);
    let select = |line: &Line| {
        let mut run = Run::new(device.stream()?, cache.clone(), Common::default());
        run.is_dry = true;
        line.select_on(&run)
    };
    let outcomes = lines.into_par_iter().map(select).inspect(|_| progress.inc(1));
    outcomes.filter_map(Result::err).collect()
}
