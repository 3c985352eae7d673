//! A cache that cannot be used costs one warning and a moment, and never a result.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use tempfile::TempDir;
use wavelane_kcache::select::{Basis, Find, Policy};
use wavelane_kcache::{Bundle, Cache, Error};

use crate::cache::{answer, gpu, kernel};
use crate::fill::{Library, QUICK};
use crate::formats::hint;
use crate::offline::{bare_device, mock_bundle};
use crate::warnings;

const FILES: [&str; 2] = ["kernels.sqlite", "tuning.sqlite"];

pub fn cache_in(folder: impl AsRef<Path>) -> Cache {
    Cache::builder().folder(folder.as_ref()).build()
}

pub fn quick(cache: &Cache) -> Library {
    Library::on(&wavelane_kcache::hal::Device::cpu(), cache.clone(), &[&QUICK])
}

/// A folder with kernel 1 for an offline gfx90a, and a tuning record for size 8.
pub fn filled() -> TempDir {
    let folder = TempDir::new().unwrap();
    let cache = cache_in(&folder);
    cache.import(&mock_bundle("gfx90a", [1])).unwrap();
    quick(&cache).tune(8, Policy::new(), Duration::MAX).unwrap();
    folder
}

/// Reads and writes both files, and checks the results.
pub fn compute(cache: &Cache) {
    let (device, library) = (gpu(), quick(cache));
    assert_eq!(library.choice(8, Policy::new()), "quick");
    assert_eq!(answer(&device, &cache.load(&device, &kernel(7)).unwrap()), 7);
    assert_eq!(library.find(100, Find::new()).unwrap()[0].basis, Basis::Measurement);
    assert_eq!(library.basis(100), Basis::UserRecord);
}

/// Whether the kernel and the record of [`filled`] are served.
fn serves(cache: &Cache) -> [bool; 2] {
    [
        cache.load(&bare_device("gfx90a", None), &kernel(1)).is_ok(),
        quick(cache).basis(8).is_record(),
    ]
}

fn rewrite(folder: &TempDir, change: impl Fn(&mut Vec<u8>)) -> [Vec<u8>; 2] {
    FILES.map(|name| {
        let mut bytes = fs::read(folder.path().join(name)).unwrap();
        change(&mut bytes);
        fs::write(folder.path().join(name), &bytes).unwrap();
        bytes
    })
}

fn contents(folder: &TempDir) -> [Vec<u8>; 2] {
    FILES.map(|name| fs::read(folder.path().join(name)).unwrap())
}

fn set_aside(folder: &TempDir) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_string_lossy().contains(".damaged")).collect()
}

#[test]
fn a_damaged_cache_starts_afresh_and_its_tuning_file_is_set_aside() {
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.fill(b'x'),
        |bytes| bytes[100..].fill(0xff),
    ];
    for damage in damages {
        let folder = filled();
        let [_, records] = rewrite(&folder, damage);
        assert_eq!(cache_in(&folder).verify().unwrap().faults.len(), 2);
        assert!(set_aside(&folder).is_empty(), "verifying repairs nothing");

        warnings::expect_one("it is kept as", || compute(&cache_in(&folder)));
        let kept: Vec<_> = set_aside(&folder).iter().map(|path| fs::read(path).unwrap()).collect();
        assert!(kept == [records]);
        let audit = cache_in(&folder).verify().unwrap();
        assert_eq!((audit.faults, audit.intact.kernels, audit.intact.records), (vec![], 1, 1));
    }
}

#[test]
fn an_entry_that_fails_its_checksum_is_never_used() {
    let folder = filled();
    assert_eq!(serves(&cache_in(&folder)), [true; 2]);
    let changes = ["UPDATE kernels SET code = 'other'", "UPDATE records SET outcome = '1'"];
    for (name, change) in FILES.iter().zip(changes) {
        Connection::open(folder.path().join(name)).unwrap().execute(change, []).unwrap();
    }
    warnings::expect_one("checksum", || assert_eq!(serves(&cache_in(&folder)), [false; 2]));
    assert_eq!(cache_in(&folder).verify().unwrap().faults.len(), 2);
    assert_eq!(cache_in(&folder).prune(u64::MAX).unwrap().kernels, 1);
    assert_eq!(
        (cache_in(&folder).verify().unwrap().faults.len(), set_aside(&folder).len()),
        (0, 1)
    );
}

#[test]
fn what_can_be_read_of_a_damaged_tuning_file_is_carried_over() {
    const PAGE: usize = 4096;
    let damages: [fn(&mut Vec<u8>); 2] =
        [|bytes| bytes.truncate(bytes.len() - PAGE), |bytes| bytes[6 * PAGE..7 * PAGE].fill(0xff)];
    for damage in damages {
        let folder = TempDir::new().unwrap();
        let cache = cache_in(&folder);
        cache.import(&(1..=1000).map(|size| hint(size, "family")).collect()).unwrap();
        let file = folder.path().join(FILES[1]);
        let mut bytes = fs::read(&file).unwrap();
        damage(&mut bytes);
        fs::write(&file, bytes).unwrap();

        warnings::expect_one("were recovered", || assert_eq!(cache.prune(0).unwrap().hints, 0));
        let audit = cache.verify().unwrap();
        // A page holds fewer than a hundred.
        assert!(audit.faults.is_empty() && (900..1000).contains(&audit.intact.hints), "{audit:?}");
        assert_eq!(
            Bundle::from_tuning_file(&set_aside(&folder)[0]).unwrap().contents(),
            audit.intact
        );
    }
}

#[test]
fn a_locked_cache_is_waited_for_once_and_its_records_are_saved_later() {
    let folder = filled();
    let locks = FILES.map(|name| Connection::open(folder.path().join(name)).unwrap());
    locks.iter().for_each(|lock| lock.execute_batch("BEGIN EXCLUSIVE").unwrap());
    let cache = cache_in(&folder);
    let (library, device) = (quick(&cache), bare_device("gfx90a", None));
    warnings::expect_one("locked", || {
        let start = Instant::now();
        for size in 1..=20 {
            assert!(cache.load(&device, &kernel(size)).is_err());
            library.find(size as usize * 10, Find::new()).unwrap();
        }
        // One wait is 0.75 s. The rest is for a busy machine, and well short of a wait each.
        assert!((700..5000).contains(&start.elapsed().as_millis()), "{:?}", start.elapsed());
        compute(&cache);
    });
    drop(locks);
    cache.flush().unwrap();
    assert_eq!(cache.contents().unwrap().records, 21);
}

#[test]
fn a_read_only_cache_still_serves_what_it_holds() {
    // Unlike a file's mode, this binds the superuser too.
    const WRITE_VERSION: usize = 18;
    let folder = filled();
    let before = rewrite(&folder, |bytes| bytes[WRITE_VERSION] = 3);
    let cache = cache_in(&folder);
    warnings::expect_one("readonly", || {
        compute(&cache);
        assert_eq!(serves(&cache), [true; 2]);
    });
    assert!(matches!(cache.flush(), Err(Error::Unsaved { .. })));
    assert!(contents(&folder) == before);
}

#[test]
fn a_folder_that_cannot_be_made_leaves_everything_in_memory() {
    let file = tempfile::NamedTempFile::new().unwrap();
    warnings::expect_one("carrying on without", || compute(&cache_in(file.path().join("below"))));
}

#[test]
fn a_cache_from_a_later_release_is_left_untouched() {
    let folder = filled();
    for name in FILES {
        Connection::open(folder.path().join(name))
            .unwrap()
            .pragma_update(None, "user_version", 99)
            .unwrap();
    }
    let (before, cache) = (contents(&folder), cache_in(&folder));
    warnings::expect_one("format 99 from a later release", || compute(&cache));
    assert!(cache.flush().is_err() && cache.prune(0).is_err() && cache.export().is_err());
    assert!(contents(&folder) == before && set_aside(&folder).is_empty());
}

#[test]
fn a_cache_that_is_deleted_while_in_use_is_made_again() {
    let folder = filled();
    let cache = cache_in(&folder);
    assert_eq!(serves(&cache), [true; 2]);
    fs::remove_dir_all(&folder).unwrap();
    assert_eq!(warnings::during(|| compute(&cache)), [""; 0]);
    let contents = cache.contents().unwrap();
    assert_eq!((contents.kernels, contents.records), (1, 1));
}

#[test]
#[cfg(unix)]
fn a_new_folder_is_private_and_one_that_others_can_write_is_not_trusted() {
    use std::os::unix::fs::PermissionsExt;
    let folder = filled();
    let new = folder.path().join("new");
    cache_in(&new).import(&mock_bundle("gfx90a", [1])).unwrap();
    assert_eq!(new.metadata().unwrap().permissions().mode() & 0o777, 0o700);

    let chmod =
        |path: &Path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    chmod(folder.path(), 0o1777);
    let (before, cache) = (contents(&folder), cache_in(&folder));
    warnings::expect_one("other users can write it", || {
        assert_eq!(serves(&cache), [false; 2]);
        compute(&cache);
    });
    assert!(contents(&folder) == before);

    chmod(folder.path(), 0o755);
    chmod(&folder.path().join(FILES[0]), 0o666);
    warnings::expect_one("not trusted", || assert_eq!(serves(&cache_in(&folder)), [false, true]));
}

#[test]
fn the_journal_needs_no_shared_memory_as_network_file_systems_require() {
    let folder = filled();
    for name in FILES {
        let database = Connection::open(folder.path().join(name)).unwrap();
        let mode: String =
            database.pragma_query_value(None, "journal_mode", |row| row.get(0)).unwrap();
        assert_eq!(mode, "delete");
    }
}
