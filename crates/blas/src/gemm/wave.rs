//! The NVIDIA solver for products with short sums and a narrow output.

use wavelane_hal::{Access, Architecture, ElementType, Geometry, Properties, Stream};
use wavelane_kcache::select::cost::{
    LAUNCH_SECONDS, bytes_to_seconds, cycles_to_seconds, overlapped,
};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Kernel, Launch, Result, Source, apply, embed, mirrored};
use wavelane_primitives::tiling::{Extents, MatrixUnit, TileGrid};

use super::problem::{Operand, Orders, OutputParams, Plan, Problem, Product};
use crate::array::ArrayParams;
use crate::engine::template;

static SOURCE: Source = embed!("gemm_wave.hip");
static DOUBLE_SOURCE: Source = embed!("gemm_wave_double.hip");
pub(super) const HALVES: [ElementType; 2] = [ElementType::F16, ElementType::Bf16];
const THREADS: u32 = 128;
/// Of a wave's square, and of a step.
const SIDE: u32 = 32;
const PACK: usize = 8;
const DEEPEST: usize = 128;
/// What a compute unit spends on one step of one square, and how long a step waits for its loads.
const STEP_CYCLES: f64 = 190.0;
const LATENCY_CYCLES: f64 = 1400.0;
/// How many times as long a step takes in `f64`.
const DOUBLE_STEP: f64 = 2.5;

fn kernel(unit: MatrixUnit, element: ElementType, orders: Orders) -> Kernel {
    if element == ElementType::F64 {
        return template(&DOUBLE_SOURCE, "wl::GemmWaveDouble", element)
            .with_params::<Params>()
            .with_int("unit", unit as u32);
    }
    orders.configure(
        Kernel::template(&SOURCE, "wl::GemmWave")
            .with_params::<Params>()
            .with_type("Element", element),
    )
}

pub(super) fn mma_unit(
    target: &Architecture,
    element: ElementType,
) -> Result<MatrixUnit, Declined> {
    MatrixUnit::of(target, element)
        .filter(|unit| matches!(unit, MatrixUnit::Ampere | MatrixUnit::Hopper))
        .ok_or(Declined::new("needs NVIDIA's tensor cores for this type"))
}

/// The elements have 16 bits.
pub(super) fn require_packs(&Problem { a, b, extents, .. }: &Problem) -> Result<(), Declined> {
    let comes_in_packs = |input: Operand, lines: usize| {
        input.is_regular(ElementType::F16)
            && input.between_members.is_some_and(|stride| stride % PACK as isize == 0)
            && (if input.is_along_lines { extents.depth } else { lines }).is_multiple_of(PACK)
    };
    let is_packed = comes_in_packs(a, extents.rows) && comes_in_packs(b, extents.columns);
    Declined::unless(is_packed, "needs inputs in aligned packs of eight")
}

pub(super) struct Wave;

impl Solver<Problem> for Wave {
    fn name(&self) -> &'static str {
        "wave"
    }

    fn offers(
        &self,
        &problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        let Problem { element, extents: extents @ Extents { depth, .. }, .. } = problem;
        let is_double = element == ElementType::F64;
        Declined::unless(is_double || HALVES.contains(&element), "takes only f16, bf16 and f64")?;
        let unit = mma_unit(&device.architecture, element)?;
        Declined::unless((1..=DEEPEST).contains(&depth), "needs short sums")?;
        if !is_double {
            require_packs(&problem)?;
        }
        let grid = TileGrid::new(extents, SIDE, SIDE);
        Declined::unless(grid.tiles() < 1 << 25, "has a wave for each square")?;

        let steps = depth.div_ceil(SIDE as usize) as f64;
        let squares = grid.tiles().div_ceil(device.compute_units as usize) as f64;
        let cycles = ((steps + 0.5) * squares * STEP_CYCLES).max(steps * LATENCY_CYCLES);
        let cycles = if is_double { DOUBLE_STEP * cycles } else { cycles };
        let memory = 1.1 * bytes_to_seconds(device, problem.bytes());
        let seconds = LAUNCH_SECONDS + overlapped([cycles_to_seconds(device, cycles), memory]);
        let blocks = grid.tiles().div_ceil((THREADS / device.wave_size) as usize);
        let offer = Offer::<Problem>::new("", seconds, move |loader| {
            let geometry = Geometry::strided(blocks, THREADS).starting_early();
            let launch = loader.prepare(&kernel(unit, element, problem.orders()), geometry)?;
            Ok(Box::new(WavePlan { grid, launch }))
        });
        Ok(vec![offer.architecture_specific()])
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let mut kernels = Vec::new();
        for element in HALVES.into_iter().chain([ElementType::F64]) {
            let Ok(unit) = mma_unit(target, element) else { continue };
            kernels.extend(Orders::all().map(|orders| kernel(unit, element, orders)));
        }
        kernels.dedup();
        kernels
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    grid: TileGrid,
    output: OutputParams,
    lines: [ArrayParams; 2],
}

struct WavePlan {
    grid: TileGrid,
    launch: Launch,
}

impl Plan for WavePlan {
    unsafe fn run(
        &self,
        stream: &Stream,
        product: &Product<'_>,
        _: Option<Access<'_>>,
    ) -> Result<()> {
        let params =
            Params { grid: self.grid, output: product.output_params(), lines: product.lines() };
        // SAFETY: the kernel keeps within the problem's extents, which the caller vouches for.
        unsafe { self.launch.run(stream, &params, &product.accesses()) }
    }
}
