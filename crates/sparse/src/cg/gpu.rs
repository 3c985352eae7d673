//! The steps as kernels.

use wavelane_hal::{Buffer, DevicePtr, ElementType, Geometry, Real, Stream};
use wavelane_kcache::{Handle, Kernel, Launch, Source, embed};

use super::state::{State, Step};
use super::{Preconditioning, Vectors};
use crate::Result;

static SOURCE: Source = embed!("cg.hip");
const THREADS: u32 = 256;
/// All blocks run at once, and so leave few partial sums.
const BLOCKS_PER_UNIT: usize = 4;
const MOST_SUMS: usize = 4;

/// In the order of [`Step::ALL`].
pub(crate) fn kernels(element: ElementType) -> [Kernel; 5] {
    Step::ALL.map(|step| {
        Kernel::template(&SOURCE, &format!("wl::cg::{step:?}")).with_type("Element", element)
    })
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    /// The state, the partial sums, x, r, p, q, b and the diagonal.
    addresses: [DevicePtr; 8],
    length: usize,
    preconditioning: u32,
}

pub(super) struct Engine {
    state: Buffer<State>,
    partials: Buffer<f64>,
    launches: Vec<Launch>,
}

impl Engine {
    pub fn new(handle: &Handle, element: ElementType, length: usize) -> Result<Self> {
        let units = handle.device().properties().compute_units.max(1) as usize;
        let blocks = length.div_ceil(THREADS as usize).clamp(1, BLOCKS_PER_UNIT * units);
        let prepare = |kernel| handle.loader().prepare(&kernel, Geometry::strided(blocks, THREADS));
        Ok(Self {
            state: handle.stream().zeros(1)?,
            partials: handle.stream().zeros(blocks * MOST_SUMS)?,
            launches: kernels(element).into_iter().map(prepare).collect::<Result<_, _>>()?,
        })
    }

    /// # Safety
    /// The vectors have one length and the engine's element type.
    pub unsafe fn run<T: Real>(
        &mut self,
        stream: &Stream,
        step: Step,
        vectors: Vectors<'_, T>,
    ) -> Result<()> {
        let Vectors { x, r, p, q, b, preconditioning } = vectors;
        let (preconditioning, diagonal) = match preconditioning {
            Preconditioning::None => (0, b),
            Preconditioning::Diagonal(diagonal) => (1, diagonal),
            Preconditioning::General => (2, b),
        };
        let (state, partials) =
            (self.state.as_slice_mut().access(), self.partials.as_slice_mut().access());
        let accesses = [
            state,
            partials,
            x.access(),
            r.access(),
            p.access(),
            q.access(),
            b.access(),
            diagonal.access(),
        ];
        let params = Params {
            addresses: accesses.map(|access| access.address()),
            length: b.len(),
            preconditioning,
        };
        // SAFETY: the caller's promise, and there are partial sums for every block.
        Ok(unsafe { self.launches[step as usize].run(stream, &params, &accesses) }?)
    }

    pub fn state(&self, stream: &Stream) -> Result<State> {
        let mut state = [State::default()];
        stream.read(&self.state, &mut state)?;
        Ok(state[0])
    }

    pub fn set_state(&mut self, stream: &Stream, state: State) -> Result<()> {
        Ok(stream.write(&[state], &mut self.state)?)
    }
}
