//! What comes before the iterations: checks, projections, memory and weights. It is apart from
//! `Solver`, so that it is compiled once for all types of operator.

use std::ops::ControlFlow;

use wavelane_hal::{Field, Slice, SliceMut};

use super::driver::{Driver, Goal};
use super::null_space::NullSpace;
use super::observer::Observer;
use super::program::MethodSettings;
use super::stepper::{Stepper, System};
use super::weights::{Survey, Weights};
use super::{Progress, Report, Settings, several};
use crate::error::{expect_size, forbid_capture};
use crate::{Pair, Result, Sparse};

type Callback<'a> = &'a mut dyn FnMut(Progress) -> ControlFlow<()>;

/// What one solve leaves for the next.
pub(super) struct Memory<T> {
    /// One for each right-hand side that is solved for at once.
    pub steppers: Vec<Stepper<T>>,
    weights: Option<Weights<T>>,
}

impl<T> Default for Memory<T> {
    fn default() -> Self {
        Self { steppers: Vec::new(), weights: None }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Job<'a, T> {
    pub sparse: &'a Sparse,
    pub settings: Settings,
    /// Its operators already project out the null space, if there is one.
    pub system: System<'a, T>,
    pub space: Option<&'a NullSpace<T>>,
}

/// A job that is ready for its drivers.
#[derive(Clone, Copy)]
struct Weighed<'a, T> {
    job: Job<'a, T>,
    weights: Option<&'a Weights<T>>,
}

impl<'a, T: Field> Job<'a, T> {
    pub fn check(self, (b, x): &Pair<'_, T>) -> Result<()> {
        let length = self.system.size()?;
        expect_size("the length of b", b.len(), length)?;
        expect_size("the length of x", x.len(), length)?;
        self.settings.stopping.check()?;
        forbid_capture(self.sparse.stream(), "a solve")?;
        Ok(self.sparse.stream().check_operands(&[b.access(), x.access()])?)
    }

    pub fn solve(
        self,
        memory: &mut Memory<T>,
        pair: Pair<'_, T>,
        callback: Callback<'_>,
    ) -> Result<Report> {
        self.check(&pair)?;
        let (b, mut x) = pair;
        let mut solve = |b: Slice<'_, T>, mut x: SliceMut<'_, T>| {
            let (weighed, steppers) = self.prepare(memory, 1)?;
            weighed.driver(&mut steppers[0], (b, x.reborrow()), callback).solve()
        };
        let Some(space) = self.space else { return solve(b, x) };
        space.rhs.lend(self.sparse.stream(), |mut rhs| {
            self.sparse.stream().copy(b, rhs.reborrow())?;
            self.project(space, rhs.reborrow(), x.reborrow())?;
            solve(rhs.as_shared(), x)
        })
    }

    /// The pairs must have been checked.
    pub fn solve_several(
        self,
        memory: &mut Memory<T>,
        pairs: &mut [Pair<'_, T>],
    ) -> Result<Vec<Report>> {
        let mut projected = Vec::new();
        if let Some(space) = self.space {
            for (b, x) in &mut *pairs {
                let mut rhs = self.sparse.copy_of(*b)?;
                self.project(space, rhs.as_slice_mut(), x.reborrow())?;
                projected.push(rhs);
            }
        }
        let (weighed, steppers) = self.prepare(memory, pairs.len())?;
        let mut callbacks = vec![|_| ControlFlow::Continue(()); pairs.len()];
        let mut drivers = Vec::new();
        for (index, (((b, x), stepper), callback)) in
            pairs.iter_mut().zip(steppers).zip(&mut callbacks).enumerate()
        {
            let b = projected.get(index).map_or(*b, |rhs| rhs.as_slice());
            drivers.push(weighed.driver(stepper, (b, x.reborrow()), callback));
        }
        several::solve(self.sparse, weighed.job.system, &mut drivers)
    }

    fn project(
        self,
        space: &NullSpace<T>,
        mut b: SliceMut<'_, T>,
        x: SliceMut<'_, T>,
    ) -> Result<()> {
        let reduction = self.system.operator.reduction();
        // Twice, since b may lie almost wholly in the null space.
        (0..2).try_for_each(|_| space.project(self.sparse, reduction, b.reborrow()))?;
        space.project(self.sparse, reduction, x)
    }

    /// Finds the weights, and at least so many steppers.
    fn prepare(
        self,
        Memory { steppers, weights }: &'a mut Memory<T>,
        count: usize,
    ) -> Result<(Weighed<'a, T>, &'a mut [Stepper<T>])> {
        let Self { sparse, system, settings: Settings { method, goal, .. }, .. } = self;
        let (length, depth) = (system.size()?, self.settings.depth);
        let settings = |preconditioning| MethodSettings { method, depth, length, preconditioning };
        // The last solve's stepper serves for the survey, whether or not it had weights.
        steppers.retain(|known| known.settings == settings(known.settings.preconditioning));
        if steppers.is_empty() {
            steppers.push(Stepper::new(sparse, settings(system.preconditioning(method)))?);
        }
        let has_use_for_weights = goal == Goal::Solution || system.preconditioner.is_none();
        let survey = Survey { sparse, system, stepper: &mut steppers[0] };
        let weights = if has_use_for_weights { survey.weigh(weights)? } else { None };
        // Without any preconditioner, the huge rows would be all that the method sees.
        let preconditioner = system.preconditioner.or(weights.map(|weights| weights as _));
        let system = System { operator: system.operator, preconditioner };
        let settings = settings(system.preconditioning(method));
        steppers.retain(|known| known.settings == settings);
        while steppers.len() < count {
            steppers.push(Stepper::new(sparse, settings)?);
        }
        let weights = weights.filter(|_| goal == Goal::Solution);
        Ok((Weighed { job: Self { system, ..self }, weights }, steppers))
    }
}

impl<'a, T: Field> Weighed<'a, T> {
    fn driver<'b>(
        self,
        stepper: &'a mut Stepper<T>,
        (b, x): Pair<'a, T>,
        callback: Callback<'b>,
    ) -> Driver<'a, 'b, T> {
        let Job { sparse, system, settings: Settings { stopping, goal, .. }, .. } = self.job;
        let observer = Observer::new(callback, stopping.patience);
        Driver { sparse, system, stepper, weights: self.weights, stopping, goal, observer, b, x }
    }
}
