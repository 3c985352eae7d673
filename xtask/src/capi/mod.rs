//! Linking and installing the C libraries.

mod sources;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo;

const CRATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/capi");
const HEADERS: [&str; 3] = ["rocblas.h", "rocblas-types.h", "rocblas-numbers.h"];
const NETLIB_SYMBOLS: &str =
    "[sdcz]*_; i[sdcz]amax*_; cblas_*; xerbla*_; lsame_; RowMajorStrg; CBLAS_CallFromC";

/// What one ROCm release calls the two libraries.
struct Release {
    rocblas: u32,
    rocblas_minor: u32,
    hipblas: u32,
}

/// ROCm 6 and 7. A new program links the first, whose functions the header declares.
const RELEASES: [Release; 2] = [
    Release { rocblas: 4, rocblas_minor: 4, hipblas: 2 },
    Release { rocblas: 5, rocblas_minor: 0, hipblas: 3 },
];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("place").required(true))]
pub struct Task {
    /// Installs into this folder's lib and include
    #[arg(long, group = "place")]
    prefix: Option<PathBuf>,
    /// Writes the libraries and the headers into this one folder
    #[arg(long, group = "place")]
    out: Option<PathBuf>,
    /// Also builds the C tests into checks/, with a run.sh that needs no compiler. They take
    /// Debian's libblas3 along
    #[arg(long, conflicts_with = "prefix")]
    checks: bool,
}

impl Task {
    pub fn with_checks(out: &Path) -> Self {
        Self { prefix: None, out: Some(out.to_owned()), checks: true }
    }

    pub fn run(self) -> Result<()> {
        let built = cargo::build("build", &["--release", "--package=wavelane-capi"])?;
        self.install(&cargo::find(&built, "wavelane_capi")?)
    }

    fn install(self, archive: &Path) -> Result<()> {
        let root =
            std::path::absolute(self.prefix.as_ref().or(self.out.as_ref()).context("no folder")?)?;
        let [lib, include] = ["lib", "include"]
            .map(|name| if self.prefix.is_some() { root.join(name) } else { root.clone() });
        let folders = Folders { lib, include, work: tempfile::tempdir()? };
        folders.write_headers()?;
        folders.link_libraries(archive)?;
        folders.write_pkg_config()?;
        if self.checks {
            folders.build_checks()?;
        }
        println!(
            "wrote libblas.so.3, librocblas.so.4, librocblas.so.5 and hipblas/ into {}",
            folders.lib.display()
        );
        Ok(())
    }
}

struct Folders {
    lib: PathBuf,
    include: PathBuf,
    work: tempfile::TempDir,
}

fn source(path: &str) -> PathBuf {
    Path::new(CRATE).join(path)
}

fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all);
    written
        .and_then(|()| fs::write(path, contents))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().to_string_lossy().into_owned();
    let status = command.status().with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

impl Folders {
    fn compiler(&self, output: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
        command.current_dir(&self.work).args(["-fPIC", "-Wall", "-I.", "-I"]).arg(&self.include);
        command.arg("-o").arg(output);
        command
    }

    fn generate(&self, name: &str, text: String) -> Result<()> {
        write(&self.work.path().join(name), text)
    }

    fn write_headers(&self) -> Result<()> {
        // Programs include them by either path.
        for folder in [self.include.clone(), self.include.join("rocblas")] {
            write(&folder.join("rocblas-functions.h"), sources::declarations())?;
            for name in HEADERS {
                write(&folder.join(name), fs::read(source("include").join(name))?)?;
            }
        }
        Ok(())
    }

    /// Begins the link of a library that exports only these patterns.
    fn linker(&self, folder: &Path, soname: &str, exported: &str) -> Result<Command> {
        fs::create_dir_all(folder)?;
        self.generate("exports", format!("{{ global: {exported}; local: *; }};"))?;
        let mut command = self.compiler(folder.join(soname));
        // Our threads and exit handlers outlive a `dlclose`.
        command.args([
            "-shared",
            "-s",
            "-Wl,--gc-sections,--version-script=exports,-z,defs,-z,nodelete",
        ]);
        command.arg(format!("-Wl,-soname,{soname}"));
        Ok(command)
    }

    fn link_libraries(&self, archive: &Path) -> Result<()> {
        let with_rust = |command: &mut Command| {
            command.arg("-Wl,--whole-archive").arg(archive).arg("-Wl,--no-whole-archive");
            run(command.args(["-lpthread", "-ldl", "-lm"]))
        };
        with_rust(&mut self.linker(&self.lib, "libblas.so.3", NETLIB_SYMBOLS)?)?;

        self.generate("routines.c", sources::entry_points())?;
        self.generate("hipblas-functions.h", sources::hipblas_functions())?;
        // They only move their arguments, so optimising would cost seconds and gain nothing.
        run(self.compiler("routines.o").args(["-c", "routines.c"]))?;
        for Release { rocblas, rocblas_minor, hipblas } in RELEASES {
            let soname = format!("librocblas.so.{rocblas}");
            let version = format!("-DVERSION=\"{rocblas}.{rocblas_minor}.0\"");
            let mut linker = self.linker(&self.lib, &soname, "rocblas_*")?;
            with_rust(linker.args([&version, "routines.o"]).arg(source("c/version.c")))?;

            // It has only a few of hipBLAS's functions, so it must not hide the real one unasked.
            let (folder, name) = (self.lib.join("hipblas"), format!("libhipblas.so.{hipblas}"));
            let mut linker = self.linker(&folder, &name, "hipblas*")?;
            linker.args(["-O2", &format!("-DMAJOR={hipblas}"), "-Wl,-rpath,$ORIGIN/.."]);
            run(linker.arg(source("c/hipblas.c")).arg(self.lib.join(soname)))?;
        }
        for (link, file) in [("libblas.so", "libblas.so.3"), ("librocblas.so", "librocblas.so.4")] {
            run(Command::new("ln").args(["-sf", file]).arg(self.lib.join(link)))?;
        }
        Ok(())
    }

    fn write_pkg_config(&self) -> Result<()> {
        let [lib, include] =
            [&self.lib, &self.include].map(|it| it.display().to_string().replace(' ', "\\ "));
        for (name, version) in [("blas", "3.12.1"), ("rocblas", "4.4.0")] {
            let text = format!(
                "libdir={lib}\nincludedir={include}\n\nName: {name}\nDescription: Wavelane as {name}\n\
                 Version: {version}\nLibs: -L${{libdir}} -l{name}\nCflags: -I${{includedir}}\n"
            );
            write(&self.lib.join(format!("pkgconfig/{name}.pc")), text)?;
        }
        Ok(())
    }

    fn build_checks(&self) -> Result<()> {
        let folder = self.lib.join("checks");
        let system = format!("/usr/lib/{}-linux-gnu/blas/libblas.so.3", std::env::consts::ARCH);
        let reference = fs::read(&system).with_context(|| format!("cannot read {system}"))?;
        write(&folder.join("reference-blas.so"), reference)?;
        fs::copy(source("tests/run.sh"), folder.join("run.sh"))?;
        self.generate("cases.h", sources::test_cases())?;
        for name in ["every_routine", "rocblas", "hipblas"] {
            let mut compiler = self.compiler(folder.join(name));
            compiler.args(["-s", "-Werror"]).arg(source(&format!("tests/{name}.c")));
            compiler.args(["-Wl,--as-needed,-rpath,$ORIGIN/..", "-L"]).arg(&self.lib);
            run(compiler.args(["-lrocblas", "-ldl", "-lm", "-lpthread"]))?;
        }
        Ok(())
    }
}
