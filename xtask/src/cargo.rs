//! Building parts of the workspace, and finding what was built.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub struct Artifact {
    /// The folder that the package is in, such as `blas`.
    pub package: String,
    pub target: String,
    /// As cargo names it: `test`, `example`, `bin` and so on.
    pub kind: String,
    pub path: PathBuf,
}

/// Runs cargo, and lists the executables and C libraries that it made.
pub fn build(subcommand: &str, arguments: &[&str]) -> Result<Vec<Artifact>> {
    let output = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .args([subcommand, "--quiet", "--message-format=json-render-diagnostics"])
        .args(arguments)
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "cargo {subcommand} {} failed", arguments.join(" "));
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    Ok(messages.map_while(Result::ok).filter_map(|message| artifact(&message)).collect())
}

fn artifact(message: &Value) -> Option<Artifact> {
    let files = message["filenames"].as_array()?.iter().filter_map(Value::as_str);
    let mut libraries = files
        .filter(|file| [std::env::consts::DLL_SUFFIX, ".a"].iter().any(|it| file.ends_with(it)));
    let manifest = PathBuf::from(message["manifest_path"].as_str()?);
    Some(Artifact {
        package: manifest.parent()?.file_name()?.to_str()?.to_owned(),
        target: message["target"]["name"].as_str()?.to_owned(),
        kind: message["target"]["kind"][0].as_str()?.to_owned(),
        path: message["executable"].as_str().or_else(|| libraries.next())?.into(),
    })
}

pub fn find(artifacts: &[Artifact], target: &str) -> Result<PathBuf> {
    let found = artifacts.iter().find(|artifact| artifact.target == target);
    found
        .map(|artifact| artifact.path.clone())
        .with_context(|| format!("cargo did not build {target}"))
}
