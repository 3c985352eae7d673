//! The GPU solver that gives each row the same number of lanes.

use wavelane_hal::{Architecture, ElementType, Geometry, Properties};
use wavelane_kcache::select::cost::cycles_to_seconds;
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Handle, Kernel, Launch, Result, Source, embed};

use super::{Call, CsrProduct, Plan, Problem};
use crate::ELEMENTS;

static SOURCE: Source = embed!("csr_vector.hip");
const THREADS: u32 = 256;
/// Entries that a lane loads at once.
const IN_FLIGHT: usize = 4;
/// The share of the peak memory rate that the kernel reaches at its best.
const EFFICIENCY: f64 = 0.88;
/// With more entries than this, a lane's neighbours read too far from it to share cache lines.
const ENTRIES_PER_LANE: f64 = 8.0;
/// What a thread costs its compute unit, and what each step of the final sum adds.
const CYCLES_PER_THREAD: f64 = 3.1;
const CYCLES_PER_SHUFFLE: f64 = 0.65;
const SECONDS_PER_ROUND: f64 = 1e-6;

fn estimate(problem: &Problem, shift: u32, device: &Properties) -> f64 {
    let (rows, lanes) = (problem.shape[0].max(1) as f64, f64::from(1 << shift));
    let per_lane = problem.entries as f64 / rows / lanes;
    let scatter = 1.0 + (per_lane - ENTRIES_PER_LANE).max(0.0) / (10.0 * lanes);
    let memory = scatter * problem.memory_seconds(device) / EFFICIENCY;
    let cycles = rows * lanes * (CYCLES_PER_THREAD + CYCLES_PER_SHUFFLE * f64::from(shift));
    let threads = cycles_to_seconds(device, cycles / f64::from(device.compute_units));
    // A wave waits for its longest row, and the launch for the longest of all.
    let most_rounds = problem.longest_row.div_ceil(IN_FLIGHT << shift).max(1) as f64;
    let unevenness = most_rounds / (per_lane / IN_FLIGHT as f64).ceil().max(1.0);
    memory.max(threads) * unevenness.powf(0.25) + (most_rounds - 1.0) * SECONDS_PER_ROUND
}

fn kernel(element: ElementType) -> Kernel {
    super::kernel(&SOURCE, "wl::CsrVector", element)
}

pub(super) struct Vector;

impl Solver<Problem> for Vector {
    fn name(&self) -> &'static str {
        "csr/vector"
    }

    fn offers(
        &self,
        problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        Declined::unless(device.architecture.is_gpu(), "needs a GPU")?;
        let Problem { element, shape: [rows, _], .. } = *problem;
        let offer = |shift: u32| {
            let geometry = Geometry::strided((rows << shift).div_ceil(THREADS as usize), THREADS);
            Offer::<Problem>::new(1 << shift, estimate(problem, shift, device), move |loader| {
                let launch = loader.prepare(&kernel(element), geometry)?;
                Ok(Box::new(VectorPlan { element, rows: rows as u32, shift, launch }))
            })
        };
        let fits = |&shift: &u32| (rows << shift) < i32::MAX as usize - THREADS as usize;
        Ok((0..=device.wave_size.max(1).ilog2()).filter(fits).map(offer).collect())
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        ELEMENTS.map(kernel).into()
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    product: CsrProduct,
    rows: u32,
    shift: u32,
}

struct VectorPlan {
    element: ElementType,
    rows: u32,
    shift: u32,
    launch: Launch,
}

impl Plan for VectorPlan {
    unsafe fn run(&self, handle: &Handle, call: &Call<'_>) -> Result<()> {
        let params =
            Params { product: call.params(self.element), rows: self.rows, shift: self.shift };
        // SAFETY: the matrix's indices were checked, and the caller vouches for the vectors.
        unsafe { self.launch.run(handle.stream(), &params, &call.accesses()) }
    }
}
