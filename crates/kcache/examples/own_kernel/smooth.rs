//! An operation of one's own: its problem, its solver, and a handle to run and tune it.

use std::time::Duration;

use wavelane_kcache::hal::{Access, DevicePtr, Geometry, Properties, Slice, SliceMut, Stream};
use wavelane_kcache::select::{
    Declined, Offer, Problem, Selector, Signature, Solution, Solver, cost,
};
use wavelane_kcache::verify::{Expected, Specimen};
use wavelane_kcache::{Handle, Kernel, Launch, Options, Result, Source};

static SOURCE: Source = Source::from_static("smooth.hip", include_str!("smooth.hip"));
const THREADS: u32 = 256;
const WEIGHTS: [f32; 3] = [0.25, 0.5, 0.25];

/// The length of y, which is all that the choice of kernel depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Length(usize);

impl Problem for Length {
    type Plan = Launch;

    fn signature(&self) -> Signature {
        Signature::new("example-smooth", [self.0])
    }
}

struct Unrolled;

impl Solver<Length> for Unrolled {
    fn name(&self) -> &'static str {
        "unrolled"
    }

    fn offers(&self, length: &Length, device: &Properties) -> Result<Vec<Offer<Length>>, Declined> {
        Declined::unless(device.architecture.is_gpu(), "needs a GPU")?;
        let estimate = cost::LAUNCH_SECONDS + cost::bytes_to_seconds(device, 8 * length.0);
        let offer = |outputs: u32| {
            let kernel = Kernel::template(&SOURCE, "Smooth").with_int("outputs", outputs);
            let blocks = length.0.div_ceil((THREADS * outputs) as usize) as u32;
            let geometry = Geometry::new([blocks, 1, 1], [THREADS, 1, 1]);
            Offer::new(outputs, estimate, move |loader| {
                loader.prepare(&kernel, geometry).map(Box::new)
            })
        };
        Ok([1, 4, 16].map(offer).into())
    }
}

/// Mirrors `Params` in smooth.hip.
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    x: DevicePtr,
    y: DevicePtr,
    length: usize,
}

pub struct Smoother {
    handle: Handle,
    selector: Selector<Length>,
}

impl Smoother {
    pub fn new(stream: &Stream, options: Options) -> Result<Self> {
        Ok(Self { handle: Handle::new(stream, options)?, selector: Selector::new(&[&Unrolled]) })
    }

    /// Takes the tuned kernel if there is one, and returns its name. x has two more elements than y.
    pub fn smooth(&self, x: Slice<'_, f32>, y: SliceMut<'_, f32>) -> Result<String> {
        let (plan, x) =
            (self.selector.select(&self.handle, &Length(y.len()))?, x.slice(..y.len() + 2)?);
        // SAFETY: slicing x has checked its length.
        unsafe { self.launch(&plan, [x.access(), y.access()], y.len()) }?;
        Ok(plan.solver().to_owned())
    }

    /// Checks and times every variant on scratch data, and records the times for later processes.
    pub fn tune(&self, length: usize, budget: Duration) -> Result<Vec<Solution>> {
        let scratch =
            |length: usize| Specimen::<f32, 1>::random(self.handle.stream(), [length].into(), 0);
        let (x, y) = (scratch(length + 2)?, scratch(length)?);
        let host_x = x.values()?;
        let reference = |[i]: [usize; 1]| {
            let mut sum = Expected::default();
            WEIGHTS.iter().zip(&host_x[i..]).for_each(|(&weight, &x)| sum.add_product(weight, x));
            sum
        };
        self.selector.tune(&self.handle, &Length(length), budget, y, reference, |plan, y| {
            // SAFETY: both were made packed and with these lengths.
            unsafe { self.launch(plan, [x.view()?.access(), y.access()], length) }
        })
    }

    /// # Safety
    /// y has `length` elements, and x two more.
    unsafe fn launch(&self, plan: &Launch, [x, y]: [Access<'_>; 2], length: usize) -> Result<()> {
        let params = Params { x: x.address(), y: y.address(), length };
        // SAFETY: the caller's promise, and both are declared.
        unsafe { plan.run(self.handle.stream(), &params, &[x, y]) }
    }
}
