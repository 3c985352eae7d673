//! A solver's memory, and running actions in it on either kind of device.

use wavelane_hal::{Buffer, DevicePtr, Field, Graph, Slice, SliceMut, c64};
use wavelane_kcache::{apply, mirrored};

use super::Method;
use super::pass::{Extras, Pass};
use super::program::{
    Action, MethodSettings, Parts, Preconditioning, Program, Scalars, Step, Vector,
};
use super::state::{Halt, State};
use crate::error::{expect_size, expect_square};
use crate::kernels::{Uses, Variant};
use crate::parallel::Sums;
use crate::{Operator, Result, Sparse};

/// Vectors start on multiples of this many elements, and an odd number of them apart, so that
/// they do not compete for the same cache sets.
const VECTOR_ALIGNMENT: usize = 64;
/// Enough for the steps between runs.
const LEAST_SUMS: usize = 5;
/// The iterations in a graph, unless a preconditioner makes each of them long.
const SHORT_ITERATIONS_AT_ONCE: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct System<'a, T> {
    pub operator: &'a dyn Operator<T>,
    pub preconditioner: Option<&'a dyn Operator<T>>,
}

impl<T: Field> System<'_, T> {
    pub fn size(&self) -> Result<usize> {
        let size = expect_square(self.operator.shape())?;
        for side in self.preconditioner.iter().flat_map(|preconditioner| preconditioner.shape()) {
            expect_size("the size of the preconditioner", side, size)?;
        }
        Ok(size)
    }

    pub fn preconditioning(&self, method: Method) -> Preconditioning {
        let can_fuse =
            matches!(method, Method::Cg | Method::SingleReductionCg | Method::FlexibleCg);
        match self.preconditioner {
            None => Preconditioning::None,
            Some(given) if can_fuse && given.as_diagonal().is_some() => Preconditioning::Diagonal,
            Some(_) => Preconditioning::General,
        }
    }

    fn is_replayable(&self) -> bool {
        self.operator.is_replayable()
            && self.operator.reduction().is_none()
            && self.preconditioner.is_none_or(|preconditioner| preconditioner.is_replayable())
    }
}

/// One of a program's lists.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Start,
    Iteration,
    Finish,
}

/// Whether a step still runs once the state has halted.
#[apply(mirrored!)]
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub(super) enum OnHalt {
    Skip,
    Run,
}

/// Mirrors `Phase` in step.h.
#[apply(mirrored!)]
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
enum Phase {
    Both,
    Pass,
    Rule,
}

/// Mirrors `Step` in step.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    state: DevicePtr,
    sums: DevicePtr,
    partials: DevicePtr,
    table: DevicePtr,
    vectors: DevicePtr,
    #[hip("diagonal b x")]
    diagonal_b_and_x: [DevicePtr; 3],
    stride: usize,
    length: usize,
    factors: [f64; 2],
    preconditioning: Preconditioning,
    phase: Phase,
    code: u32,
    #[hip("ignores_halt")]
    on_halt: OnHalt,
    depth: u32,
}

pub(super) struct Stepper<T> {
    pub settings: MethodSettings,
    pub program: Program,
    vectors: Buffer<T>,
    stride: usize,
    state: Buffer<State>,
    sums: Buffer<c64>,
    /// Each block's share of each sum.
    partials: Buffer<c64>,
    blocks: usize,
    table: Buffer<c64>,
    graph: Option<Graph>,
}

impl<T: Field> Stepper<T> {
    pub fn new(sparse: &Sparse, settings: MethodSettings) -> Result<Self> {
        let (stream, program) = (sparse.stream(), settings.program());
        let stride =
            (settings.length.div_ceil(VECTOR_ALIGNMENT) | 1).saturating_mul(VECTOR_ALIGNMENT);
        let sums = program.most_sums(&settings).max(LEAST_SUMS);
        let blocks = sparse.blocks_for(settings.length);
        Ok(Self {
            vectors: stream.zeros(stride.saturating_mul(program.vectors + 1))?,
            state: stream.zeros(1)?,
            sums: stream.zeros(sums)?,
            partials: stream.zeros(sums * blocks)?,
            table: stream.zeros(program.table)?,
            graph: None,
            settings,
            program,
            stride,
            blocks,
        })
    }

    pub fn forget_graph(&mut self) {
        self.graph = None;
    }

    pub fn vector(&mut self, vector: Vector) -> Result<SliceMut<'_, T>> {
        Ok(self.vectors.slice_mut(vector * self.stride..)?.slice(..self.settings.length)?)
    }

    /// A vector that no program uses.
    pub fn spare(&mut self) -> Result<SliceMut<'_, T>> {
        self.vector(self.program.vectors)
    }

    /// Applies an operator from one vector into another.
    pub fn apply(
        &mut self,
        sparse: &Sparse,
        operator: &dyn Operator<T>,
        from: Vector,
        into: Vector,
    ) -> Result<()> {
        let [x, y] = self.two_vectors(from, into)?;
        operator.apply(sparse, x.as_shared(), y)
    }

    pub fn two_vectors(&mut self, from: Vector, into: Vector) -> Result<[SliceMut<'_, T>; 2]> {
        let (stride, length) = (self.stride, self.settings.length);
        let (low, high) = self.vectors.as_slice_mut().split_at(from.max(into) * stride)?;
        let (low, high) =
            (low.slice(from.min(into) * stride..)?.slice(..length)?, high.slice(..length)?);
        Ok(if from < into { [low, high] } else { [high, low] })
    }

    pub fn reset(&mut self, sparse: &Sparse, state: State) -> Result<()> {
        sparse.stream().fill_zero(&mut self.table)?;
        Ok(sparse.stream().write(&[state], &mut self.state)?)
    }

    /// Waits for the device.
    pub fn state(&self, sparse: &Sparse) -> Result<State> {
        let mut state = [State::default()];
        sparse.stream().read(&self.state, &mut state)?;
        Ok(state[0])
    }

    /// Waits for the device.
    pub fn sums(&self, sparse: &Sparse) -> Result<Sums> {
        let mut sums = Sums::default();
        sparse.stream().read(self.sums.slice(..sums.len())?, &mut sums)?;
        Ok(sums)
    }

    pub fn iterations_in_graph(&self) -> usize {
        let is_long = self.settings.preconditioning == Preconditioning::General;
        if is_long { 1 } else { SHORT_ITERATIONS_AT_ONCE }
    }

    /// Records the iterations, if the operators allow it. They must have run before, so that
    /// nothing is left for them to set up.
    pub fn record_graph(&mut self, sparse: &Sparse, system: System<'_, T>) -> Result<()> {
        if self.graph.is_none() && sparse.stream().can_capture() && system.is_replayable() {
            let count = self.iterations_in_graph();
            self.graph = Some(sparse.stream().capture(|| self.iterate(sparse, system, count))?);
        }
        Ok(())
    }

    pub fn iterate(
        &mut self,
        sparse: &Sparse,
        system: System<'_, T>,
        mut count: usize,
    ) -> Result<()> {
        while let Some(graph) = self.graph.as_ref().filter(|_| count >= self.iterations_in_graph())
        {
            sparse.stream().replay(graph)?;
            count -= self.iterations_in_graph();
        }
        (0..count).try_for_each(|_| self.run(sparse, system, Stage::Iteration))
    }

    /// What the program's steps are given.
    pub fn extras<'a>(&self, system: System<'a, T>) -> Extras<Slice<'a, T>> {
        let is_fused = self.settings.preconditioning == Preconditioning::Diagonal;
        let fused = system.preconditioner.filter(|_| is_fused);
        Extras { diagonal: fused.and_then(Operator::as_diagonal), ..Extras::default() }
    }

    pub fn run(&mut self, sparse: &Sparse, system: System<'_, T>, stage: Stage) -> Result<()> {
        let extras = self.extras(system);
        let on_halt = if stage == Stage::Finish { OnHalt::Run } else { OnHalt::Skip };
        for position in 0.. {
            let actions = match stage {
                Stage::Start => &self.program.start,
                Stage::Iteration => &self.program.iteration,
                Stage::Finish => &self.program.finish,
            };
            match (actions.get(position).copied(), system.preconditioner) {
                (Some(Action::Step(step)), _) => {
                    self.step(sparse, system, step, on_halt, extras)?
                }
                (Some(Action::Operator(from, into)), _) => {
                    self.apply(sparse, system.operator, from, into)?
                }
                (Some(Action::Preconditioner(from, into)), Some(given)) => {
                    self.apply(sparse, given, from, into)?
                }
                _ => break,
            }
        }
        Ok(())
    }

    pub fn step(
        &mut self,
        sparse: &Sparse,
        system: System<'_, T>,
        step: Step,
        on_halt: OnHalt,
        extras: Extras<Slice<'_, T>>,
    ) -> Result<()> {
        for extra in [extras.diagonal, extras.b, extras.x].into_iter().flatten() {
            expect_size(
                "the length of the preconditioner's diagonal",
                extra.len(),
                self.settings.length,
            )?;
        }
        let run = if sparse.is_cpu() { Self::step_on_host } else { Self::launch };
        match (step.parts(&self.settings), system.operator.reduction()) {
            (Parts::Pass, _) => run(self, sparse, step, Phase::Pass, on_halt, extras),
            (Parts::Rule, _) => run(self, sparse, step, Phase::Rule, on_halt, extras),
            (Parts::PassAndRule(_), None) => run(self, sparse, step, Phase::Both, on_halt, extras),
            (Parts::PassAndRule(sums), Some(reduction)) => {
                run(self, sparse, step, Phase::Pass, on_halt, extras)?;
                reduction.sum(sparse, self.sums.slice_mut(..sums)?)?;
                run(self, sparse, step, Phase::Rule, on_halt, extras)
            }
        }
    }

    fn launch(
        &mut self,
        sparse: &Sparse,
        step: Step,
        phase: Phase,
        on_halt: OnHalt,
        Extras { diagonal, b, x, factors }: Extras<Slice<'_, T>>,
    ) -> Result<()> {
        let ((family, code), mut uses) = (step.code(), Uses::default());
        let params = Params {
            state: uses.write(&mut self.state),
            sums: uses.write(&mut self.sums),
            partials: uses.write(&mut self.partials),
            table: uses.write(&mut self.table),
            vectors: uses.write(&mut self.vectors),
            diagonal_b_and_x: [diagonal, b, x]
                .map(|extra| uses.of(extra.map(|extra| extra.access()))),
            stride: self.stride,
            length: self.settings.length,
            factors,
            preconditioning: self.settings.preconditioning,
            phase,
            code,
            on_halt,
            depth: self.settings.depth as u32,
        };
        let blocks = if phase == Phase::Rule { 1 } else { self.blocks };
        // SAFETY: the memory was sized for this program and these blocks, and the extras checked.
        unsafe { sparse.launch(Variant(family, T::TYPE), blocks, &params, &uses) }
    }

    fn step_on_host(
        &mut self,
        sparse: &Sparse,
        step: Step,
        phase: Phase,
        on_halt: OnHalt,
        Extras { diagonal, b, x, factors }: Extras<Slice<'_, T>>,
    ) -> Result<()> {
        let [diagonal, b, x] =
            [diagonal, b, x].map(|extra| extra.map(<Slice<T>>::into_host).transpose());
        let extras = Extras { diagonal: diagonal?, b: b?, x: x?, factors };
        let (settings, stride) = (&self.settings, self.stride);
        let state = &mut self.state.as_slice_mut().into_host()?[0];
        let sums = self.sums.as_slice_mut().into_host()?;
        let table = self.table.as_slice_mut().into_host()?;
        let vectors = self.vectors.as_slice_mut().into_host()?;
        if state.halt() != Halt::No && on_halt == OnHalt::Skip {
            return Ok(());
        }
        Ok(sparse.stream().run_on_host(&[], || {
            if phase != Phase::Rule {
                step.pass(Pass { settings, state, table, sums, vectors, stride, extras });
            }
            if phase != Phase::Pass {
                step.rule(Scalars { settings, state, sums, table });
            }
        })?)
    }
}
