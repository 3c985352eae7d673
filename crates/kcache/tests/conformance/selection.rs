//! Selection and tuning, on an operation that fills a vector with ones.

use std::time::Duration;

use tempfile::TempDir;
use wavelane_kcache::hal::{Device, Properties};
use wavelane_kcache::select::{
    Accuracy, Basis, Declined, Determinism, Offer, Policy, Problem, Selector, Signature, Solver,
    Timing, Verdict,
};
use wavelane_kcache::verify::{Expected, Specimen};
use wavelane_kcache::{Cache, Error, Handle, Options, Result};

#[derive(Clone, PartialEq, Eq, Hash)]
struct Fill(usize);

struct Plan {
    value: f32,
    milliseconds: u64,
}

impl Problem for Fill {
    type Plan = Plan;

    fn signature(&self) -> Signature {
        Signature::new("fill", [self.0])
    }
}

struct Fillers;

impl Solver<Fill> for Fillers {
    fn name(&self) -> &'static str {
        "fill"
    }

    fn offers(&self, problem: &Fill, _device: &Properties) -> Result<Vec<Offer<Fill>>, Declined> {
        Declined::unless(problem.0 > 0, "has nothing to fill")?;
        let offer = |name, estimate, value, milliseconds| {
            Offer::new(name, estimate, move |_| Ok(Box::new(Plan { value, milliseconds })))
        };
        let unbuildable =
            Error::Compile { kernel: "k".into(), target: "t".into(), log: "no".into() };
        Ok(vec![
            offer("rough", 0.1, 1.0, 0).accuracy(Accuracy::Reduced),
            offer("racy", 0.2, 1.0, 0).determinism(Determinism::Unordered),
            offer("overrated", 1.0, 1.0, 40),
            offer("wrong", 1.5, 2.0, 0),
            Offer::new("unbuildable", 1.7, |_| Err(unbuildable)),
            offer("hungry", 2.0, 1.0, 0).workspace(1000),
            offer("modest", 3.0, 1.0, 20),
            offer("hopeless", 100.0, 1.0, 0),
        ])
    }
}

struct Library(Handle, Selector<Fill>);

impl Library {
    fn new(cache: Cache) -> Self {
        let handle =
            Handle::new(&Device::cpu().stream().unwrap(), Options::new().cache(cache)).unwrap();
        Self(handle, Selector::new(&[&Fillers]))
    }

    fn choice(&self, size: usize, policy: Policy) -> String {
        self.1.select(&self.0.with_policy(policy), &Fill(size)).unwrap().solver().to_owned()
    }

    fn winner(&self, size: usize) -> (String, Verdict) {
        let line = self.1.explain(&self.0, &Fill(size)).considered.swap_remove(0);
        (line.solver, line.verdict)
    }

    fn tune(&self, size: usize, policy: Policy, budget: Duration) -> Result<Vec<String>> {
        let output = Specimen::<f32, 1>::random(self.0.stream(), [size].into(), 0)?;
        let one = |_| Expected::default().blend(0.0, 1.0, 1.0);
        let timings = self.1.tune(
            &self.0.with_policy(policy),
            &Fill(size),
            budget,
            output,
            one,
            |plan, output| {
                std::thread::sleep(Duration::from_millis(plan.milliseconds));
                output.into_slice().unwrap().into_host()?.fill(plan.value);
                Ok(())
            },
        )?;
        Ok(timings.into_iter().map(|Timing { solver, .. }| solver).collect())
    }
}

fn in_memory() -> Library {
    Library::new(Cache::builder().build())
}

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
