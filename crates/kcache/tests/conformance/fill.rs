//! A library whose one operation fills a vector with ones.

use std::time::Duration;

use wavelane_kcache::hal::{Device, Properties, ViewMut};
use wavelane_kcache::select::{
    Accuracy, Basis, Declined, Determinism, Explanation, Find, Offer, Policy, Problem, Selector,
    Signature, Solution, Solver, Verdict,
};
use wavelane_kcache::verify::{Expected, Specimen};
use wavelane_kcache::{Cache, Error, Handle, Kernel, Options, Result};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Fill(pub usize);

pub struct Plan {
    value: f32,
    milliseconds: u64,
}

impl Problem for Fill {
    type Plan = Plan;

    fn signature(&self) -> Signature {
        Signature::new("fill", [self.0])
    }
}

/// A solver with this name and these offers.
pub struct Filler(pub &'static str, pub fn(usize) -> Vec<Offer<Fill>>);

impl Solver<Fill> for Filler {
    fn name(&self) -> &'static str {
        self.0
    }

    fn offers(&self, problem: &Fill, _device: &Properties) -> Result<Vec<Offer<Fill>>, Declined> {
        Declined::unless(problem.0 > 0, "has nothing to fill")?;
        Ok(self.1(problem.0))
    }
}

/// An offer whose plan takes this long to fill in this value.
pub fn offer(name: &str, estimate: f64, value: f32, milliseconds: u64) -> Offer<Fill> {
    Offer::new(name, estimate, move |_| Ok(Box::new(Plan { value, milliseconds })))
}

/// An offer whose plan is right, and needs this kernel.
pub fn offer_with(name: &str, estimate: f64, kernel: Kernel) -> Offer<Fill> {
    Offer::new(name, estimate, move |loader| {
        loader.load(&kernel).map(|_| Box::new(Plan { value: 1.0, milliseconds: 0 }))
    })
}

pub fn unbuildable(name: &str, estimate: f64) -> Offer<Fill> {
    let error = Error::Compile { kernel: "k".into(), target: "t".into(), log: "no".into() };
    Offer::new(name, estimate, |_| Err(error))
}

pub static FILLERS: Filler = Filler("fill", |_| {
    vec![
        offer("rough", 0.1, 1.0, 0).accuracy(Accuracy::Reduced),
        offer("racy", 0.2, 1.0, 0).determinism(Determinism::Unordered),
        offer("overrated", 1.0, 1.0, 30).architecture_specific(),
        offer("wrong", 1.5, 2.0, 0),
        unbuildable("unbuildable", 1.7),
        offer("hungry", 2.0, 1.0, 0).workspace(1000),
        offer("modest", 3.0, 1.0, 10),
        offer("hopeless", 100.0, 1.0, 0),
    ]
});

#[cfg(feature = "sqlite")]
pub static QUICK: Filler = Filler("quick", |_| vec![offer("", 1.0, 1.0, 0)]);

pub struct Library(pub Handle, pub Selector<Fill>);

impl Library {
    pub fn new(cache: Cache) -> Self {
        Self::on(&Device::cpu(), cache, &[&FILLERS])
    }

    pub fn on(device: &Device, cache: Cache, solvers: &[&'static dyn Solver<Fill>]) -> Self {
        let handle = Handle::new(&device.stream().unwrap(), Options::new().cache(cache)).unwrap();
        Self(handle, Selector::new(solvers))
    }

    pub fn choice(&self, size: usize, policy: Policy) -> String {
        self.1.select(&self.0.with_policy(policy), &Fill(size)).unwrap().solver().to_owned()
    }

    pub fn basis(&self, size: usize) -> Basis {
        self.1.select(&self.0, &Fill(size)).unwrap().basis()
    }

    pub fn explain(&self, size: usize) -> Explanation {
        self.1.explain(&self.0, &Fill(size))
    }

    pub fn winner(&self, size: usize) -> (String, Verdict) {
        let line = self.explain(size).considered.swap_remove(0);
        (line.solver, line.verdict)
    }

    pub fn tune(&self, size: usize, policy: Policy, budget: Duration) -> Result<Vec<String>> {
        let (handle, output) = (self.0.with_policy(policy), self.output(size)?);
        let run = |plan: &Plan, output: ViewMut<'_, f32, 1>| self.run(plan, output);
        self.1.tune(&handle, &Fill(size), budget, output, one, run).map(names)
    }

    pub fn find(&self, size: usize, find: Find) -> Result<Vec<Solution>> {
        let run = |plan: &Plan, output: ViewMut<'_, f32, 1>| self.run(plan, output);
        self.1.find(&self.0, &Fill(size), find, self.output(size)?, one, run)
    }

    fn output(&self, size: usize) -> Result<Specimen<f32, 1>> {
        Specimen::random(self.0.stream(), [size].into(), 0)
    }

    fn run(&self, plan: &Plan, output: ViewMut<'_, f32, 1>) -> Result<()> {
        std::thread::sleep(Duration::from_millis(plan.milliseconds));
        let (stream, values) = (self.0.stream(), vec![plan.value; output.shape()[0]]);
        // A graph cannot hold a copy from the host, and the output was checked before the capture.
        if !stream.is_capturing() {
            stream.write(&values, output.into_slice().unwrap())?;
        }
        Ok(())
    }
}

fn one(_index: [usize; 1]) -> Expected {
    Expected::default().blend(0.0, 1.0, 1.0)
}

pub fn names(solutions: Vec<Solution>) -> Vec<String> {
    solutions.into_iter().map(|solution| solution.solver).collect()
}

pub fn in_memory() -> Library {
    Library::new(Cache::builder().build())
}
