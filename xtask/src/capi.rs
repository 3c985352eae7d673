use std::path::PathBuf;

use anyhow::Result;

use crate::cargo;

const NAME: &str = "libblas.so.3";

#[derive(clap::Args)]
pub struct Task {
    /// The folder to write the library into
    #[arg(long)]
    out: PathBuf,
}

impl Task {
    pub fn run(self) -> Result<()> {
        // Without a soname, a program linked against the file would record its path.
        let soname = format!("-Clink-arg=-Wl,-soname,{NAME}");
        let built =
            cargo::build("rustc", &["--release", "--package", "wavelane-capi", "--", &soname])?;
        std::fs::create_dir_all(&self.out)?;
        std::fs::copy(cargo::find(&built, "wavelane_capi")?, self.out.join(NAME))?;
        println!("wrote {}", self.out.join(NAME).display());
        Ok(())
    }
}
