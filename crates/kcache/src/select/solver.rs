//! What a library supplies to take part in selection.

use std::borrow::Cow;
use std::fmt;
use std::hash::Hash;
use std::time::Duration;

use wavelane_hal::{Architecture, Properties};

use super::policy::Traits;
use super::{Accuracy, Determinism, ShippedRecords};
use crate::{Kernel, Loader, Result};

/// All that a choice of solver depends on: types, sizes, strides and alignment, but no data.
pub trait Problem: Clone + Eq + Hash + Send + Sync + 'static {
    /// What a solver makes for the problem, usually a `dyn` trait that runs it.
    type Plan: ?Sized + Send + Sync;

    /// The name that the problem's tuning records are stored under.
    fn signature(&self) -> Signature;

    /// The names of the kernels that a plan launches, for an explanation.
    fn kernels(_plan: &Self::Plan) -> Vec<String> {
        Vec::new()
    }

    /// The records that come with the library.
    fn shipped_records() -> &'static [ShippedRecords] {
        &[]
    }
}

/// A problem's name in tuning records. These are stored, so a class must keep its meaning.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signature {
    pub(crate) class: String,
    pub(crate) sizes: Vec<usize>,
}

impl Signature {
    /// A record serves problems of exactly its `class` whose `sizes` are near its own.
    pub fn new(class: impl Into<String>, sizes: impl Into<Vec<usize>>) -> Self {
        Self { class: class.into(), sizes: sizes.into() }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.class, self.sizes)
    }
}

/// Why a solver does not apply, as a phrase such as "needs a GPU".
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Declined(pub(super) Cow<'static, str>);

impl Declined {
    /// Declines for this reason.
    pub fn new(reason: impl Into<Cow<'static, str>>) -> Self {
        Self(reason.into())
    }

    /// Declines unless the condition holds.
    pub fn unless(condition: bool, reason: &'static str) -> Result<(), Self> {
        if condition { Ok(()) } else { Err(Self::new(reason)) }
    }
}

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One way of solving problems, often a kernel family with a few tile sizes.
pub trait Solver<P: Problem>: Send + Sync {
    /// A path such as `implicit-gemm/hopper`. It is stored in tuning records.
    fn name(&self) -> &'static str;

    /// The variants that can solve this problem on this device. Compiles nothing.
    fn offers(&self, problem: &P, device: &Properties) -> Result<Vec<Offer<P>>, Declined>;

    /// The best that any of its offers has. A policy that wants more does not ask for them.
    fn accuracy(&self) -> Accuracy {
        Accuracy::Full
    }

    /// Every kernel that this solver may ask for on a target.
    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        Vec::new()
    }
}

pub(super) type Build<P> = Box<dyn FnOnce(Loader<'_>) -> Result<Box<<P as Problem>::Plan>> + Send>;

/// A solver's variant for one problem: what it would cost, and how to make its plan.
pub struct Offer<P: Problem> {
    pub(super) name: String,
    pub(super) estimate: Duration,
    pub(super) surcharge: Duration,
    pub(super) traits: Traits,
    pub(super) build: Build<P>,
}

impl<P: Problem> Offer<P> {
    /// An accurate, repeatable offer that needs no workspace.
    ///
    /// `variant` spells the parameters that tuning chooses among, such as a tile's size. Unless it
    /// is empty it is appended to the solver's name, and stored with it in tuning records.
    pub fn new(
        variant: impl ToString,
        estimated_seconds: f64,
        build: impl FnOnce(Loader<'_>) -> Result<Box<P::Plan>> + Send + 'static,
    ) -> Self {
        Self {
            name: variant.to_string(),
            estimate: duration(estimated_seconds),
            surcharge: Duration::ZERO,
            traits: Traits::default(),
            build: Box::new(build),
        }
    }

    /// The variant that it was made with.
    pub fn variant(&self) -> &str {
        &self.name
    }

    /// Adds time to both the estimate and any record, for a part of the problem that its
    /// [signature](Problem::signature) leaves out. Tune such a problem without that part.
    pub fn surcharge(mut self, seconds: f64) -> Self {
        self.surcharge = duration(seconds);
        self
    }

    /// States the scratch memory that the plan leases.
    pub fn workspace(mut self, bytes: usize) -> Self {
        self.traits.workspace = bytes;
        self
    }

    /// States the plan's accuracy.
    pub fn accuracy(mut self, accuracy: Accuracy) -> Self {
        self.traits.accuracy = accuracy;
        self
    }

    /// States the plan's normwise relative error on random data, for a method that does not keep
    /// each output within the [usual tolerance](crate::verify::Expected::tolerance).
    /// Its accuracy is then at best [`Accuracy::Normwise`].
    pub fn error_bound(mut self, bound: f64) -> Self {
        self.traits.error_bound = Some(bound);
        self.traits.accuracy = self.traits.accuracy.max(Accuracy::Normwise);
        self
    }

    /// States that the plan's kernels are written for one architecture.
    pub fn architecture_specific(mut self) -> Self {
        self.traits.is_architecture_specific = true;
        self
    }

    /// Leaves compiling the plan's kernels to tuning, or to a caller who names it, as befits ones
    /// with a problem's sizes baked in. Other calls take it where the very problem was tuned.
    pub fn tuning_only(mut self) -> Self {
        self.traits.is_tuning_only = true;
        self
    }

    /// States the plan's determinism.
    pub fn determinism(mut self, determinism: Determinism) -> Self {
        self.traits.determinism = determinism;
        self
    }
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

impl<P: Problem> fmt::Debug for Offer<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Offer {} in about {:?}", self.name, self.estimate)
    }
}
