//! Solving for several right-hand sides. Each has its own vectors, scalars and restarts, and so gets
//! the iterations that it would get alone. Only the operators are applied to them together.

use wavelane_hal::Field;

use super::Report;
use super::driver::{Course, Driver, Run};
use super::program::Action;
use super::stepper::{OnHalt, Stepper, System};
use crate::operator::Batch;
use crate::{Result, Sparse};

/// Returns the reports in the drivers' order.
pub(super) fn solve<T: Field>(
    sparse: &Sparse,
    system: System<'_, T>,
    drivers: &mut [Driver<'_, '_, T>],
) -> Result<Vec<Report>> {
    let mut solves = Vec::<(_, Course, Option<Run>)>::new();
    for driver in drivers {
        let course = driver.begin()?;
        solves.push((driver, course, None));
    }
    loop {
        let (mut burst, mut steppers) = (usize::MAX, Batch::<_>::new());
        for (driver, course, run) in &mut solves {
            *run = driver.go_on(course, run.take())?;
            if let Some(run) = run {
                burst = burst.min(driver.burst(run));
                steppers.push(&mut *driver.stepper);
            }
        }
        if steppers.is_empty() {
            break;
        }
        (0..burst).try_for_each(|_| iterate(sparse, system, &mut steppers))?;
        drop(steppers);
        for (driver, _, run) in &mut solves {
            run.iter_mut().try_for_each(|run| driver.look(run))?;
        }
    }
    solves.into_iter().map(|(driver, course, _)| driver.end(course)).collect()
}

/// One iteration of steppers that have the same program.
fn iterate<T: Field>(
    sparse: &Sparse,
    system: System<'_, T>,
    steppers: &mut [&mut Stepper<T>],
) -> Result<()> {
    let extras = steppers[0].extras(system);
    let mut position = 0;
    while let Some(&action) = steppers[0].program.iteration.get(position) {
        let first = position;
        position += 1;
        let (operator, from, into) = match action {
            // A stepper takes all the steps before the next operator while its vectors are cached.
            Action::Step(_) => {
                for own in steppers.iter_mut() {
                    position = first;
                    while let Some(&Action::Step(step)) = own.program.iteration.get(position) {
                        own.step(sparse, system, step, OnHalt::Skip, extras)?;
                        position += 1;
                    }
                }
                continue;
            }
            Action::Operator(from, into) => (Some(system.operator), from, into),
            Action::Preconditioner(from, into) => (system.preconditioner, from, into),
        };
        let vectors = steppers.iter_mut().map(|own| own.two_vectors(from, into));
        let mut vectors = vectors.collect::<Result<Batch<_>>>()?;
        let mut pairs: Batch<_> =
            vectors.iter_mut().map(|[x, y]| (x.as_shared(), y.reborrow())).collect();
        operator.map_or(Ok(()), |operator| operator.apply_several(sparse, &mut pairs))?;
    }
    Ok(())
}
