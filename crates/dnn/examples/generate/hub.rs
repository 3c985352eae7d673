//! Finds a model's folder, and fills it from Hugging Face the first time. That needs `curl`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::checkpoint::{INDEX, WEIGHTS, weight_files};

pub fn locate(model: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    let is_word = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
    };
    let is_name =
        model.split_once('/').is_some_and(|(owner, name)| is_word(owner) && is_word(name));
    ensure!(
        is_name,
        "'{model}' is neither a folder nor a name such as HuggingFaceTB/SmolLM2-135M-Instruct"
    );
    let folder =
        dirs::cache_dir().context("there is no cache folder")?.join("wavelane-models").join(model);
    let fetch = |file: &str| {
        download(model, file, &folder).with_context(|| {
            format!("'{model}' is no folder, and its {file} cannot be fetched; download a gated model with `hf download`, and name its folder")
        })
    };
    fetch("config.json")?;
    fetch("tokenizer.json")?;
    // A large model has several files of weights, and an index of them.
    if !folder.join(INDEX).exists() {
        fetch(WEIGHTS).or_else(|error| fetch(INDEX).map_err(|_| error))?;
    }
    weight_files(&folder)?.iter().try_for_each(|file| fetch(file))?;
    Ok(folder)
}

fn download(model: &str, file: &str, folder: &Path) -> Result<()> {
    if folder.join(file).exists() {
        return Ok(());
    }
    std::fs::create_dir_all(folder)?;
    let (url, partial) = (
        format!("https://huggingface.co/{model}/resolve/main/{file}"),
        tempfile::NamedTempFile::new_in(folder)?,
    );
    eprintln!("{url}");
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--location", "--progress-bar", &url]).stdout(partial.reopen()?);
    let status = curl.status().context("cannot run curl")?;
    ensure!(status.success(), "curl ended with {status}");
    partial.persist(folder.join(file))?;
    Ok(())
}
