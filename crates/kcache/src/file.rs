//! Writing a user's file whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

/// As many as Linux follows.
const MOST_LINKS: usize = 40;
/// The files in a cache's folder.
pub const DATABASES: [&str; 2] = ["kernels.sqlite", "tuning.sqlite"];

/// Whether both paths lead to one existing file, by whatever names and links.
pub fn is_same(first: &Path, second: &Path) -> bool {
    let [first, second] = [first, second].map(|path| file_id::get_file_id(path).ok());
    first.is_some() && first == second
}

/// Gives a file the contents that `write` makes. If anything fails, it keeps its old ones.
///
/// The file keeps its permissions, and a symbolic link keeps pointing at it. A pipe, a device or an
/// open descriptor such as `/dev/stdout` is written to instead. A cache's databases are refused.
pub fn replace<E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<(), E>,
) -> Result<(), E> {
    let fill = |output: &mut dyn Write| {
        let mut buffered = BufWriter::new(output);
        write(&mut buffered)?;
        Ok(buffered.flush()?)
    };
    match Destination::of(path)? {
        Destination::StandardOutput => fill(&mut io::stdout()),
        Destination::StandardError => fill(&mut io::stderr()),
        Destination::Stream => fill(&mut File::options().append(true).open(path)?),
        Destination::File(file) => {
            let mut draft = draft_of(&file)?;
            fill(draft.as_file_mut())?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(file).map(drop).map_err(io::Error::from)?)
        }
    }
}

/// Finds now most of what would stop [`replace`] later, and says whether it would replace a file.
pub fn check(path: &Path) -> io::Result<bool> {
    match Destination::of(path)? {
        Destination::File(file) => draft_of(&file).map(|_| file.exists()),
        _ => Ok(false),
    }
}

enum Destination {
    /// Opened anew, it would have a position of its own, and other output would overwrite ours.
    StandardOutput,
    StandardError,
    Stream,
    /// The end of all links, which need not exist.
    File(PathBuf),
}

impl Destination {
    fn of(path: &Path) -> io::Result<Self> {
        if path.is_dir() {
            return Err(io::Error::other("it is a folder"));
        } else if is_same(path, Path::new("/dev/stdout")) {
            return Ok(Self::StandardOutput);
        } else if is_same(path, Path::new("/dev/stderr")) {
            return Ok(Self::StandardError);
        } else if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Ok(Self::Stream);
        }
        let mut path = std::path::absolute(path)?;
        for _ in 0..MOST_LINKS {
            let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
            let folder = folder.ok_or_else(|| io::Error::other("its folder does not exist"))?;
            if folder.starts_with("/proc") || folder.starts_with("/dev/fd") {
                return Ok(Self::Stream);
            } else if is_database(&path) {
                return Err(io::Error::other("that is one of a cache's own databases"));
            }
            match path.read_link() {
                Ok(target) => path = folder.join(target),
                Err(_) => return Ok(Self::File(path)),
            }
        }
        Err(io::Error::other("its symbolic links form a loop"))
    }
}

fn is_database(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let stem = ["-journal", "-wal", "-shm"].iter().find_map(|suffix| name.strip_suffix(suffix));
    DATABASES.contains(&stem.unwrap_or(&name))
}

/// An empty file beside this one, with its permissions, which is removed unless it is persisted.
fn draft_of(file: &Path) -> io::Result<tempfile::NamedTempFile> {
    // Renaming would get around a file's being read-only.
    let old = match File::options().write(true).open(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        opened => Some(opened?.metadata()?),
    };
    let draft = tempfile::Builder::new()
        .prefix(".wavelane-")
        .suffix(".part")
        .make_in(file.parent().unwrap_or(file), |path| File::create_new(path))?;
    if let Some(old) = old {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Only root may give a file away, and others may still keep its group.
            let _ = fchown(draft.as_file(), Some(old.uid()), Some(old.gid()))
                .or_else(|_| fchown(draft.as_file(), None, Some(old.gid())));
        }
        // Some file systems have no permissions.
        let _ = draft.as_file().set_permissions(old.permissions());
    }
    Ok(draft)
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn put(path: &Path, text: &str) -> io::Result<()> {
        replace(path, |output| output.write_all(text.as_bytes()))
    }

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("x");
        put(&path, "old").unwrap();
        let outcome = replace(&path, |output| {
            output.write_all(&[0; 1 << 16])?;
            Err(io::Error::from(io::ErrorKind::StorageFull))
        });
        assert_eq!(outcome.unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(fs::read_to_string(path).unwrap(), "old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn links_and_permissions_stay() {
        let folder = tempfile::tempdir().unwrap();
        let [file, link, plain, knot] =
            ["x", "link", "plain", "knot"].map(|n| folder.path().join(n));
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        symlink("x", &link).unwrap();
        put(&link, "first").unwrap();
        fs::write(&plain, "").unwrap();
        assert_eq!(mode(&file), mode(&plain));

        fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
        put(&link, "second").unwrap();
        assert!(link.is_symlink() && mode(&file) == 0o640);
        assert_eq!(fs::read_to_string(file).unwrap(), "second");

        symlink("knot", &knot).unwrap();
        assert!(put(&knot, "").unwrap_err().to_string().contains("loop"));
    }

    #[test]
    fn a_database_is_refused_by_any_name() {
        let folder = tempfile::tempdir().unwrap();
        symlink("tuning.sqlite", folder.path().join("link")).unwrap();
        for name in ["tuning.sqlite", "kernels.sqlite-wal", "link"] {
            let error = put(&folder.path().join(name), "").unwrap_err();
            assert!(error.to_string().contains("databases"), "{name}: {error}");
        }
    }
}
