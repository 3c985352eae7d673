//! What a command reads, and so what it may not write.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use wavelane_kcache::verify::Comparison;
use wavelane_kcache::{Cache, file};

/// How the run ended that made a file's contents.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Passed,
    /// Such contents are there to look into, but replace nothing.
    Failed,
}

impl Ending {
    pub fn passed_if(has_passed: bool) -> Self {
        if has_passed { Self::Passed } else { Self::Failed }
    }

    pub fn of(comparison: &Option<Comparison>) -> Self {
        Self::passed_if(comparison.as_ref().is_none_or(Comparison::passed))
    }
}

pub struct Files {
    inputs: RefCell<BTreeSet<PathBuf>>,
}

impl Files {
    /// Every command reads the cache, and the bundles that the environment names.
    pub fn new(cache: &Cache) -> Self {
        let bundles = std::env::var_os("WAVELANE_BUNDLES").unwrap_or_default();
        let databases = cache.folder().map(|folder| file::DATABASES.map(|name| folder.join(name)));
        let inputs = std::env::split_paths(&bundles).chain(databases.into_iter().flatten());
        Self { inputs: RefCell::new(inputs.collect()) }
    }

    pub fn add_input(&self, path: &Path) {
        self.inputs.borrow_mut().insert(path.to_owned());
    }

    pub fn inputs(&self) -> Vec<PathBuf> {
        self.inputs.borrow().iter().cloned().collect()
    }

    /// Finds a bad path before the work, and not after it. Says whether a file would be replaced.
    pub fn check_output(&self, path: &Path) -> Result<bool> {
        let check = || {
            // A terminal may well be both read and written.
            let is_it = |input: &&PathBuf| input.is_file() && file::is_same(input, path);
            if let Some(input) = self.inputs.borrow().iter().find(is_it) {
                bail!("it is {}, which this command reads", input.display());
            }
            Ok(file::check(path)?)
        };
        check().with_context(|| unwritable(path))
    }

    /// Says whether it has written the file.
    pub fn write(
        &self,
        path: &Path,
        ending: Ending,
        write: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<bool> {
        if self.check_output(path)? && ending == Ending::Failed {
            log::warn!("{} is unchanged, since the run failed", path.display());
            return Ok(false);
        }
        write(path).map(|()| true).with_context(|| unwritable(path))
    }
}

pub fn unwritable(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
