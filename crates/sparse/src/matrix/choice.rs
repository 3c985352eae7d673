//! Choosing an arrangement, through the shared selection.

use std::time::Duration;

use wavelane_hal::{ElementType, Field, Properties};
use wavelane_kcache::select::cost::{LAUNCH_SECONDS, bytes_to_seconds};
use wavelane_kcache::select::{self, Declined, Explanation, Offer, Signature, Solution, Solver};
use wavelane_kcache::verify::{Specimen, random};

use super::{Arrangement, Format, Kind, SparseMatrix, Structure};
use crate::kernels::Variant;
use crate::memory::collected;
use crate::{Error, HostCsr, Result, Sparse, reference};

/// What another arrangement must gain on plain CSR to be worth setting up.
const LEAST_GAIN_SECONDS: f64 = 2e-7;
/// One GPU thread's time for each value that it reads after its first few.
const SECONDS_PER_SERIAL_SLOT: f64 = 1.5e-7;
const FREE_SERIAL_SLOTS: usize = 8;

pub(crate) static CANDIDATES: &[&dyn Solver<Problem>] = &[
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
pub(crate) struct Problem {
    pub element: ElementType,
    pub structure: Structure,
    pub wanted: Format,
}

impl select::Problem for Problem {
    type Plan = Arrangement;

    fn signature(&self) -> Signature {
        let Structure { shape: [rows, columns], entries, longest_row, diagonals, block, .. } =
            self.structure;
        let class = format!("spmv {} {} blocks={block}", self.wanted, self.element);
        Signature::new(class, [rows, columns, entries, longest_row, diagonals])
    }
}

impl Problem {
    /// The bytes that a product moves, at the share of the peak rate that its kernel reaches.
    fn seconds(&self, arrangement: Arrangement, device: &Properties) -> f64 {
        let Structure { shape: [rows, columns], entries, overflow, longest_row, .. } =
            self.structure;
        let Arrangement { kind, width, is_compact } = arrangement;
        let slots = arrangement.slots(&self.structure) as usize;
        // The index bytes, the efficiency on a GPU and on the CPU, and one thread's longest run.
        let (index_bytes, on_gpu, on_cpu, serial_slots) = match kind {
            Kind::Csr => (4 * (entries + rows), 0.85, 0.9, 0),
            Kind::Mcsr => (4 * entries, 0.7, 0.7, 0),
            Kind::Coo => (8 * entries, 0.8, 0.6, 0),
            Kind::Ell => (4 * slots, 0.8, 0.6, width),
            Kind::Hyb => (4 * slots + 4 * overflow, 0.7, 0.5, width),
            Kind::Dia | Kind::Dense => (0, 0.92, 0.8, width),
            Kind::Bcsr => (4 * slots / (width * width), 0.75, 0.5, longest_row * width / 32),
        };
        let saved = if is_compact { 2 * self.structure.near_entries } else { 0 };
        let bytes = (slots + rows + columns) * self.element.size() + index_bytes - saved;
        let moving = bytes_to_seconds(device, bytes);
        let running = if device.architecture.is_gpu() {
            let serial = serial_slots.saturating_sub(FREE_SERIAL_SLOTS) as f64;
            let launches = if kind == Kind::Hyb { 2.0 } else { 1.0 };
            launches * LAUNCH_SECONDS + (moving / on_gpu).max(serial * SECONDS_PER_SERIAL_SLOT)
        } else {
            moving / on_cpu
        };
        running + if arrangement == Arrangement::CSR { 0.0 } else { LEAST_GAIN_SECONDS }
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

impl Solver<Problem> for Candidate {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn offers(
        &self,
        problem @ &Problem { element, ref structure, wanted }: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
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

impl Sparse {
    pub(super) fn choose(&self, problem: &Problem) -> Result<Arrangement> {
        // A format that cannot be has an error of its own, with the figures.
        Arrangement::new(problem.wanted, &problem.structure, problem.element)?;
        Ok(**self.arrangements.select(&self.handle, problem)?)
    }

    /// Every format and kernel considered for the format that this matrix was asked to be in, and
    /// why each wins or loses under this handle's policy and tuning records.
    pub fn explain_spmv<T: Field>(&self, a: &SparseMatrix<T>) -> Explanation {
        self.arrangements.explain(&self.handle, &a.problem(a.wanted))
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

#[cfg(test)]
mod tests {
    use wavelane_hal::{Architecture, Device};

    use super::*;

    #[test]
    fn the_estimates_for_block27_are_near_its_times_on_an_h100() {
        let (rows, entries) = (3 * 64usize.pow(3), 9 * 190usize.pow(3));
        let structure = Structure {
            shape: [rows; 2],
            entries,
            longest_row: 81,
            overflow: 0,
            diagonals: 99,
            on_main_diagonal: rows,
            block: 3,
            near_entries: 0,
            partials: 0,
        };
        let problem = Problem { element: ElementType::F64, structure, wanted: Format::Auto };
        let h100 = Device::offline(&Architecture::new("sm_90a"), None).unwrap();
        let [dia, bcsr] = [Format::Dia, Format::Bcsr(None)].map(|format| {
            let arrangement = Arrangement::new(format, &structure, problem.element).unwrap();
            1e6 * problem.seconds(arrangement, h100.properties())
        });
        assert!(dia < bcsr, "{dia} and {bcsr}");
        assert!((dia / 201.0 - 1.0).abs() < 0.05 && (bcsr / 212.5 - 1.0).abs() < 0.05);
    }
}
