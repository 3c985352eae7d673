//! The size limit, pruning, export and import.

use std::time::Duration;

use tempfile::TempDir;
use wavelane_kcache::select::{Basis, Policy};
use wavelane_kcache::{Bundle, Cache, Error, parse_size};

use crate::cache::kernel;
use crate::faults::{cache_in, filled, quick};
use crate::offline::{bare_device, mock_bundle};

#[test]
fn the_least_recently_used_kernels_make_room() {
    let folder = TempDir::new().unwrap();
    let cache = Cache::builder().folder(folder.path()).size_limit(300).build();
    let add = |value| cache.import(&mock_bundle("gfx90a", [value])).unwrap();
    [1, 2, 3].into_iter().for_each(|value| assert_eq!(add(value).kernel_bytes, 100));
    cache.load(&bare_device("gfx90a", None), &kernel(1)).unwrap();
    add(4);
    assert_eq!(cache.export().unwrap(), mock_bundle("gfx90a", [1, 3, 4]));
    assert_eq!(cache.prune(199).unwrap().kernel_bytes, 200);
    assert_eq!(cache.export().unwrap(), mock_bundle("gfx90a", [4]));
}

#[test]
fn pruning_shrinks_the_file_and_keeps_the_records() {
    let folder = filled();
    let cache = cache_in(&folder);
    let size = || folder.path().join("kernels.sqlite").metadata().unwrap().len();
    let small = size();
    cache.import(&mock_bundle("gfx90a", 0..500)).unwrap();
    assert!(size() > 2 * small);
    assert_eq!(cache.prune(0).unwrap().kernels, 500);
    assert_eq!((size(), cache.contents().unwrap().records), (small, 1));
}

#[test]
fn an_export_moves_everything_and_replaces_no_timing_of_the_users() {
    let (source, target) = (filled(), TempDir::new().unwrap());
    let file = source.path().join("export");
    cache_in(&source).export().unwrap().save(&file).unwrap();
    let exported = Bundle::open(&file).unwrap();
    let [cache, unaware] = [(); 2].map(|()| cache_in(&target));
    assert_eq!([&cache, &unaware].map(|it| quick(it).basis(8)), [Basis::Estimate; 2]);
    assert_eq!(cache.import(&exported).unwrap(), cache_in(&source).contents().unwrap());
    assert_eq!(
        (quick(&cache).basis(8), cache.export().unwrap()),
        (Basis::UserRecord, exported.clone())
    );

    quick(&cache).tune(8, Policy::new(), Duration::MAX).unwrap();
    let own = cache.export_records().unwrap();
    assert_eq!(unaware.import(&exported).map(|_| unaware.export_records()), Ok(Ok(own.clone())));
    assert_eq!(cache.import(&exported).unwrap().records, 0);
    assert_eq!(cache.export_records().unwrap(), own);
    assert_eq!(Cache::builder().build().export(), Err(Error::NoFolder));
}

#[test]
fn sizes_have_binary_units_or_an_error() {
    assert_eq!(
        ["0", "12", "3k", " 5 MiB", "2G"].map(|it| parse_size(it).unwrap()),
        [0, 12, 3 << 10, 5 << 20, 2 << 30]
    );
    for text in ["", "G", "-1", "1.5G", "7 cubits", "99999999999G"] {
        assert!(parse_size(text).unwrap_err().contains("is not a size"), "{text}");
    }
}
