//! Files that each version of each format wrote. They are never regenerated: a new format adds its
//! own, with `cargo test -p wavelane-kcache -- --ignored write_fixtures`.

use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;
use testkit::Simulator;
use wavelane_kcache::hal::Architecture;
use wavelane_kcache::select::{Basis, Policy, Problem, Verdict};
use wavelane_kcache::{Bundle, Cache, Error, Hint};

use crate::cache::kernel;
use crate::faults::cache_in;
use crate::fill::{FILLERS, Fill, Library};
use crate::offline::{bare_device, mock_bundle};

/// Those of the simulator, on which the records were made.
const COMPUTE_UNITS: u32 = 4;

struct Fixture {
    kernels: &'static [u8],
    tuning: &'static [u8],
    bundle: &'static [u8],
}

const FIXTURES: &[Fixture] = &[Fixture {
    kernels: include_bytes!("../fixtures/1/kernels.sqlite"),
    tuning: include_bytes!("../fixtures/1/tuning.sqlite"),
    bundle: include_bytes!("../fixtures/1/export.bundle"),
}];

impl Fixture {
    fn folder(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("kernels.sqlite"), self.kernels).unwrap();
        std::fs::write(folder.path().join("tuning.sqlite"), self.tuning).unwrap();
        folder
    }
}

pub fn hint(size: usize, family: &str) -> Hint {
    let (target, time) = (Architecture::new("gfx942"), Duration::from_micros(5));
    Hint::new(&target, 304, Fill(size).signature(), family, time)
}

fn library(cache: Cache, compute_units: u32) -> Library {
    Library::on(&bare_device("gfx942", Some(compute_units)), cache, &[&FILLERS])
}

#[track_caller]
fn check_whole(cache: Cache, basis: Basis) {
    cache.load(&bare_device("gfx942", None), &kernel(1)).unwrap();
    assert_eq!(cache.offline_kernels(), mock_bundle("gfx942", [1]));
    let library = library(cache, COMPUTE_UNITS);
    assert_eq!(library.basis(8), basis);
    assert!(library.explain(8).to_string().contains("gave a wrong result"));
    assert_eq!(library.winner(100), ("fill/hungry".into(), Verdict::Chosen(Basis::Hint)));
}

#[test]
fn every_stored_format_opens_whole() {
    for fixture in FIXTURES {
        let (folder, bundle) = (fixture.folder(), Bundle::from_bytes(fixture.bundle).unwrap());
        let audit = cache_in(&folder).verify().unwrap();
        assert_eq!((audit.faults, audit.intact.records, audit.intact.hints), (vec![], 5, 1));
        assert_eq!(
            cache_in(&folder).export_records().unwrap().contents().records,
            bundle.contents().records
        );
        check_whole(cache_in(&folder), Basis::UserRecord);
        check_whole(Cache::builder().bundle(bundle).build(), Basis::InstalledRecord);
    }
}

#[test]
fn only_installed_records_serve_another_count_of_compute_units() {
    let folder = FIXTURES[0].folder();
    assert_eq!(library(cache_in(&folder), 304).basis(8), Basis::Estimate);
    let installed = library(Cache::builder().installed_records(folder.path()).build(), 304);
    assert_eq!(installed.basis(8), Basis::InstalledRecord);
    assert_eq!(
        installed.explain(8).notes,
        ["the installed records are for [8] on 4 compute units"]
    );
    let other = Library::on(&bare_device("gfx90a", None), installed.0.cache().clone(), &[&FILLERS]);
    assert_eq!(other.basis(8), Basis::Estimate);
}

#[test]
fn a_bundle_that_is_cut_changed_or_of_a_later_format_is_refused() {
    const VERSION: usize = 16;
    let bytes = FIXTURES[0].bundle;
    let refusal = |bytes: &[u8]| match Bundle::from_bytes(bytes) {
        Err(Error::Bundle { reason, .. }) => reason,
        other => panic!("{other:?}"),
    };
    let with = |position: usize, new: &[u8]| {
        [&bytes[..position], new, &bytes[position + new.len()..]].concat()
    };
    for position in 0..bytes.len() {
        refusal(&bytes[..position]);
        refusal(&with(position, &[bytes[position] ^ 0x80]));
    }
    assert!(refusal(&with(VERSION, &[99])).contains("format 99"));
    // Neither a count nor a length is believed enough to allocate for it.
    for field in [VERSION + 4, VERSION + 8] {
        assert_eq!(refusal(&with(field, &[0xff; 4])), "it ends too soon");
    }
    #[cfg(unix)]
    assert!(Bundle::open("/dev/zero").unwrap_err().to_string().contains("not a Wavelane bundle"));
}

#[test]
#[ignore = "writes tests/fixtures/new"]
fn write_fixtures() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/new");
    let cache = cache_in(&folder);
    cache.import(&mock_bundle("gfx942", [1])).unwrap();
    cache.import(&Bundle::from_iter([hint(100, "fill/hungry")])).unwrap();
    let library = Library::on(&Simulator::shared().device(), cache.clone(), &[&FILLERS]);
    library.tune(8, Policy::new(), Duration::MAX).unwrap();
    cache.export().unwrap().save(folder.join("export.bundle")).unwrap();
}
