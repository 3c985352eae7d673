use std::fs;

use serde_json::{Value, json};
use wavelane_hal::Device;

use crate::shell::{Outcome, Shell};

const CONV: &str = "conv -n 1 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1 -F 1 -i 1";
const KEY: &str = "4-8-8-3x3-4-8-8-1-1x1-1x1-1x1-0-NCHW-FP32-F";

fn counts(facts: &Value) -> [u64; 3] {
    ["kernels", "records", "hints"].map(|key| facts[key].as_u64().unwrap())
}

#[test]
fn a_tuned_cache_is_exported_imported_verified_and_pruned() {
    let Some(shell) = testkit::gpus().into_iter().next().map(Shell::on) else { return };
    let conv = format!("{CONV} --algo direct/general");
    assert_eq!(counts(&shell.result("cache stats")), [0; 3]);
    shell.result(&format!("{conv} --tune"));
    let held @ [kernels, records, _] = counts(&shell.result("cache stats"));
    assert!(kernels > 0 && records > 0);
    assert_eq!(counts(&shell.result("cache export all")), held);
    assert_eq!(counts(&shell.result("cache export records --records-only")), [0, records, 0]);

    let explained = |variables| {
        let Outcome { status, stderr, .. } =
            shell.run_with(&format!("{conv} --explain --json"), variables);
        assert_eq!(status, 0, "{stderr}");
        stderr
    };
    fs::rename(shell.path("cache"), shell.path("old")).unwrap();
    let deployed = [("WAVELANE_COMPILE", "0"), ("WAVELANE_BUNDLES", "all")];
    assert!(explained(&deployed).contains("fastest in the installed records"));
    assert_eq!(counts(&shell.result("cache import old/tuning.sqlite")), [0, records, 0]);
    assert_eq!(counts(&shell.result("cache import all")), [kernels, 0, 0]);
    assert!(explained(&deployed[..1]).contains("fastest in your tuning records"));

    assert_eq!(counts(&shell.result("cache verify")), held);
    assert_eq!(counts(&shell.result("cache prune")), [0; 3]);
    assert_eq!(counts(&shell.result("cache prune --max-size 0")), [kernels, 0, 0]);
    fs::write(shell.path("cache/kernels.sqlite"), [b'x'; 5000]).unwrap();
    let audit = shell.results("cache verify", 1).remove(0);
    assert!(audit["faults"][0].as_str().unwrap().contains("kernels.sqlite"), "{audit}");
    shell.result("cache prune");
    assert_eq!(counts(&shell.result("cache verify")), [0, records, 0]);
}

#[test]
fn a_find_db_gives_hints_on_its_architecture_and_its_skipped_keys_are_reported() {
    let shell = Shell::on(Device::cpu());
    let bad = KEY.replace("FP32", "FP8");
    let times = "A:0.1,0,miopenConvolutionFwdAlgoDirect;B:0.2,0,miopenConvolutionFwdAlgoFFT";
    for name in ["gfx942130.HIP.fdb.txt", "unnamed.txt"] {
        fs::write(shell.path(name), format!("{KEY}={times}\n{bad}={times}\n")).unwrap();
    }
    let facts = shell.result("cache import gfx942130.HIP.fdb.txt");
    assert_eq!(
        (counts(&facts), &facts["keys"], &facts["compute_units"]),
        ([0, 0, 2], &json!(1), &json!(304))
    );
    assert_eq!(
        facts["skipped"],
        json!([{"line": 2, "key": bad, "reason": "the type FP8 is not supported"}])
    );
    assert!(shell.run_with("cache import unnamed.txt --arch gfx90a", &[]).stdout.contains(&bad));
    assert_eq!(counts(&shell.result("cache stats")), [0, 0, 4]);

    let folder = shell.path("cache");
    for device in testkit::gpus() {
        let is_hinted = device.properties().architecture.processor() == "gfx942";
        let variables = [("WAVELANE_CACHE_DIR", folder.to_str().unwrap())];
        let text = Shell::on(device)
            .run_with(&format!("{CONV} --algo direct --explain"), &variables)
            .stdout;
        assert_eq!(
            text.contains("chosen: best estimate in the hinted family"),
            is_hinted,
            "{text}"
        );
    }
}

#[test]
fn a_find_dbs_keys_are_tuned() {
    let shell = Shell::on(Device::cpu());
    let weights = "6-4-4-3x3-4-8-8-2-1x1-2x2-1x1-0-NHWC-NHWC-NHWC-FP32-W_g2";
    let lines =
        [KEY, weights, "nonsense"].map(|key| format!("{key}=A:1,0,miopenConvolutionFwdAlgoFFT"));
    fs::write(shell.path("keys"), lines.join("\n")).unwrap();
    let Outcome { status, stdout, stderr } = shell.run_with("tune keys", &[]);
    assert!(status == 0 && stdout.contains("tuned 2 of 2"), "{stdout}{stderr}");
    assert!(stderr.contains("skipping line 3, nonsense"), "{stderr}");
    assert!(
        shell.run_with(&format!("{CONV} --explain"), &[]).stdout.contains("your tuning records")
    );
}

#[test]
fn what_cannot_be_imported_or_saved_is_refused() {
    let shell = Shell::on(Device::cpu());
    let line = format!("{KEY}=A:0.1,0,miopenConvolutionFwdAlgoDirect");
    for (name, contents) in [
        ("unnamed.txt", &*line),
        ("cut.bundle", "wavelane bundle\n\x01"),
        ("gfx906_60.cd.pdb.txt", &format!("{KEY}=ConvAsm1x1U:2,8,4,16")),
        ("gfx906_60.db", "SQLite format 3\0"),
    ] {
        fs::write(shell.path(name), contents).unwrap();
    }
    shell.assert_refused(&[
        ("cache import absent", "cannot import absent"),
        ("cache import unnamed.txt", "--arch"),
        ("cache import unnamed.txt --arch vega", "expected a GPU target"),
        ("cache import cut.bundle", "ends too soon"),
        ("cache import gfx906_60.cd.pdb.txt", "perf-db"),
        ("cache import gfx906_60.db", "no tuning.sqlite"),
        ("cache export absent/file", "absent/file"),
        ("cache prune --max-size lots", "not a size"),
    ]);
    let blocked = [("WAVELANE_CACHE_DIR", "unnamed.txt/cache")];
    let Outcome { status, stderr, .. } =
        shell.run_with("cache import unnamed.txt --arch gfx90a", &blocked);
    assert!(status == 2 && stderr.contains("cannot save tuning records"), "{stderr}");
    for variable in ["WAVELANE_CACHE_SIZE", "WAVELANE_CODE_OBJECT_VERSION"] {
        let Outcome { status, stderr, .. } = shell.run_with("cache stats", &[(variable, "many")]);
        assert!(status == 2 && stderr.contains(variable), "{stderr}");
    }
}

#[test]
#[cfg(unix)]
fn with_no_home_folder_a_convolution_warns_once_and_stores_nothing() {
    let Some(shell) = testkit::gpus().into_iter().next().map(Shell::on) else { return };
    fs::create_dir(shell.path("tmp")).unwrap();
    let temporary = shell.path("tmp");
    let homeless = [
        ("WAVELANE_CACHE_DIR", ""),
        ("XDG_CACHE_HOME", ""),
        ("HOME", "/dev/null"),
        ("TMPDIR", temporary.to_str().unwrap()),
    ];
    let Outcome { status, stdout, stderr } =
        shell.run_with(&format!("{CONV} --algo direct/general"), &homeless);
    assert!(status == 0 && stdout.contains("verified"), "{stdout}{stderr}");
    assert_eq!(stderr.matches("warn:").count(), 1, "{stderr}");
    assert!(
        fs::read_dir(temporary).unwrap().all(|entry| !entry.unwrap().path().ends_with("wavelane"))
    );
}

#[test]
fn the_find_dbs_that_miopen_ships_import_but_for_their_impossible_keys() {
    let Some(data) = testkit::data("dnn/finddb") else { return };
    let shell = Shell::on(Device::cpu());
    for (name, keys, skipped) in [
        ("gfx900_56.OpenCL.fdb.txt", 1711, 0),
        ("gfx942130.HIP.fdb.txt", 1000, 0),
        ("gfx90a68.HIP.fdb.txt", 1298, 2),
    ] {
        fs::copy(data.join(name), shell.path(name)).unwrap();
        let facts = shell.result(&format!("cache import {name}"));
        let found = (facts["keys"].as_u64(), facts["skipped"].as_array().unwrap().len());
        assert_eq!(found, (Some(keys), skipped), "{facts}");
    }
}

#[test]
fn the_shipped_records_choose_on_hopper_without_a_warning() {
    let shell = Shell::on(testkit::Simulator::shared().device());
    // The GEMM's fastest tile is one that only tuning compiles.
    let log = "wavelane blas -f gemm -r bf16_r -m 1000 -n 1000 -k 1000\n\
        wavelane convfp16 -n 64 -c 64 -H 56 -W 56 -k 64 -p 1 -q 1 -F 1 -I NHWC -f NHWC -O NHWC";
    fs::write(shell.path("log"), log).unwrap();
    let Outcome { status, stderr, .. } =
        shell.run_with("replay log --dry-run --explain --json", &[("HIPSIM_DEVICES", "sm_90a")]);
    assert!(status == 0 && !stderr.contains("warn"), "{stderr}");
    assert!(stderr.contains("excluded: is not built yet"), "{stderr}");
    assert_eq!(stderr.matches("fastest in the installed records").count(), 2, "{stderr}");
}
