//! Turning a HIP source into a shared library for the host.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::architecture::Architecture;

const HEADERS: [(&str, &str); 5] = [
    ("hipsim/runtime.h", include_str!("../include/hipsim/runtime.h")),
    ("hipsim/platform.h", include_str!("../include/hipsim/platform.h")),
    ("hipsim/chunks.h", include_str!("../include/hipsim/chunks.h")),
    ("hipsim/matrix.h", include_str!("../include/hipsim/matrix.h")),
    ("hipsim/hopper.h", include_str!("../include/hipsim/hopper.h")),
];

/// What `__global__` expands to, so that kernels can be found in the preprocessed source.
const MARKER: &str = "HIPSIM_KERNEL";

/// A code object is this, the library's length as eight bytes, and the library.
pub const MAGIC: &[u8; 8] = b"hipsim\0\0";

/// Changes with anything here that cached code depends on.
pub fn revision() -> i32 {
    let texts = HEADERS.map(|(_, text)| text).concat() + include_str!("compile.rs");
    (xxhash_rust::xxh3::xxh3_64(texts.as_bytes()) >> 33) as i32
}

/// The code object, or the compiler's log. The first file is the source.
pub fn compile(files: &[(String, String)], options: &[String]) -> Result<Vec<u8>, Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    fs::create_dir(folder.path().join("hipsim"))?;
    for (name, text) in files.iter().map(|(name, text)| (&**name, &**text)).chain(HEADERS) {
        fs::write(folder.path().join(name), text)?;
    }
    let target = options.iter().find_map(|option| option.strip_prefix("--offload-arch="));
    let wave_size = Architecture::named(target.ok_or("no --offload-arch")?).wave_size;

    let run = |arguments: &[&str]| -> Result<Vec<u8>, Box<dyn Error>> {
        let compiler = std::env::var("CXX").unwrap_or_else(|_| "c++".to_owned());
        let output = Command::new(&compiler)
            .current_dir(&folder)
            .args(["-x", "c++", "-std=c++17", "-nostdinc", "-w"])
            .args(arguments)
            .output()
            .map_err(|error| format!("cannot run {compiler}: {error}"))?;
        let log = String::from_utf8_lossy(&output.stderr);
        if output.status.success() { Ok(output.stdout) } else { Err(log.into()) }
    };

    let wave_size = format!("-DHIPSIM_WAVE_SIZE={wave_size}");
    let mut preprocess =
        vec!["-E", "-I.", "-D__HIPSIM__", &wave_size, "-include", HEADERS[0].0, &files[0].0];
    preprocess.extend(options.iter().map(String::as_str).filter(|option| option.starts_with("-D")));
    let source = String::from_utf8(run(&preprocess)?)?;
    let library = remembered(&source, || {
        fs::write(folder.path().join("whole.cpp"), source.replace(MARKER, "") + &exports(&source))?;
        let code = ["-O1", "-fno-exceptions", "-fwrapv", "-fno-strict-aliasing"];
        let link = ["-shared", "-fPIC", "-fvisibility=hidden", "whole.cpp", "-o", "kernel.so"];
        run(&[&code[..], &link].concat())?;
        Ok(fs::read(folder.path().join("kernel.so"))?)
    })?;
    Ok([&MAGIC[..], &(library.len() as u64).to_le_bytes(), &library].concat())
}

/// Architectures of one wave size, and tests with caches of their own, build the same sources. If
/// `HIPSIM_OBJECTS` names a folder, only the first of them runs the compiler.
fn remembered(
    source: &str,
    build: impl FnOnce() -> Result<Vec<u8>, Box<dyn Error>>,
) -> Result<Vec<u8>, Box<dyn Error>> {
    let Some(folder) = std::env::var_os("HIPSIM_OBJECTS") else { return build() };
    fs::create_dir_all(&folder)?;
    let key = xxhash_rust::xxh3::xxh3_128_with_seed(source.as_bytes(), revision() as u64);
    let path = Path::new(&folder).join(format!("{key:032x}"));
    let lock = fs::File::create(path.with_extension("lock"))?;
    lock.lock()?;
    fs::read(&path).or_else(|_| {
        let (library, partial) = (build()?, path.with_extension("partial"));
        fs::write(&partial, &library).and_then(|()| fs::rename(&partial, &path))?;
        Ok(library)
    })
}

/// An exported `hipsim_NAME` for each kernel, which knows the kernel's parameters.
fn exports(source: &str) -> String {
    let is_boundary = |c: char| !c.is_alphanumeric() && c != '_';
    let names = source.split(MARKER).skip(1).filter_map(|declaration| {
        declaration.split_once('(')?.0.rsplit(is_boundary).find(|word| !word.is_empty())
    });
    let export = |name| {
        format!(
            "extern \"C\" __attribute__((visibility(\"default\"))) \
             const hipsim::Entry hipsim_{name} = hipsim::describe<{name}>({name});\n"
        )
    };
    names.map(export).collect()
}
