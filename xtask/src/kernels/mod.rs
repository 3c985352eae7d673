//! Building the kernel catalogue into a bundle.

mod clang;
mod resources;
mod sample;

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use wavelane_cli::harness::select_for_log;
use wavelane_hal::{Architecture, Backend, Device, Discovery, Vendor};
use wavelane_kcache::{Bundle, Cache, CodeObjectVersion, Compiler, Kernel};

use clang::Clang;
use resources::Resources;

#[derive(clap::Args)]
pub struct Task {
    /// The targets, such as gfx942,gfx11-generic,sm_90a,compute_80
    #[arg(long, required = true, value_delimiter = ',')]
    arch: Vec<Architecture>,
    /// The bundle to write. Kernels that it already holds are not built again
    #[arg(long, required_unless_present = "objects")]
    out: Option<PathBuf>,
    /// Builds only the kernels that plain calls would take for this log's lines
    #[arg(long)]
    log: Option<PathBuf>,
    /// Builds only the kernels whose names contain this
    #[arg(long, default_value = "")]
    only: String,
    /// Builds only this many instances of each template, as unlike as can be, and other ones for
    /// each target
    #[arg(long, value_name = "COUNT")]
    sample: Option<NonZeroUsize>,
    /// Builds for AMD with hiprtc instead of clang
    #[arg(long)]
    hiprtc: bool,
    /// AMD's code object version [default: 6 for generic targets; else hiprtc's own, or 5]
    #[arg(long, value_name = "5|6")]
    code_object_version: Option<CodeObjectVersion>,
    /// Also writes each kernel to a file in this folder, for a disassembler
    #[arg(long)]
    objects: Option<PathBuf>,
}

enum Toolchain {
    Clang(Clang, CodeObjectVersion),
    RunTime(Compiler),
}

/// The work for one target.
struct Batch<'a> {
    target: &'a Architecture,
    toolchain: Toolchain,
    kernels: Vec<Kernel>,
}

struct Progress {
    done: AtomicUsize,
    total: usize,
}

impl Task {
    pub fn run(self) -> Result<()> {
        let batches = self.arch.iter().enumerate().map(|(turn, target)| self.batch(turn, target));
        let batches = batches.collect::<Result<Vec<_>>>()?;
        let total = batches.iter().map(|batch| batch.kernels.len()).sum();
        let progress = Progress { done: AtomicUsize::new(0), total };
        if let Some(folder) = &self.objects {
            std::fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
        }

        let (mut earlier, mut bundle) = (
            self.out.as_ref().and_then(|out| Bundle::open(out).ok()).unwrap_or_default(),
            Bundle::new(),
        );
        let mut failures = 0;
        for batch in &batches {
            // Finds an unwritable file early, and lets an interrupted build carry on from here.
            self.out.iter().try_for_each(|out| earlier.save(out))?;
            let build = |kernel| self.build(batch, kernel, &earlier, &progress);
            let outcomes: Vec<_> = batch.kernels.iter().par_bridge().map(build).collect();
            failures += outcomes.iter().filter(|outcome| outcome.is_none()).count();
            for built in outcomes.into_iter().flatten() {
                earlier.merge(built.clone());
                bundle.merge(built);
            }
        }
        if let Some(out) = &self.out {
            bundle.save(out)?;
            println!(
                "{}: {} kernels, {} kB",
                out.display(),
                bundle.len(),
                bundle.to_bytes().len() / 1000
            );
        }
        ensure!(failures == 0, "{failures} kernels do not build");
        Ok(())
    }

    fn batch<'a>(&self, turn: usize, target: &'a Architecture) -> Result<Batch<'a>> {
        let libraries =
            [wavelane_blas::catalogue, wavelane_dnn::catalogue, wavelane_sparse::catalogue];
        let mut kernels = match &self.log {
            Some(log) => taken_for(log, target)?,
            None => libraries.iter().flat_map(|list| list(target)).collect(),
        };
        let mut seen = HashSet::new();
        kernels.retain(|kernel| kernel.name().contains(&self.only) && seen.insert(kernel.clone()));
        ensure!(!kernels.is_empty(), "no kernel for {target} has '{}' in its name", self.only);
        if let Some(count) = self.sample {
            kernels = sample::of_each_template(kernels, count.get(), turn);
        }
        Ok(Batch { target, toolchain: self.toolchain(target)?, kernels })
    }

    fn toolchain(&self, target: &Architecture) -> Result<Toolchain> {
        let is_amd = target.vendor() == Vendor::Amd;
        if is_amd && !self.hiprtc {
            let version = self.code_object_version.or(CodeObjectVersion::required_by(target));
            return Ok(Toolchain::Clang(Clang::find()?, version.unwrap_or(CodeObjectVersion::V5)));
        }
        let backend = if is_amd { Backend::Hip } else { Backend::Cuda };
        let compiler = Compiler::load(&Discovery::from_env(), backend)?.deny_warnings();
        Ok(Toolchain::RunTime(match self.code_object_version {
            Some(version) => compiler.code_object_version(version),
            None => compiler,
        }))
    }

    /// A bundle of this one kernel. Its resources or its failure are printed.
    fn build(
        &self,
        batch: &Batch<'_>,
        kernel: &Kernel,
        earlier: &Bundle,
        progress: &Progress,
    ) -> Option<Bundle> {
        let (target, code) = (batch.target, self.code(batch, kernel, earlier));
        let (done, total) = (progress.done.fetch_add(1, Ordering::Relaxed) + 1, progress.total);
        let code = code.inspect_err(|error| eprintln!("[{done}/{total}] {error:#}")).ok()?;
        let resources = Resources::of(&code).map_or(String::new(), |found| found.to_string());
        println!("[{done}/{total}] {target} {:48} {resources}", kernel.name());
        let mut bundle = Bundle::new();
        // SAFETY: a compiler made this code of this kernel for this target.
        unsafe { bundle.insert(kernel, target, code) };
        Some(bundle)
    }

    fn code(&self, batch: &Batch<'_>, kernel: &Kernel, earlier: &Bundle) -> Result<Vec<u8>> {
        let Batch { target, toolchain, .. } = batch;
        let wanted = match toolchain {
            Toolchain::Clang(_, version) => Some(*version),
            Toolchain::RunTime(_) => {
                self.code_object_version.filter(|_| target.vendor() == Vendor::Amd)
            }
        };
        let is_current = |code: &Vec<u8>| wanted.is_none() || resources::version(code) == wanted;
        let code = match (earlier.get(kernel, target).filter(is_current), toolchain) {
            (Some(code), _) => code,
            (None, Toolchain::Clang(clang, version)) => clang.compile(kernel, target, *version)?,
            (None, Toolchain::RunTime(compiler)) => compiler.compile(kernel, target)?,
        };
        if let Some(folder) = &self.objects {
            let path = folder.join(format!("{}.{target}.o", kernel.name()));
            std::fs::write(&path, &code)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(code)
    }
}

fn taken_for(log: &Path, target: &Architecture) -> Result<Vec<Kernel>> {
    let (device, cache) =
        (Device::offline(target, None)?, Cache::builder().without_offline_code().build());
    let text = std::fs::read(log).with_context(|| format!("cannot read {}", log.display()))?;
    select_for_log(&device.stream()?, &cache, &text)?
        .into_iter()
        .try_for_each(|line| line.map(drop))?;
    let mut kernels = cache.kernels(&device);
    kernels.sort_by(|a, b| a.name().cmp(b.name()));
    Ok(kernels)
}
