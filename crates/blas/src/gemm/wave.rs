//! The NVIDIA solver for 16-bit products with short sums and a narrow output.

use wavelane_hal::{Architecture, ElementType, Geometry, Properties};
use wavelane_kcache::select::cost::{
    LAUNCH_SECONDS, bytes_to_seconds, cycles_to_seconds, overlapped,
};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Handle, Kernel, Launch, Result, Source, embed};

use super::problem::{Operand, Orders, OutputParams, Plan, Problem, Product};
use crate::array::ArrayParams;
use crate::tiling::{Extents, MatrixUnit, TileGrid};

static SOURCE: Source = embed!("gemm_wave.hip");
const ELEMENTS: [ElementType; 2] = [ElementType::F16, ElementType::Bf16];
const THREADS: u32 = 128;
/// Of a wave's square, and of a step.
const SIDE: u32 = 32;
const PACK: usize = 8;
const DEEPEST: usize = 128;
/// What a compute unit spends on one step of one square, and how long a step waits for its loads.
const STEP_CYCLES: f64 = 190.0;
const LATENCY_CYCLES: f64 = 1400.0;

fn kernel(element: ElementType, orders: Orders) -> Kernel {
    orders.configure(Kernel::template(&SOURCE, "wl::GemmWave").with_type("Element", element))
}

fn has_mma(target: &Architecture) -> bool {
    matches!(
        MatrixUnit::of(target, ElementType::F16),
        Some(MatrixUnit::Ampere | MatrixUnit::Hopper)
    )
}

fn comes_in_packs(input: &Operand, lines: usize, depth: usize) -> bool {
    let is_in_packs = |stride: isize| stride % PACK as isize == 0;
    input.is_regular(ElementType::F16)
        && input.between_members.is_some_and(is_in_packs)
        && (if input.is_along_lines { depth } else { lines }).is_multiple_of(PACK)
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
        let Problem { element, extents, a, b, .. } = problem;
        let Extents { rows, columns, depth, .. } = extents;
        Declined::unless(has_mma(&device.architecture), "needs an NVIDIA GPU from Ampere on")?;
        Declined::unless(ELEMENTS.contains(&element), "takes only f16 and bf16")?;
        Declined::unless((1..=DEEPEST).contains(&depth), "needs short sums")?;
        let is_packed = comes_in_packs(&a, rows, depth) && comes_in_packs(&b, columns, depth);
        Declined::unless(is_packed, "needs inputs in aligned packs of eight")?;
        let grid = TileGrid::new(extents, SIDE, SIDE);
        Declined::unless(grid.tiles() < 1 << 25, "has a wave for each square")?;

        let steps = depth.div_ceil(SIDE as usize) as f64;
        let squares = grid.tiles().div_ceil(device.compute_units as usize) as f64;
        let cycles = ((steps + 0.5) * squares * STEP_CYCLES).max(steps * LATENCY_CYCLES);
        let memory = 1.1 * bytes_to_seconds(device, problem.bytes());
        let seconds = LAUNCH_SECONDS + overlapped([cycles_to_seconds(device, cycles), memory]);
        let blocks = grid.tiles().div_ceil((THREADS / device.wave_size) as usize);
        let offer = Offer::<Problem>::new("", seconds, move |loader| {
            let geometry = Geometry::strided(blocks, THREADS).starting_early();
            let launch = loader.prepare(&kernel(element, problem.orders()), geometry)?;
            Ok(Box::new(WavePlan { grid, launch }))
        });
        Ok(vec![offer.architecture_specific()])
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let of_type = |element| Orders::all().map(move |orders| kernel(element, orders));
        ELEMENTS.into_iter().filter(|_| has_mma(target)).flat_map(of_type).collect()
    }
}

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
    unsafe fn run(&self, handle: &Handle, product: &Product<'_>) -> Result<()> {
        let params =
            Params { grid: self.grid, output: product.output_params(), lines: product.lines() };
        // SAFETY: the kernel keeps within the problem's extents, which the caller vouches for.
        unsafe { self.launch.run(handle.stream(), &params, &product.accesses()) }
    }
}
