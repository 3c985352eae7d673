use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use wavelane_hal::{Architecture, Backend, Discovery, Vendor};
use wavelane_kcache::{Bundle, Compiler, Kernel};

use crate::clang::Clang;

#[derive(clap::Args)]
pub struct Task {
    /// The targets, such as gfx942,sm_90a
    #[arg(long, required = true, value_delimiter = ',')]
    arch: Vec<String>,
    /// The bundle to write. Kernels that it already holds are not built again
    #[arg(long)]
    out: PathBuf,
    /// Builds only the kernels whose names contain this
    #[arg(long, default_value = "")]
    only: String,
    /// Builds for AMD with hiprtc instead of clang
    #[arg(long)]
    hiprtc: bool,
    /// Also writes each kernel to a file in this folder, for a disassembler
    #[arg(long)]
    objects: Option<PathBuf>,
}

enum Toolchain {
    Clang(Clang),
    RunTime(Compiler),
}

impl Task {
    pub fn run(self) -> Result<()> {
        let (earlier, mut bundle) = (Bundle::open(&self.out).unwrap_or_default(), Bundle::new());
        let mut failures = 0;
        for target in self.arch.iter().map(Architecture::new) {
            let (toolchain, kernels) = (self.toolchain(&target)?, self.catalogue(&target));
            ensure!(!kernels.is_empty(), "no kernel for {target} has '{}' in its name", self.only);
            let build = |kernel: &Kernel| match (earlier.get(kernel, &target), &toolchain) {
                (Some(code), _) => Ok(code.to_vec()),
                (None, Toolchain::Clang(clang)) => clang.compile(kernel, &target),
                (None, Toolchain::RunTime(compiler)) => Ok(compiler.compile(kernel, &target)?),
            };
            let codes: Vec<Result<_>> = kernels.par_iter().map(build).collect();
            let bytes: usize = codes.iter().flatten().map(Vec::len).sum();
            println!("{target}: {} kernels, {} kB", codes.len(), bytes / 1000);
            for (kernel, code) in kernels.iter().zip(codes) {
                let Ok(code) = code.inspect_err(|error| eprintln!("{error:#}")) else {
                    failures += 1;
                    continue;
                };
                if let Some(folder) = &self.objects {
                    std::fs::create_dir_all(folder)?;
                    std::fs::write(folder.join(format!("{}.{target}.o", kernel.name())), &code)?;
                }
                // SAFETY: a compiler made this code of this kernel for this target.
                unsafe { bundle.insert(kernel, &target, code) };
            }
        }
        std::fs::write(&self.out, bundle.to_bytes())
            .with_context(|| format!("cannot write {}", self.out.display()))?;
        ensure!(failures == 0, "{failures} kernels do not compile");
        Ok(())
    }

    fn toolchain(&self, target: &Architecture) -> Result<Toolchain> {
        let backend = match target.vendor() {
            Vendor::Amd if !self.hiprtc => return Clang::find().map(Toolchain::Clang),
            Vendor::Amd => Backend::Hip,
            Vendor::Nvidia => Backend::Cuda,
            _ => bail!("'{target}' is not a GPU target such as gfx942 or sm_90a"),
        };
        Ok(Toolchain::RunTime(Compiler::load(&Discovery::from_env(), backend)?.deny_warnings()))
    }

    fn catalogue(&self, target: &Architecture) -> Vec<Kernel> {
        let libraries =
            [wavelane_blas::catalogue, wavelane_dnn::catalogue, wavelane_sparse::catalogue];
        let mut seen = HashSet::new();
        let kernels = libraries.iter().flat_map(|catalogue| catalogue(target));
        kernels
            .filter(|kernel| {
                kernel.name().contains(&self.only) && seen.insert(kernel.name().to_owned())
            })
            .collect()
    }
}
