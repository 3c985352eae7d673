//! The GPU solver for short sums with any filter and layout, such as depthwise ones over small images.

use wavelane_hal::{Architecture, DevicePtr, ElementType, Geometry, Properties};
use wavelane_kcache::select::cost::{bytes_to_seconds, cycles_to_seconds, overlapped};
use wavelane_kcache::select::{Declined, Solver};
use wavelane_kcache::{Kernel, Source, apply, embed, mirrored};
use wavelane_primitives::EpilogueParams;
use wavelane_primitives::counting::{Axis, Divisor, Walk};
use wavelane_primitives::plan::{Outcome, Plan, Running, any_of};

use super::{CACHE_LINE, SECTOR, each_phase, require_ordinary, template, touched_by_wave};
use crate::Direction;
use crate::form::{Form, LARGEST_INDEX};
use crate::solvers::Offers;
use crate::tensor::{CHANNEL, Channels, GROUP, OUTER, SPATIAL, X, Y, Z};

static SOURCE: Source = embed!("direct_shallow.hip");
const THREADS: usize = 256;
const BLOCKS_PER_UNIT: usize = 6;
const DEEPEST: usize = 4096;
/// Of a thread's outputs.
const MOST: usize = 8;
const VARIANTS: [(&str, Outputs); 4] = [
    ("images", Outputs::Images),
    ("channels", Outputs::Channels),
    ("strip", Outputs::Strip),
    ("lone", Outputs::Lone),
];

/// What a thread's outputs have in common.
#[derive(Clone, Copy, PartialEq)]
enum Outputs {
    /// Their weights.
    Images,
    /// Their window.
    Channels,
    /// Their weights, and most of their pixels.
    Strip,
    /// It has only one.
    Lone,
}

impl Outputs {
    /// The axis of y that they lie along.
    fn axis(self, Form { x, w, y, slides, .. }: &Form) -> Outcome<usize> {
        let is_unpadded = |&axis: &usize| {
            let slide = slides[axis - Z];
            let last = slide.pixel(y.shape[axis] - 1, w.shape[axis] - 1);
            slide.origin >= 0 && last < x.shape[axis] as isize
        };
        let is_dense = |&axis: &usize| slides[axis - Z].step == 1 && slides[axis - Z].dilation == 1;
        // Of equals the last wins, so the coarsest axes come last.
        let axis = match self {
            Self::Channels if y.shape[CHANNEL] > 1 => Some(CHANNEL),
            Self::Channels | Self::Lone => Some(GROUP),
            Self::Images => {
                let axes = [X, Y, Z].into_iter().filter(is_unpadded).chain([OUTER]);
                axes.max_by_key(|&axis| 16 * y.shape[axis] / y.shape[axis].next_multiple_of(MOST))
            }
            Self::Strip => {
                let axes = [X, Z, Y].into_iter().filter(is_dense);
                axes.max_by_key(|&axis| (y.shape[axis].min(MOST), w.shape[axis] > 1))
            }
        };
        axis.ok_or(Declined::new("needs an axis with no stride or dilation"))
    }
}

/// What a kernel has compiled in.
#[derive(Clone, Copy)]
struct Shape {
    element: ElementType,
    outputs: Outputs,
    /// Whether it loads a single column of the taps at a time.
    is_thin: bool,
}

impl Shape {
    /// A thread's outputs, and the rows and columns of the taps that it loads at once.
    fn extents(&self) -> [usize; 3] {
        let is_wide = self.element.size() == 8;
        let (strip, columns) = if is_wide { (MOST / 2, 2) } else { (MOST, 3) };
        match (self.outputs, self.is_thin) {
            (Outputs::Lone, _) => [1, 3, columns + 1],
            (Outputs::Strip, true) => [strip, 7, 1],
            (Outputs::Strip, false) => [strip, 3, columns],
            (_, true) => [MOST, 1, 1],
            (_, false) => [MOST / 2, 1, columns],
        }
    }

    /// The loads of a turn, from x and from w.
    fn loads(&self) -> [usize; 2] {
        let [together, rows, columns] = self.extents();
        let of_column = match self.outputs {
            Outputs::Strip => [together + rows - 1, rows],
            Outputs::Images => [together * rows, rows],
            Outputs::Channels | Outputs::Lone => [together * rows; 2],
        };
        of_column.map(|loads| loads * columns)
    }

    fn kernel(&self) -> Kernel {
        let [together, rows, columns] = self.extents().map(|extent| extent as u32);
        (template(&SOURCE, "wl::DirectShallow").with_params::<Params>())
            .with_type("Element", self.element)
            .with_int("together", together)
            .with_int("patch_rows", rows)
            .with_int("patch_columns", columns)
            .with_flag("shares_weights", self.outputs == Outputs::Images)
            .with_flag("is_strip", self.outputs == Outputs::Strip)
    }
}

pub(in crate::solvers) struct Shallow;

impl Solver<Form> for Shallow {
    fn name(&self) -> &'static str {
        "direct/shallow"
    }

    fn offers(&self, form: &Form, device: &Properties) -> Offers {
        require_ordinary(form, device)?;
        Declined::unless(form.direction != Direction::BackwardWeights, "makes no weight gradient")?;
        Declined::unless(ElementType::FLOATS.contains(&form.element()), "takes only floats")?;
        Declined::unless(form.depth() <= DEEPEST, "needs short sums")?;
        form.require_short_sums(1)?;
        any_of(VARIANTS.map(|(name, outputs)| {
            Plan::offer(name, device, |plan| {
                each_phase(plan, form, |plan, phase| {
                    Work::new(phase.with_rising_taps(), outputs)?.write(plan)
                })
            })
        }))
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        let mut kernels = Vec::new();
        for &element in ElementType::FLOATS {
            for (_, outputs) in VARIANTS {
                let shape = |is_thin| Shape { element, outputs, is_thin };
                kernels.push(shape(false).kernel());
                kernels.extend((outputs != Outputs::Lone).then(|| shape(true).kernel()));
            }
        }
        kernels
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Terms {
    count: u32,
    pixels: u32,
    dilation: Divisor,
    input_step: i32,
    filter_step: i32,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    epilogue: EpilogueParams,
    #[hip("input filter output")]
    tensors: [DevicePtr; 3],
    places: Walk<8>,
    #[hip("input_step filter_step output_step channel_step")]
    steps: [i32; 4],
    spacing: Divisor,
    #[hip("channels planes rows columns")]
    terms: [Terms; 4],
}

#[derive(Clone, Copy)]
struct Work {
    /// It goes forward, with rising taps.
    form: Form,
    shape: Shape,
    /// The axis of y that a thread's outputs lie along.
    along: usize,
    /// The spatial axes of the planes, rows and columns.
    nesting: [usize; 3],
}

impl Work {
    fn new(form @ Form { w, .. }: Form, outputs: Outputs) -> Outcome<Self> {
        let (along, mut nesting) = (outputs.axis(&form)?, SPATIAL);
        let is_strip = |axis: usize| outputs == Outputs::Strip && axis == along;
        nesting.sort_by_key(|&axis| (is_strip(axis), w.shape[axis] > 1));
        let is_thin = if outputs == Outputs::Strip {
            nesting.swap(1, 2);
            w.shape[along] > 3 || w.shape[nesting[2]] == 1
        } else {
            form.taps() == 1
        };
        Ok(Self {
            form,
            shape: Shape { element: form.element(), outputs, is_thin },
            along,
            nesting,
        })
    }

    /// How a `Place` moves along an axis of y.
    fn axis(&self, axis: usize) -> Axis<8> {
        let Form { x, w, y, slides, .. } = &self.form;
        let step = axis.checked_sub(Z).map_or(1, |spatial| slides[spatial].step as isize);
        let [input, filter] = match axis {
            GROUP => [x.strides[GROUP], w.strides[GROUP]],
            CHANNEL => [0, w.strides[OUTER]],
            _ => [x.strides[axis].wrapping_mul(step), 0],
        };
        let [plane, row, column] = self.nesting.map(|own| if own == axis { step } else { 0 });
        let left = -isize::from(axis == self.along);
        let steps =
            [input, filter, y.strides[axis], y.channel_step(axis), plane, row, column, left];
        (y.shape[axis], steps)
    }

    fn write(self, plan: &mut Plan<'_>) -> Outcome {
        let Self { form: form @ Form { x, w, y, slides, .. }, shape, along, nesting } = self;
        let mut axes = [GROUP, OUTER, CHANNEL, Z, Y, X].map(|axis| self.axis(axis));
        let ((extent, steps), together) = (axes[along], shape.extents()[0]);
        let times = move |factor: usize| steps.map(|step| step.wrapping_mul(factor as isize));
        // Unless they are a strip, a thread's outputs lie far apart, with its neighbours' beside them.
        let sharers = extent.div_ceil(together);
        let (spacing, pitch) =
            if shape.outputs == Outputs::Strip { (1, together) } else { (sharers, 1) };
        axes[along] = (sharers, times(pitch));
        let threads = axes.iter().fold(1usize, |count, axis| count.saturating_mul(axis.0));
        Declined::unless(threads <= LARGEST_INDEX, "has 32-bit indices")?;

        plan.launch(self.seconds(plan, threads, &axes), move || {
            let [plane, row, column] = nesting.map(|axis| slides[axis - Z].origin);
            let corner = (0..3).fold(0isize, |sum, i| {
                sum.wrapping_add(slides[i].origin.wrapping_mul(x.strides[SPATIAL[i]]))
            });
            let start = [corner, 0, 0, 0, plane, row, column, extent as isize];
            let places = Walk::sorted(start, &axes, 2);
            let terms = [CHANNEL, nesting[0], nesting[1], nesting[2]].map(|axis| {
                let dilation = axis.checked_sub(Z).map_or(1, |spatial| slides[spatial].dilation);
                Terms {
                    count: w.shape[axis] as u32,
                    pixels: x.shape[axis] as u32,
                    dilation: Divisor::new(dilation.unsigned_abs()),
                    input_step: x.strides[axis].wrapping_mul(dilation) as i32,
                    filter_step: w.strides[axis] as i32,
                }
            });
            let (steps, spacing) = (times(spacing), Divisor::new(spacing));
            let params = move |running: &Running<'_>| {
                Ok(Params {
                    epilogue: running.epilogue(form.ending).params(y.element),
                    tensors: [x, w, y].map(|tensor| running.address(&tensor)),
                    places,
                    steps: std::array::from_fn(|i| steps[i] as i32),
                    spacing,
                    terms,
                })
            };
            let geometry = Geometry::strided(threads.div_ceil(THREADS), THREADS as u32);
            (shape.kernel(), geometry.starting_early(), params)
        });
        Ok(())
    }

    fn seconds(&self, plan: &Plan<'_>, threads: usize, axes: &[Axis<8>]) -> f64 {
        let (Self { form, shape, .. }, costs, device) = (self, &plan.costs.conv, plan.device);
        let blocks = threads.div_ceil(THREADS).div_ceil(device.compute_units.max(1) as usize);
        let [planes, rows, columns] = self.nesting.map(|axis| {
            let dilation = form.slides[axis - Z].dilation.unsigned_abs().max(1);
            let is_clipped = shape.outputs != Outputs::Strip || axis != self.along;
            let inside =
                if is_clipped { form.x.shape[axis].div_ceil(dilation) } else { usize::MAX };
            form.w.shape[axis].min(inside)
        });
        let ([together, height, width], [of_x, of_w]) = (shape.extents(), shape.loads());
        let turns = form.channels() * planes * rows.div_ceil(height) * columns.div_ceil(width);
        let long = axes.iter().filter(|axis| axis.0 > 1);
        let finest = long.min_by_key(|axis| axis.1[2].unsigned_abs()).map_or([0; 8], |it| it.1);
        let [in_x, in_w, in_y] =
            [(0, CACHE_LINE), (1, CACHE_LINE), (2, SECTOR)].map(|(tensor, bytes)| {
                touched_by_wave(bytes, finest[tensor].unsigned_abs(), shape.element)
            });
        let touching = (turns * (of_x * in_x + of_w * in_w)) as f64 * costs.shallow_line
            + (together * in_y) as f64 * costs.shallow_sector;
        let turn = (of_x + of_w) as f64 * costs.shallow_load
            + (together * height * width) as f64 * costs.shallow_product;
        let block =
            costs.shallow_block + together as f64 * costs.shallow_output + turns as f64 * turn;
        let cycles = overlapped([
            blocks as f64 * block,
            blocks as f64 * touching,
            (blocks.div_ceil(BLOCKS_PER_UNIT) * (turns + 2)) as f64 * costs.shallow_latency,
        ]);
        let moving = bytes_to_seconds(device, form.traffic());
        costs.shallow_seconds + overlapped([cycles_to_seconds(device, cycles), moving])
    }
}
