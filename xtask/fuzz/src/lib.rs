//! What must hold of each parser on any bytes: no panic, no hang, bounded memory, and that what it
//! accepts can be used.

use std::sync::LazyLock;

use wavelane_dnn::find_db::FindDb;
use wavelane_hal::{Architecture, Device, Field, Stream, c64};
use wavelane_kcache::{Bundle, Cache};
use wavelane_sparse::market::{self, Reader, Writer};
use xxhash_rust::xxh3::Xxh3;

/// Says whether the input was accepted.
pub type Target = fn(&[u8]) -> bool;

/// Each has its first inputs under `seeds/`.
pub const TARGETS: [(&str, Target); 4] =
    [("market", matrix_market), ("find-db", find_db), ("log", log), ("bundle", bundle)];

fn matrix_market(input: &[u8]) -> bool {
    fn round_trip<T: Field>(input: &[u8]) -> Option<()> {
        // Rows take time even when they are empty, and the limit on them is far higher.
        let is_quick =
            |reader: &Reader<'_>| reader.header().shape.iter().all(|&side| side < 1 << 12);
        let matrix = Reader::new(input).ok().filter(is_quick)?.read::<T>().ok()?;
        let [mut first, mut second] = [Vec::new(), Vec::new()];
        Writer::new().write(&mut first, &matrix).unwrap();
        Writer::new().write(&mut second, &market::read::<T>(&first[..]).unwrap()).unwrap();
        assert_eq!(String::from_utf8_lossy(&first), String::from_utf8_lossy(&second));
        Some(())
    }
    let is_vector = Reader::new(input).is_err() && market::read_vector::<c64>(input).is_ok();
    is_vector | round_trip::<f32>(input).is_some() | round_trip::<c64>(input).is_some()
}

fn find_db(input: &[u8]) -> bool {
    let Ok(find_db) = FindDb::read(input) else { return false };
    assert!(find_db.entries.iter().all(|entry| entry.command_line().starts_with("wavelane conv")));
    let hints = find_db.hints(&Architecture::new("gfx942"), 304);
    assert_eq!(Bundle::from_bytes(&hints.to_bytes()).unwrap().contents(), hints.contents());
    true
}

fn log(input: &[u8]) -> bool {
    static CPU: LazyLock<(Stream, Cache)> = LazyLock::new(|| {
        Device::cpu().set_memory_limit(Some(64 << 20));
        (Device::cpu().stream().unwrap(), Cache::builder().build())
    });
    let lines = wavelane_cli::harness::select_for_log(&CPU.0, &CPU.1, input);
    lines.is_ok_and(|lines| lines.iter().any(Result::is_ok))
}

fn bundle(input: &[u8]) -> bool {
    // A fuzzer would never guess a checksum, and so never get past one.
    let mut mended = input.to_vec();
    mend_checksums(&mut mended);
    let Ok(bundle) = Bundle::from_bytes(input).or_else(|_| Bundle::from_bytes(&mended)) else {
        return false;
    };
    assert_eq!(Bundle::from_bytes(&bundle.to_bytes()).unwrap(), bundle);
    Cache::builder().bundle(bundle.clone()).build().import(&bundle).is_ok()
}

fn mend_checksums(bundle: &mut [u8]) -> Option<()> {
    const MAGIC_AND_VERSION: usize = 20;
    const FIELDS_IN_EACH_SECTION: [usize; 2] = [4, 7];
    let mut rest = bundle.get_mut(MAGIC_AND_VERSION..)?;
    let number =
        |rest: &mut &mut [u8]| Some(u32::from_le_bytes(*rest.split_off_mut(..4)?.first_chunk()?));
    for fields in FIELDS_IN_EACH_SECTION {
        for _ in 0..number(&mut rest)? {
            let mut hasher = Xxh3::new();
            for _ in 0..fields {
                let length = number(&mut rest)?;
                hasher.update(&u64::from(length).to_le_bytes());
                hasher.update(rest.split_off_mut(..length as usize)?);
            }
            rest.split_off_mut(..8)?.copy_from_slice(&hasher.digest().to_le_bytes());
        }
    }
    Some(())
}
