//! Every seed gets through its target, and every input that once failed is answered cleanly.

use std::path::Path;

#[test]
fn seeds_are_accepted_and_findings_stay_mended() {
    let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds");
    for (name, target) in fuzz::TARGETS {
        for file in std::fs::read_dir(seeds.join(name)).unwrap().map(Result::unwrap) {
            let is_accepted = target(&std::fs::read(file.path()).unwrap());
            let is_finding = file.file_name().to_string_lossy().starts_with("found-");
            assert!(is_accepted || is_finding, "{}", file.path().display());
        }
    }
}
