use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::cargo;

const HEADER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/capi/include/rocblas.h");

#[derive(Clone, Copy)]
pub struct Library {
    feature: &'static str,
    pub file: &'static str,
}

const NETLIB: Library = Library { feature: "netlib", file: "libblas.so.3" };
pub const ROCBLAS: Library = Library { feature: "rocblas", file: "librocblas.so" };

pub fn build(Library { feature, file }: Library) -> Result<PathBuf> {
    // Without a soname, a program linked against the file would record its path.
    let soname = format!("-Clink-arg=-Wl,-soname,{file}");
    let features = format!("--features=sqlite,{feature}");
    let package = ["--release", "--package=wavelane-capi", "--no-default-features"];
    let built = cargo::build("rustc", &[&package[..], &[&features, "--", &soname]].concat())?;
    cargo::find(&built, "wavelane_capi")
}

#[derive(clap::Args)]
pub struct Task {
    /// The folder to write the libraries and the header into
    #[arg(long)]
    out: PathBuf,
}

impl Task {
    pub fn run(self) -> Result<()> {
        let headers = self.out.join("rocblas");
        fs::create_dir_all(&headers)?;
        for library in [NETLIB, ROCBLAS] {
            fs::copy(build(library)?, self.out.join(library.file))?;
        }
        // Programs include it by either path.
        for folder in [&self.out, &headers] {
            fs::copy(HEADER, folder.join("rocblas.h"))?;
        }
        println!("wrote libblas.so.3, librocblas.so and rocblas.h into {}", self.out.display());
        Ok(())
    }
}
