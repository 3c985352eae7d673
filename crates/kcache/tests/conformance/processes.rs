//! Processes that share a cache, die in it, or have no room for it.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use wavelane_kcache::select::{Find, Policy, Reuse};
use wavelane_kcache::{Cache, Error};

use crate::cache::{answer, gpu, kernel};
use crate::faults::{cache_in, compute, filled, quick};
use crate::fill::Fill;
use crate::offline::mock_bundle;
use crate::warnings;

const FOLDER: &str = "CHILD_CACHE";
const NUMBER: &str = "CHILD_NUMBER";

/// The calling test again, in a process where [`as_child`] gives it a cache and a number.
fn child(wrapper: &[&str], folder: &Path, number: usize) -> Command {
    let program = std::env::current_exe().unwrap();
    let mut words = wrapper.iter().map(OsStr::new).chain([program.as_os_str()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.env(FOLDER, folder).env(NUMBER, number.to_string());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[track_caller]
fn expect_success(process: Child) {
    let output = process.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn as_child() -> Option<(Cache, usize)> {
    Some((cache_in(std::env::var_os(FOLDER)?), std::env::var(NUMBER).ok()?.parse().ok()?))
}

fn is_on_record(cache: &Cache, size: usize) -> bool {
    let (library, stored) = (quick(cache), Find::new().reuse(Reuse::UserRecords));
    library.1.recall(&library.0, &Fill(size), stored).unwrap().is_some()
}

/// Runs 16 processes of 16 threads on one folder, after `prepare` has had it.
fn crowd(prepare: impl FnOnce(&Path)) {
    if let Some((cache, process)) = as_child() {
        let device = gpu();
        let work = |thread: usize| {
            quick(&cache).find(1 + 16 * process + thread, Find::new()).unwrap();
            let value = process as u32 % 4;
            assert_eq!(answer(&device, &cache.load(&device, &kernel(value)).unwrap()), value);
        };
        std::thread::scope(|scope| (0..16).for_each(|it| drop(scope.spawn(move || work(it)))));
        return cache.flush().unwrap();
    }
    let parent = TempDir::new().unwrap();
    let folder = parent.path().join("shared");
    prepare(&folder);
    let children: Vec<_> = (0..16).map(|it| child(&[], &folder, it).spawn().unwrap()).collect();
    for process in children {
        expect_success(process);
    }
    let audit = cache_in(&folder).verify().unwrap();
    assert_eq!((audit.faults, audit.intact.records), (vec![], 256));
    assert!(audit.intact.kernels > 0);
}

#[test]
fn a_crowd_shares_an_empty_cache() {
    crowd(|_| {});
}

#[test]
fn a_crowd_replaces_a_damaged_cache_once() {
    crowd(|folder| {
        std::fs::create_dir(folder).unwrap();
        for name in ["kernels.sqlite", "tuning.sqlite"] {
            std::fs::write(folder.join(name), [b'x'; 5000]).unwrap();
        }
    });
}

#[test]
fn processes_killed_in_the_middle_of_writes_lose_no_committed_record() {
    if let Some((cache, first)) = as_child() {
        let library = quick(&cache);
        // Far more than it lives for, but an orphan still ends.
        for size in first..first + 10_000 {
            library.tune(size, Policy::new(), Duration::MAX).unwrap();
            println!("committed {size}");
            cache.import(&mock_bundle("gfx90a", [size as u32])).unwrap();
        }
        return;
    }
    let folder = TempDir::new().unwrap();
    let (mut committed, mut interrupted) = (Vec::<usize>::new(), 0);
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..200 {
        let first = committed.last().map_or(1, |last| last + 2);
        let mut process = child(&[], folder.path(), first).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
        let mut sizes =
            lines.filter_map(|line| line.split_once("committed ")?.1.parse::<usize>().ok());
        committed.push(sizes.next().expect("the last kill left a cache that opens"));
        std::thread::sleep(Duration::from_micros(rng.u64(..4000)));
        process.kill().unwrap();
        process.wait().unwrap();
        committed.extend(sizes);
        let journals = ["kernels.sqlite-journal", "tuning.sqlite-journal"];
        interrupted += usize::from(journals.iter().any(|name| folder.path().join(name).exists()));
    }
    assert!(interrupted > 0, "no kill fell within a write");
    let cache = cache_in(&folder);
    assert_eq!(cache.verify().unwrap().faults, [""; 0]);
    committed.retain(|&size| !is_on_record(&cache, size));
    assert_eq!(committed, [0; 0], "these were lost");
}

#[test]
#[cfg(unix)]
fn a_full_disk_costs_one_warning_and_no_record() {
    if let Some((cache, _)) = as_child() {
        // Kernel 7 is in the cache, since the compiler has no room either.
        warnings::expect_one("carrying on without", || compute(&cache));
        return assert!(matches!(cache.flush(), Err(Error::Unsaved { .. })));
    }
    let folder = filled();
    cache_in(&folder).load(&gpu(), &kernel(7)).unwrap();
    // Room for the simulator's copy of that kernel, and none past the present end of the records.
    let padding = (1000..3000).map(|size| crate::formats::hint(size, "padding"));
    cache_in(&folder).import(&padding.collect()).unwrap();
    let limited = ["sh", "-c", "trap '' XFSZ; ulimit -f 100; exec \"$0\" \"$@\""];
    expect_success(child(&limited, folder.path(), 0).spawn().unwrap());
    let cache = cache_in(&folder);
    assert_eq!(cache.verify().unwrap().faults, [""; 0]);
    assert!(is_on_record(&cache, 8));
}
