//! One stored fact about a solver, and its form as text.

use std::time::Duration;

use wavelane_hal::Architecture;

use crate::select::Signature;

/// A class of problems on a processor.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Subject {
    pub processor: String,
    pub class: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// About one of our solvers, with its parameters.
    Timing,
    /// About a family, from another library's timings.
    Hint,
}

/// From best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    Time(Duration),
    /// It did not build or launch, which may not be so next time.
    Failed,
    Wrong,
}

/// One problem on one kind of device.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Case {
    pub subject: Subject,
    pub compute_units: u32,
    pub sizes: Vec<usize>,
}

impl Case {
    pub fn new(architecture: &Architecture, compute_units: u32, signature: Signature) -> Self {
        let processor = architecture.processor().to_owned();
        let subject = Subject { processor, class: signature.class };
        Self { subject, compute_units, sizes: signature.sizes }
    }

    pub fn signature(&self) -> Signature {
        Signature::new(&self.subject.class, &*self.sizes)
    }

    /// The first four of a record's fields.
    pub fn fields(&self) -> [String; 4] {
        let Subject { processor, class } = self.subject.clone();
        let sizes: Vec<_> = self.sizes.iter().map(usize::to_string).collect();
        [processor, class, self.compute_units.to_string(), sizes.join(" ")]
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Record {
    pub case: Case,
    pub kind: Kind,
    pub solver: String,
    pub outcome: Outcome,
}

impl Record {
    /// As every stored format has them: processor, class, compute units, sizes, kind, solver and
    /// outcome.
    pub fn fields(&self) -> [String; 7] {
        let [processor, class, compute_units, sizes] = self.case.fields();
        let kind = match self.kind {
            Kind::Timing => "timing",
            Kind::Hint => "hint",
        };
        let outcome = match self.outcome {
            Outcome::Time(time) => u64::try_from(time.as_nanos()).unwrap_or(u64::MAX).to_string(),
            Outcome::Failed => "failed".to_owned(),
            Outcome::Wrong => "wrong".to_owned(),
        };
        [processor, class, compute_units, sizes, kind.to_owned(), self.solver.clone(), outcome]
    }

    pub fn from_fields(fields: [&[u8]; 7]) -> Option<Self> {
        let [processor, class, compute_units, sizes, kind, solver, outcome] =
            fields.map(|field| str::from_utf8(field).ok());
        let case = Case {
            subject: Subject { processor: processor?.to_owned(), class: class?.to_owned() },
            compute_units: compute_units?.parse().ok()?,
            sizes: sizes?
                .split_whitespace()
                .map(|size| size.parse().ok())
                .collect::<Option<_>>()?,
        };
        let kind = match kind? {
            "timing" => Kind::Timing,
            "hint" => Kind::Hint,
            _ => return None,
        };
        let outcome = match outcome? {
            "failed" => Outcome::Failed,
            "wrong" => Outcome::Wrong,
            nanoseconds => Outcome::Time(Duration::from_nanos(nanoseconds.parse().ok()?)),
        };
        Some(Self { case, kind, solver: solver?.to_owned(), outcome })
    }
}

/// Another library's time for a family of solvers, such as `winograd`.
///
/// Where no tuning record applies, the fastest hinted family is chosen if its estimate is within
/// twice the best, and tuning always tries it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hint(pub(crate) Record);

impl Hint {
    /// A hint for this problem and ones near it, on any device of this architecture. Of hints for
    /// several counts of compute units, the nearest is taken.
    pub fn new(
        architecture: &Architecture,
        compute_units: u32,
        signature: Signature,
        family: &str,
        time: Duration,
    ) -> Self {
        let case = Case::new(architecture, compute_units, signature);
        Self(Record {
            case,
            kind: Kind::Hint,
            solver: family.to_owned(),
            outcome: Outcome::Time(time),
        })
    }
}
