//! Selection and tuning.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use wavelane_kcache::hal::Device;
use wavelane_kcache::select::{
    Accuracy, Basis, Determinism, Effort, Find, Offer, Policy, Problem, Reuse, Solver, Verdict,
};
use wavelane_kcache::{Bundle, Cache, Error, Hint};

use crate::cache::kernel;
use crate::fill::{Fill, Filler, Library, in_memory, names, offer, offer_with, unbuildable};

#[test]
fn the_best_estimate_that_the_policy_allows_wins() {
    let library = in_memory();
    assert_eq!(library.choice(8, Policy::new()), "fill/overrated");
    assert_eq!(library.choice(8, Policy::new().accuracy(Accuracy::Reduced)), "fill/rough");
    assert_eq!(library.choice(8, Policy::new().determinism(Determinism::Unordered)), "fill/racy");
    assert_eq!(library.choice(8, Policy::new().only("fill/modest")), "fill/modest");

    let refusal = |size, policy| {
        library.1.select(&library.0.with_policy(policy), &Fill(size)).unwrap_err().to_string()
    };
    assert_eq!(
        refusal(0, Policy::new()),
        "no solver for fill [0]: fill does not apply: has nothing to fill"
    );
    assert!(
        refusal(8, Policy::new().only("fill/hungry").workspace_limit(999))
            .contains("needs 1000 bytes")
    );
    assert!(refusal(8, Policy::new().only("fill/mod")).contains("only fill/mod was asked for"));
    assert!(refusal(8, Policy::new().only("fill/unbuildable")).contains("does not compile"));
}

#[test]
fn tuning_checks_prunes_and_serves_nearby_sizes_under_any_policy() {
    let library = in_memory();
    assert_eq!(library.choice(100, Policy::new()), "fill/overrated");
    let ranking = library.tune(100, Policy::new(), Duration::MAX).unwrap();
    assert_eq!(ranking, ["fill/hungry", "fill/modest", "fill/overrated"]);
    assert_eq!(library.choice(100, Policy::new()), "fill/hungry");
    assert_eq!(library.choice(100, Policy::new().workspace_limit(0)), "fill/modest");
    assert_eq!(library.winner(120), ("fill/hungry".into(), Verdict::Chosen(Basis::UserRecord)));
    assert_eq!(library.winner(400), ("fill/overrated".into(), Verdict::Chosen(Basis::Estimate)));
    assert!(
        library
            .1
            .select(&library.0.with_policy(Policy::new().only("fill/wrong")), &Fill(100))
            .is_err()
    );
}

#[test]
fn tuning_keeps_to_its_budget_and_its_policy() {
    let library = in_memory();
    assert_eq!(
        library.tune(8, Policy::new().only("fill/modest"), Duration::MAX).unwrap(),
        ["fill/modest"]
    );
    assert_eq!(
        library.choice(8, Policy::new()),
        "fill/overrated",
        "the record never met the favourite"
    );
    assert_eq!(library.tune(8, Policy::new(), Duration::ZERO).unwrap(), ["fill/overrated"]);
}

#[test]
#[cfg_attr(not(feature = "sqlite"), ignore = "needs the sqlite feature")]
fn records_are_stored_and_the_users_come_before_installed_ones() {
    let (installed, user) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    Library::new(Cache::builder().folder(installed.path()).build())
        .tune(8, Policy::new(), Duration::MAX)
        .unwrap();
    let layered = || {
        Library::new(
            Cache::builder().folder(user.path()).installed_records(installed.path()).build(),
        )
    };
    assert_eq!(
        layered().winner(8),
        ("fill/hungry".into(), Verdict::Chosen(Basis::InstalledRecord))
    );
    layered().tune(8, Policy::new().workspace_limit(0), Duration::MAX).unwrap();
    assert_eq!(layered().winner(8), ("fill/modest".into(), Verdict::Chosen(Basis::UserRecord)));
}

#[test]
#[cfg_attr(not(feature = "sqlite"), ignore = "needs the sqlite feature")]
fn records_that_cannot_be_saved_are_kept_for_a_later_flush() {
    let parent = TempDir::new().unwrap();
    let folder = parent.path().join("blocked");
    std::fs::write(&folder, "a file is in the way").unwrap();
    let cache = Cache::builder().folder(&folder).build();
    let library = Library::new(cache.clone());
    assert!(matches!(library.tune(8, Policy::new(), Duration::MAX), Err(Error::Unsaved { .. })));
    assert_eq!(library.choice(8, Policy::new()), "fill/hungry");

    std::fs::remove_file(&folder).unwrap();
    cache.flush().unwrap();
    assert_eq!(
        Library::new(Cache::builder().folder(&folder).build()).choice(8, Policy::new()),
        "fill/hungry"
    );
}

fn on_cpu(cache: &Cache, solvers: &[&'static dyn Solver<Fill>]) -> Library {
    Library::on(&Device::cpu(), cache.clone(), solvers)
}

#[test]
fn families_and_architecture_specific_kernels_can_be_switched_off() {
    let library = in_memory();
    let without = |names: &[&str]| names.iter().fold(Policy::new(), |it, name| it.exclude(name));
    assert_eq!(library.choice(8, without(&["fill/overrated", "fill/wrong"])), "fill/hungry");
    assert_eq!(library.choice(8, without(&["fil", "fill/over"])), "fill/overrated");
    assert_eq!(library.choice(8, Policy::new().architecture_specific(false)), "fill/wrong");
    let refusal = library.1.select(&library.0.with_policy(without(&["fill"])), &Fill(8));
    assert!(refusal.unwrap_err().to_string().contains("fill is switched off"));
}

#[test]
fn a_cached_choice_is_filtered_by_each_calls_determinism() {
    let library = in_memory();
    let loose = || Policy::new().determinism(Determinism::Unordered);
    assert_eq!(library.tune(8, loose(), Duration::MAX).unwrap(), ["fill/racy"]);
    assert_eq!(library.choice(8, loose()), "fill/racy");
    assert_eq!(library.choice(8, Policy::new()), "fill/overrated");
}

#[test]
fn solutions_are_listed_untimed_and_compiled_by_name() {
    let library = in_memory();
    let listed = library.1.solutions(&library.0, &Fill(8)).unwrap();
    assert_eq!((listed[3].time, listed[3].workspace), (Duration::from_secs(2), 1000));
    assert_eq!(names(listed)[..3], ["fill/overrated", "fill/wrong", "fill/unbuildable"]);
    let compiled = |name| library.1.compile(&library.0, &Fill(8), name);
    assert_eq!(compiled("fill/hungry").unwrap().workspace(), 1000);
    assert!(matches!(compiled("fill/unbuildable"), Err(Error::Compile { .. })));
    assert!(matches!(library.1.solutions(&library.0, &Fill(0)), Err(Error::NoSolver { .. })));
}

#[test]
fn find_reuses_only_what_its_mode_allows() {
    let library = in_memory();
    let basis = |size, find| library.find(size, find).unwrap()[0].basis;
    let hybrid = Find::new().reuse(Reuse::AllRecords).budget(Duration::ZERO);
    assert_eq!(basis(100, hybrid.effort(Effort::Estimate)), Basis::Estimate);
    assert_eq!([(); 2].map(|()| basis(100, hybrid)), [Basis::Measurement, Basis::UserRecord]);
    assert_eq!(basis(100, hybrid.reuse(Reuse::Nothing)), Basis::Measurement);
    assert_eq!(basis(101, hybrid.effort(Effort::Estimate)), Basis::UserRecord);

    library.1.forget(&library.0, &Fill(100));
    assert_eq!(library.basis(100), Basis::Estimate);
    let all = names(library.find(8, Find::new().within(f64::INFINITY)).unwrap());
    assert!(all.contains(&"fill/hopeless".to_owned()), "{all:?}");
}

#[test]
fn an_output_within_its_stated_bound_may_win() {
    static BOUNDED: Filler = Filler("near", |_| {
        vec![
            offer("unstated", 1.0, 1.0001, 0),
            offer("overstated", 1.0, 1.0001, 0).error_bound(1e-5),
            offer("nan", 1.0, f32::NAN, 0).error_bound(f64::INFINITY),
            offer("stated", 50.0, 1.0001, 0).error_bound(1e-3),
        ]
    });
    let mut library = on_cpu(&Cache::builder().build(), &[&BOUNDED]);
    let strict = library.0.clone();
    library.0 = strict.with_policy(Policy::new().accuracy(Accuracy::Normwise));
    assert_eq!(names(library.find(8, Find::new()).unwrap()), ["near/stated"]);
    assert_eq!(library.1.solutions(&library.0, &Fill(8)).unwrap()[0].accuracy, Accuracy::Normwise);
    let named = strict.with_policy(Policy::new().only("near/stated"));
    assert_eq!(names(library.1.solutions(&named, &Fill(800)).unwrap()), ["near/stated"]);
    assert_eq!(names(library.1.solutions(&strict, &Fill(800)).unwrap()), ["near/unstated"]);
}

#[test]
fn candidates_are_built_side_by_side() {
    static BUILDING: AtomicUsize = AtomicUsize::new(0);
    static MEETING: Filler = Filler("meet", |_| {
        let meet = |name| {
            Offer::new(name, 1.0, |_| {
                BUILDING.fetch_add(1, Ordering::SeqCst);
                let start = Instant::now();
                while BUILDING.load(Ordering::SeqCst) < 2 {
                    assert!(start.elapsed() < Duration::from_secs(60), "built alone");
                    std::thread::sleep(Duration::from_millis(1));
                }
                Err(Error::NoFolder)
            })
        };
        vec![meet("a"), meet("b"), offer("c", 1.0, 1.0, 0)]
    });
    if Device::cpu().properties().compute_units < 2 {
        return testkit::skip("there is one core");
    }
    let library = on_cpu(&Cache::builder().build(), &[&MEETING]);
    assert_eq!(names(library.find(8, Find::new()).unwrap()), ["meet/c"]);
}

#[test]
fn only_tuning_or_a_name_compiles_a_kernel_with_its_size_baked_in() {
    static BAKER: Filler = Filler("bake", |size| {
        vec![
            offer("generic", 1.0, 1.0, 20),
            offer_with("baked", 0.5, kernel(size as u32)).tuning_only(),
        ]
    });
    let Some(device) = testkit::gpus().pop() else { return };
    let cache = Cache::builder().build();
    let library = Library::on(&device, cache.clone(), &[&BAKER]);
    let hybrid = Find::new().reuse(Reuse::AllRecords);
    assert_eq!(library.choice(100, Policy::new().only("bake")), "bake/generic");
    assert_eq!(names(library.find(100, hybrid.effort(Effort::Generic)).unwrap()), ["bake/generic"]);
    assert_eq!(cache.stats().compiled, 0);

    assert_eq!(library.find(100, hybrid).unwrap().len(), 2);
    let explanation = library.explain(100);
    assert!(explanation.considered.iter().all(|line| line.recorded.is_some()), "{explanation}");
    assert_eq!(library.choice(101, Policy::new()), "bake/generic");
    cache.clear();
    assert_eq!(library.choice(100, Policy::new()), "bake/generic");
    assert_eq!(cache.stats().compiled, 1);
    assert_eq!(library.choice(101, Policy::new().only("bake/baked")), "bake/baked");
}

#[test]
fn a_record_whose_solver_is_gone_or_fails_is_passed_over() {
    static OLD: Filler = Filler("old", |_| vec![offer("", 2.0, 1.0, 0)]);
    static BEFORE: Filler = Filler("kept", |_| {
        vec![offer("slow", 1.0, 1.0, 30), offer("fast", 2.0, 1.0, 0), offer("fair", 3.0, 1.0, 10)]
    });
    static AFTER: Filler = Filler("kept", |_| {
        vec![offer("slow", 1.0, 1.0, 30), unbuildable("fast", 2.0), offer("fair", 3.0, 1.0, 10)]
    });
    let cache = Cache::builder().build();
    on_cpu(&cache, &[&OLD, &BEFORE]).find(8, Find::new()).unwrap();
    let explanation = on_cpu(&cache, &[&AFTER]).explain(8);
    assert_eq!(explanation.chosen(), Some("kept/fair"));
    let text = explanation.to_string();
    assert!(text.contains("excluded: is in your tuning records, but is not offered"), "{text}");
    assert!(text.contains("failed: k does not compile"), "{text}");
}

#[test]
fn a_favourite_that_never_builds_does_not_void_the_records() {
    static FLAWED: Filler = Filler("f", |_| {
        vec![unbuildable("best", 1.0), offer("slow", 2.0, 1.0, 20), offer("fast", 3.0, 1.0, 0)]
    });
    let library = on_cpu(&Cache::builder().build(), &[&FLAWED]);
    library.find(8, Find::new()).unwrap();
    assert_eq!(library.winner(8), ("f/fast".into(), Verdict::Chosen(Basis::UserRecord)));
}

#[test]
fn a_hint_of_the_nearest_size_of_device_decides_among_close_estimates() {
    static FAMILIES: [Filler; 4] = [
        Filler("direct", |_| vec![offer("", 1.0, 1.0, 0)]),
        Filler("gemm", |_| vec![offer("", 1.5, 1.0, 0)]),
        Filler("winograd", |_| vec![offer("large", 1.9, 1.0, 0), offer("small", 1.8, 1.0, 0)]),
        Filler("fft", |_| vec![offer("", 9.0, 1.0, 0)]),
    ];
    let cpu = Device::cpu().properties().clone();
    let hint = |extra_units, family, micros| {
        let (units, time) = (cpu.compute_units + extra_units, Duration::from_micros(micros));
        Hint::new(&cpu.architecture, units, Fill(100).signature(), family, time)
    };
    let hints =
        [hint(9, "gemm", 1), hint(2, "direct", 7), hint(2, "winograd", 6), hint(2, "fft", 5)];
    let cache = Cache::builder().bundle(Bundle::from_iter(hints)).build();
    let library = on_cpu(&cache, &FAMILIES.each_ref().map(|family| family as _));
    assert_eq!(library.winner(110), ("winograd/small".into(), Verdict::Chosen(Basis::Hint)));
    assert_eq!(
        library.explain(110).notes,
        ["a hint for fft is passed over: its estimate is far behind"]
    );
    assert_eq!(library.choice(110, Policy::new().installed_records(false)), "direct");
    assert_eq!(library.choice(200, Policy::new()), "direct");
    assert!(names(library.find(100, Find::new()).unwrap()).contains(&"fft".to_owned()));
}

#[test]
#[cfg_attr(not(feature = "sqlite"), ignore = "needs the sqlite feature")]
fn embedded_records_lie_under_the_users_and_either_layer_can_be_switched_off() {
    let folder = TempDir::new().unwrap();
    let source = Cache::builder().folder(folder.path()).build();
    Library::new(source.clone()).tune(8, Policy::new(), Duration::MAX).unwrap();
    let embedded = Bundle::from_bytes(&source.export().unwrap().to_bytes()).unwrap();

    let library = Library::new(Cache::builder().bundle(embedded).build());
    let recalled =
        |reuse| library.1.recall(&library.0, &Fill(8), Find::new().reuse(reuse)).unwrap();
    assert_eq!(recalled(Reuse::AllRecords).unwrap()[0].basis, Basis::InstalledRecord);
    assert_eq!(recalled(Reuse::UserRecords), None);
    library.tune(8, Policy::new().workspace_limit(0), Duration::MAX).unwrap();
    let choice = |user, installed| {
        library.choice(8, Policy::new().user_records(user).installed_records(installed))
    };
    assert_eq!(choice(true, true), "fill/modest");
    assert_eq!(choice(false, true), "fill/hungry");
    assert_eq!(choice(false, false), "fill/overrated");

    let tuned = Library::new(source.clone());
    tuned.1.forget(&tuned.0, &Fill(8));
    assert_eq!(source.contents().unwrap().records, 0);
}
