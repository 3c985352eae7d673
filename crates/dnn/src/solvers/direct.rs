//! The GPU solver that accepts every problem.

use wavelane_hal::{Access, Architecture, DevicePtr, ElementType, Geometry, Properties};
use wavelane_kcache::select::cost::{LAUNCH_SECONDS, cycles_to_seconds};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Handle, Kernel, Launch, Result, Source, embed};

use crate::problem::{Call, Plan, Problem, Tensor};

static SOURCE: Source = embed!("direct.hip");
const THREADS: u32 = 256;
/// What a compute unit achieves in a cycle with two loads for each multiply-add.
const MULTIPLY_ADDS_PER_CYCLE: f64 = 4.0;
const CYCLES_PER_STEP_OF_ONE_THREAD: f64 = 60.0;

fn kernel(element: ElementType) -> Kernel {
    Kernel::template(&SOURCE, "wl::Direct").with_type("Element", element)
}

pub(super) struct Direct;

impl Solver<Problem> for Direct {
    fn name(&self) -> &'static str {
        "direct/general"
    }

    fn offers(
        &self,
        &problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        Declined::unless(device.architecture.is_gpu(), "needs a GPU")?;
        let throughput =
            problem.multiply_adds() / (MULTIPLY_ADDS_PER_CYCLE * f64::from(device.compute_units));
        let latency = problem.extents().depth as f64 * CYCLES_PER_STEP_OF_ONE_THREAD;
        let seconds = LAUNCH_SECONDS + cycles_to_seconds(device, throughput.max(latency));
        let outputs: usize = problem.y.shape.iter().product();
        let geometry = Geometry::strided(outputs.div_ceil(THREADS as usize), THREADS);
        Ok(vec![Offer::<Problem>::new("", seconds, move |loader| {
            Ok(Box::new(DirectPlan {
                problem,
                launch: loader.prepare(&kernel(problem.element), geometry)?,
            }))
        })])
    }

    fn kernels(&self, _target: &Architecture) -> Vec<Kernel> {
        ElementType::FLOATS.iter().copied().map(kernel).collect()
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Placed {
    data: DevicePtr,
    shape: [usize; 4],
    strides: [isize; 4],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    input: Placed,
    filter: Placed,
    output: Placed,
    step: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    outputs_per_group: usize,
}

struct DirectPlan {
    problem: Problem,
    launch: Launch,
}

impl Plan for DirectPlan {
    unsafe fn run(&self, handle: &Handle, call: &Call<'_>) -> Result<()> {
        let Problem { convolution, x, w, y, .. } = self.problem;
        let place = |Tensor { shape, strides, .. }, access: Access<'_>| Placed {
            data: access.address(),
            shape,
            strides,
        };
        let params = Params {
            input: place(x, call.x),
            filter: place(w, call.w),
            output: place(y, call.y),
            step: convolution.stride,
            padding: convolution.padding_before,
            dilation: convolution.dilation,
            outputs_per_group: self.problem.extents().columns,
        };
        // SAFETY: the kernel keeps within these shapes, which the caller vouches for.
        unsafe { self.launch.run(handle.stream(), &params, &call.accesses()) }
    }
}
