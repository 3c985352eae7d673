//! A cache's folder: who may write it, and what its faults have cost so far.

use std::fmt;
use std::fs::{DirBuilder, File, Metadata, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

/// How long computations wait for a lock, until one has waited in vain.
const BRIEF_WAIT: Duration = Duration::from_millis(750);
/// What SQLite keeps beside a database, and then the database itself.
const SUFFIXES: [&str; 4] = ["-journal", "-wal", "-shm", ""];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rights {
    Read,
    ReadWrite,
}

/// Its files share one warning and one wait, since they tend to fail together.
pub(super) struct Folder {
    pub path: PathBuf,
    pub rights: Rights,
    has_warned: AtomicBool,
    has_waited: AtomicBool,
}

impl Folder {
    pub fn new(path: &Path, rights: Rights) -> Arc<Self> {
        let (has_warned, has_waited) = Default::default();
        Arc::new(Self { path: path.to_owned(), rights, has_warned, has_waited })
    }

    pub fn warn(&self, message: fmt::Arguments<'_>) {
        let is_first = !self.has_warned.swap(true, Ordering::Relaxed);
        log::log!(if is_first { log::Level::Warn } else { log::Level::Debug }, "{message}");
    }

    pub fn patience(&self) -> Duration {
        if self.has_waited.load(Ordering::Relaxed) { Duration::ZERO } else { BRIEF_WAIT }
    }

    pub fn lose_patience(&self) {
        self.has_waited.store(true, Ordering::Relaxed);
    }

    /// Cached kernels are code, so nobody else may be able to write the folder or the file.
    pub fn prepare(&self, file: &Path) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.path)?;
        for path in [&self.path, file] {
            if let Some(flaw) = path.metadata().ok().and_then(|found| exposure(&found)) {
                return Err(io::Error::other(format!("{} is not trusted: {flaw}", path.display())));
            }
        }
        Ok(())
    }

    /// Renames a damaged file, or with no new name deletes it, unless another process already has.
    pub fn displace(
        &self,
        file: &Path,
        damaged: Option<Identity>,
        new_name: Option<&Path>,
        wait: Duration,
    ) -> io::Result<()> {
        let (lock, start) = (File::create(self.path.join("repair.lock"))?, Instant::now());
        // Where the file system has no locks, the check below must do alone.
        while let Err(TryLockError::WouldBlock) = lock.try_lock() {
            if start.elapsed() >= wait {
                self.lose_patience();
                return Err(io::Error::other("another process is repairing it"));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        if Identity::of(file) != damaged {
            return Ok(());
        }
        for suffix in SUFFIXES {
            let moved = match new_name {
                Some(name) => std::fs::rename(extended(file, suffix), extended(name, suffix)),
                None => std::fs::remove_file(extended(file, suffix)),
            };
            moved.or_else(|e| if e.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(e) })?;
        }
        Ok(())
    }
}

pub(super) fn extended(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Tells a file from a later one of the same name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Identity {
    created: Option<SystemTime>,
    #[cfg(unix)]
    inode: u64,
}

impl Identity {
    pub fn of(file: &Path) -> Option<Self> {
        let metadata = file.metadata().ok()?;
        Some(Self {
            created: metadata.created().ok(),
            #[cfg(unix)]
            inode: std::os::unix::fs::MetadataExt::ino(&metadata),
        })
    }
}

#[cfg(unix)]
fn exposure(metadata: &Metadata) -> Option<&'static str> {
    use std::os::unix::fs::MetadataExt;
    const ROOT: u32 = 0;
    // SAFETY: these calls have no arguments and cannot fail.
    let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
    // Many systems give each user a group of one, and let it write whatever the user makes.
    let is_private_group = user != ROOT && group == user && metadata.gid() == group;
    if ![user, ROOT].contains(&metadata.uid()) {
        Some("it belongs to another user")
    } else if metadata.mode() & if is_private_group { 0o002 } else { 0o022 } != 0 {
        Some("other users can write it, which `chmod go-w` mends")
    } else {
        None
    }
}

/// Windows keeps a user's cache folder private by inheritance.
#[cfg(not(unix))]
fn exposure(_metadata: &Metadata) -> Option<&'static str> {
    None
}
