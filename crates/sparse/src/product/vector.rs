//! The GPU solver that gives each row the same number of lanes.

use wavelane_hal::{Architecture, ElementType, Geometry, Properties};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Handle, Kernel, Launch, Result, Source, embed};

use super::{Call, CsrProduct, Plan, Problem};
use crate::ELEMENTS;

static SOURCE: Source = embed!("csr_vector.hip");
const THREADS: u32 = 256;
/// Entries that a lane loads at once.
const IN_FLIGHT: usize = 4;
/// The share of the peak memory rate that the kernel reaches when every lane is busy once.
const EFFICIENCY: f64 = 0.8;
const SECONDS_PER_ROUND: f64 = 1e-6;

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
        let Problem { element, shape: [rows, _], entries, longest_row } = *problem;
        let offer = |shift: u32| {
            let per_round = IN_FLIGHT << shift;
            let rounds = longest_row.div_ceil(per_round).max(1);
            let fill = (entries as f64 / (rows * rounds * per_round).max(1) as f64).max(1e-6);
            let throughput = problem.memory_seconds(device) / (EFFICIENCY * fill.sqrt());
            let geometry = Geometry::strided((rows << shift).div_ceil(THREADS as usize), THREADS);
            Offer::<Problem>::new(
                1 << shift,
                throughput + (rounds - 1) as f64 * SECONDS_PER_ROUND,
                move |loader| {
                    let launch = loader.prepare(&kernel(element), geometry)?;
                    Ok(Box::new(VectorPlan { element, rows: rows as u32, shift, launch }))
                },
            )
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
