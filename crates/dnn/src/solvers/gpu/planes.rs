//! The GPU solver for depthwise convolutions of the usual square filters, with the channels first.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Geometry, Properties, Vendor};
use wavelane_kcache::select::cost::{
    LAUNCH_SECONDS, bytes_to_seconds, cycles_to_seconds, overlapped,
};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::EpilogueParams;
use wavelane_primitives::counting::{Counter, Point};
use wavelane_primitives::plan::{Outcome, Plan, Running, any_of};

use super::{CACHE_LINE, SINGLES, each_phase, require_ordinary, require_single, template};
use crate::Direction;
use crate::form::Form;
use crate::solvers::Offers;
use crate::tensor::{GROUP, OUTER, X, Y};

static SOURCE: Source = embed!("direct_planes.hip");
const THREADS: usize = 128;
const WAVE: usize = 32;
const TAPS: [usize; 3] = [3, 5, 7];
const STEPS: [usize; 2] = [1, 2];
/// The columns and rows of a thread's windows.
const VARIANTS: [(&str, [usize; 2]); 2] = [("8x2", [2, 8]), ("4x2", [2, 4])];

/// What a kernel has compiled in.
#[derive(Clone, Copy)]
struct Patch {
    element: ElementType,
    /// Along both axes, like the step.
    taps: usize,
    step: usize,
    sides: [usize; 2],
}

impl Patch {
    /// AMD's compiler starts all the loads at once, and would spill the largest.
    fn fits(&self, target: &Architecture) -> bool {
        target.vendor() != Vendor::Amd || self.taps < 7 || self.sides[1] < 8
    }

    fn kernel(&self) -> Kernel {
        (template(&SOURCE, "wl::DirectPlanes").with_params::<Params>())
            .with_type("Element", self.element)
            .with_int("taps", self.taps as u32)
            .with_int("step", self.step as u32)
            .with_int("width", self.sides[0] as u32)
            .with_int("height", self.sides[1] as u32)
    }

    fn seconds(&self, plan: &Plan<'_>, form: &Form, blocks: usize, across: usize) -> f64 {
        let (device, costs, [width, height]) = (plan.device, &plan.costs.conv, self.sides);
        let pixels: usize = self.sides.map(|it| (it - 1) * self.step + self.taps).iter().product();
        let (outputs, weights) = (width * height, self.taps.pow(2));
        let issuing = costs.planes_block
            + (pixels + weights) as f64 * costs.planes_load
            + outputs as f64 * (costs.planes_output + weights as f64 * costs.planes_product);
        let in_lines =
            |elements: usize| (elements * self.element.size()) as f64 / CACHE_LINE as f64;
        let between_bands = in_lines(height * self.step * form.x.strides[Y].unsigned_abs());
        let of_row = in_lines(across.min(WAVE) * width * self.step);
        let lines =
            1.0 + of_row + (WAVE.div_ceil(across) - 1) as f64 * between_bands.min(1.0 + of_row);
        let touching = lines
            * (pixels as f64 * costs.planes_line + outputs as f64 * costs.planes_written_line);
        let per_unit = blocks.div_ceil(device.compute_units.max(1) as usize) as f64;
        let cycles = per_unit * overlapped([issuing, touching]) + costs.planes_latency * issuing;
        let moving = costs.planes_streaming * bytes_to_seconds(device, form.traffic());
        LAUNCH_SECONDS + overlapped([cycles_to_seconds(device, cycles), moving])
    }
}

pub(in crate::solvers) struct Planes;

impl Solver<Form> for Planes {
    fn name(&self) -> &'static str {
        "direct/planes"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        Declined::unless(form.is_depthwise(), "takes one channel in each group")?;
        require_ordinary(form, device)?;
        require_single(form)?;
        Declined::unless(form.direction != Direction::BackwardWeights, "makes no weight gradient")?;
        Declined::unless(form.is_flat(), "takes two spatial axes")?;
        any_of(VARIANTS.map(|(name, sides)| {
            Plan::offer(name, device, |plan| {
                each_phase(plan, form, |plan, phase| write(plan, phase.with_rising_taps(), sides))
            })
        }))
    }

    fn kernels(&self, target: &Architecture) -> Vec<Kernel> {
        let mut patches = Vec::new();
        for (element, taps) in SINGLES.into_iter().flat_map(|it| TAPS.map(|taps| (it, taps))) {
            for step in STEPS {
                patches.extend(VARIANTS.map(|(_, sides)| Patch { element, taps, step, sides }));
            }
        }
        patches.iter().filter(|patch| patch.fits(target)).map(Patch::kernel).collect()
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    epilogue: EpilogueParams,
    #[hip("input filter output")]
    tensors: [DevicePtr; 3],
    patches: Counter,
    count: u32,
    #[hip("input_strides filter_strides output_strides")]
    strides: [Point; 3],
    #[hip("origin pixels windows")]
    pairs: [[i32; 2]; 3],
}

/// The form goes forward, with rising taps.
fn write(
    plan: &mut Plan<'_>,
    form @ Form { x, w, y, slides, .. }: Form,
    sides: [usize; 2],
) -> Outcome {
    let ([_, down, along], taps) = (slides, w.shape[X]);
    Declined::unless(x.strides[X] == 1, "needs the pixels of a row to be neighbours")?;
    Declined::unless(TAPS.contains(&taps) && w.shape[Y] == taps, "takes 3 × 3, 5 × 5 and 7 × 7")?;
    let is_plain = STEPS.contains(&along.step) && down.step == along.step;
    Declined::unless(is_plain, "takes one stride, of up to 2")?;
    Declined::unless(down.dilation == 1 && along.dilation == 1, "takes no dilation")?;
    form.require_short_sums(1)?;
    let patch = Patch { element: form.element(), taps, step: along.step, sides };
    Declined::unless(patch.fits(&plan.device.architecture), "lacks the registers")?;
    let counts = [y.shape[X].div_ceil(sides[0]), y.shape[Y].div_ceil(sides[1]), y.shape[GROUP]];
    let count = counts.iter().product::<usize>() * y.shape[OUTER];
    let blocks = count.div_ceil(THREADS);

    plan.launch(patch.seconds(plan, &form, blocks, counts[0]), move || {
        let patches = Counter::new(counts);
        let strides = [x, w, y].map(|it| [X, Y, GROUP, OUTER].map(|axis| it.strides[axis] as u32));
        let [pixels, windows] = [x, y].map(|it| [X, Y].map(|axis| it.shape[axis] as i32));
        let params = move |running: &Running<'_>| {
            Ok(Params {
                epilogue: running.epilogue(form.ending).params(y.element),
                tensors: [x, w, y].map(|tensor| running.address(&tensor)),
                patches,
                count: count as u32,
                strides,
                pairs: [[along.origin as i32, down.origin as i32], pixels, windows],
            })
        };
        (patch.kernel(), Geometry::strided(blocks, THREADS as u32).starting_early(), params)
    });
    Ok(())
}
