use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::cargo;

const HEADER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/capi/include/rocblas.h");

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
        for (feature, name) in [("netlib", "libblas.so.3"), ("rocblas", "librocblas.so")] {
            // Without a soname, a program linked against the file would record its path.
            let soname = format!("-Clink-arg=-Wl,-soname,{name}");
            let features = format!("--features=sqlite,{feature}");
            let package = ["--release", "--package=wavelane-capi", "--no-default-features"];
            let built =
                cargo::build("rustc", &[&package[..], &[&features, "--", &soname]].concat())?;
            fs::copy(cargo::find(&built, "wavelane_capi")?, self.out.join(name))?;
        }
        // Programs include it by either path.
        for folder in [&self.out, &headers] {
            fs::copy(HEADER, folder.join("rocblas.h"))?;
        }
        println!("wrote libblas.so.3, librocblas.so and rocblas.h into {}", self.out.display());
        Ok(())
    }
}
