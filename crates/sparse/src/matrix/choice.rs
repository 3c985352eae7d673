//! Choosing an arrangement, through the shared selection.

use std::time::Duration;

use wavelane_hal::{ElementType, Field, Properties};
use wavelane_kcache::select::cost::{LAUNCH_SECONDS, bytes_to_seconds};
use wavelane_kcache::select::{self, Declined, Explanation, Offer, Signature, Solution, Solver};
use wavelane_kcache::verify::{Specimen, random};
use wavelane_primitives::cost::Costs;

use super::{Arrangement, Format, Kind, SparseMatrix, Structure};
use crate::kernels::Variant;
use crate::memory::collected;
use crate::{Error, HostCsr, Result, Sparse, reference};

const FREE_SERIAL_SLOTS: usize = 8;

pub(crate) static CANDIDATES: &[&dyn Solver<Choice>] = &[
    &Candidate(Format::Csr),
    &Candidate(Format::Dia),
    &Candidate(Format::Bcsr(None)),
    &Candidate(Format::Ell),
    &Candidate(Format::Hyb),
    &Candidate(Format::Mcsr),
    &Candidate(Format::Coo),
    &Candidate(Format::Dense),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Choice {
    pub element: ElementType,
    pub structure: Structure,
    pub wanted: Format,
}

impl select::Problem for Choice {
    type Plan = Arrangement;

    fn signature(&self) -> Signature {
        let Structure { shape: [rows, columns], entries, longest_row, diagonals, block, .. } =
            self.structure;
        let class = format!("spmv {} {} blocks={block}", self.wanted, self.element);
        Signature::new(class, [rows, columns, entries, longest_row, diagonals])
    }
}

impl Choice {
    /// The bytes that a product moves, at the share of the peak rate that its kernel reaches.
    fn seconds(&self, arrangement: Arrangement, device: &Properties) -> f64 {
        let Structure { shape: [rows, columns], entries, overflow, longest_row, .. } =
            self.structure;
        let Arrangement { kind, width, is_compact } = arrangement;
        let slots = arrangement.slots(&self.structure) as usize;
        let costs = &Costs::of(device).sparse;
        // The index bytes, the share of the peak, and one thread's longest run.
        let (index_bytes, efficiency, serial_slots) = match kind {
            Kind::Csr => (4 * (entries + rows), costs.csr, 0),
            Kind::Mcsr => (4 * entries, costs.mcsr, 0),
            Kind::Coo => (8 * entries, costs.coo, 0),
            Kind::Ell => (4 * slots, costs.ell, width),
            Kind::Hyb => (4 * slots + 4 * overflow, costs.hyb, width),
            Kind::Dia | Kind::Dense => (0, costs.dia, width),
            Kind::Bcsr => (4 * slots / (width * width), costs.bcsr, longest_row * width / 32),
        };
        let saved = if is_compact { 2 * self.structure.near_entries } else { 0 };
        let bytes = (slots + rows + columns) * self.element.size() + index_bytes - saved;
        let moving = bytes_to_seconds(device, bytes) / efficiency;
        let running = if device.architecture.is_gpu() {
            let serial = serial_slots.saturating_sub(FREE_SERIAL_SLOTS) as f64;
            let launches = if kind == Kind::Hyb { 2.0 } else { 1.0 };
            launches * LAUNCH_SECONDS + moving.max(serial * costs.serial_slot_seconds)
        } else {
            moving
        };
        running + if arrangement == Arrangement::CSR { 0.0 } else { costs.least_gain_seconds }
    }

    fn offer(&self, variant: &str, arrangement: Arrangement, device: &Properties) -> Offer<Self> {
        let kernel = Variant(arrangement.family(), self.element);
        let is_gpu = device.architecture.is_gpu();
        let offer = Offer::<Self>::new(variant, self.seconds(arrangement, device), move |loader| {
            is_gpu.then(|| loader.load(&kernel.into())).transpose()?;
            Ok(Box::new(arrangement))
        });
        let partials = if arrangement.has_tiles() { self.structure.partials } else { 0 };
        offer.workspace(partials * self.element.size())
    }
}

struct Candidate(Format);

impl Solver<Choice> for Candidate {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn offers(
        &self,
        problem @ &Choice { element, ref structure, wanted }: &Choice,
        device: &Properties,
    ) -> Result<Vec<Offer<Choice>>, Declined> {
        let format = if wanted == Format::Auto { self.0 } else { wanted };
        if format.name() != self.name() {
            return Err(Declined::new(format!("{wanted} was asked for")));
        }
        let arrangement = Arrangement::new(format, structure, element)
            .map_err(|error| Declined::new(error.to_string()))?;
        if arrangement.kind == Kind::Bcsr && wanted == Format::Auto {
            Declined::unless(structure.block > 1, "the matrix does not consist of dense blocks")?;
        }
        if arrangement.kind != Kind::Csr {
            return Ok(vec![problem.offer("", arrangement, device)]);
        }
        let compact = Arrangement { is_compact: true, ..arrangement };
        let mut offers = vec![problem.offer("plain", arrangement, device)];
        if 2 * structure.near_entries > structure.entries {
            offers.push(problem.offer("compact", compact, device));
        }
        Ok(offers)
    }
}

/// The product of a matrix and a vector, for a matrix that is to be uploaded in a format.
#[derive(Debug, Clone, Copy)]
pub struct Problem<'a, T> {
    host: &'a HostCsr<T>,
    format: Format,
}

impl<'a, T> Problem<'a, T> {
    /// With [`Format::Auto`], every format is considered.
    pub fn spmv(host: &'a HostCsr<T>, format: Format) -> Self {
        Self { host, format }
    }
}

impl Sparse {
    /// Which format and kernel an upload would take, and why. It uploads a scratch copy.
    pub fn explain<T: Field>(&self, problem: &Problem<'_, T>) -> Result<Explanation> {
        Ok(self.explain_spmv(&self.upload_as(problem.host, problem.format)?))
    }

    /// Times the promising formats and kernels on scratch copies, within a budget, and records the
    /// fastest for later uploads and conversions.
    pub fn tune<T: Field>(
        &self,
        problem: &Problem<'_, T>,
        budget: Duration,
    ) -> Result<Vec<Solution>> {
        self.tune_spmv(problem.host, problem.format, budget)
    }

    pub(super) fn choose(&self, problem: &Choice) -> Result<Arrangement> {
        // A format that cannot be has an error of its own, with the figures.
        Arrangement::new(problem.wanted, &problem.structure, problem.element)?;
        Ok(**self.arrangements.select(&self.handle, problem)?)
    }

    /// Every format and kernel considered for the format that this matrix was asked to be in, and
    /// why each wins or loses under this handle's policy and tuning records.
    pub fn explain_spmv<T: Field>(&self, a: &SparseMatrix<T>) -> Explanation {
        self.arrangements.explain(&self.handle, &a.problem(a.skeleton.wanted))
    }

    /// Times the promising formats and kernels on scratch copies of a matrix, and records the
    /// fastest for later uploads and conversions to `format`.
    pub fn tune_spmv<T: Field>(
        &self,
        host: &HostCsr<T>,
        format: Format,
        budget: Duration,
    ) -> Result<Vec<Solution>> {
        let ([rows, columns], mut a) = (host.shape(), self.upload_as(host, format)?);
        let mut draws = random::<T>(1);
        let host_x = collected((0..columns).map(|_| draws.next().unwrap_or(T::ZERO)))?;
        let x = self.stream().upload(&host_x)?;
        let y = Specimen::<T, 1>::random(self.stream(), [rows].into(), 2)?;
        let expected = |[row]: [usize; 1]| reference::product(host, &host_x, row);
        let problem = a.problem(format);
        let timings =
            self.arrangements.tune(&self.handle, &problem, budget, y, expected, |&plan, y| {
                let rearranged = a.rearrange(self, plan, Some(&host.pattern));
                let multiply = |y| self.spmv(T::ONE, &a, &x, T::ZERO, y);
                match rearranged.and_then(|()| y.into_slice().map_or(Ok(()), multiply)) {
                    Ok(()) => Ok(()),
                    Err(Error::Device(error)) => Err(error.into()),
                    Err(Error::Kernel(error)) => Err(error),
                    Err(other) => {
                        let (problem, reasons) = (format.to_string(), other.to_string());
                        Err(wavelane_kcache::Error::NoSolver { problem, reasons })
                    }
                }
            });
        Ok(timings?)
    }
}
