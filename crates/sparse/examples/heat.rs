//! Steps heat through a plate whose conductivity grows with its temperature.
//!
//! Each implicit step solves (I + Δt·K(u)) · next = u. The pattern never changes, so the matrix
//! only takes new values, and the preconditioner keeps its aggregates.

use wavelane_sparse::{
    Amg, Device, Generator, HostCsr, Method, Preconditioner, Result, Solver, Sparse, Stopping,
};

const SIDE: usize = 128;
const STEPS: usize = 20;
const TIME_STEP: f64 = 10.0;

/// No heat crosses the plate's edge.
fn assemble(matrix: &mut HostCsr<f64>, temperature: &[f64]) -> Result<()> {
    matrix.values_mut().fill(0.0);
    for cell in 0..SIDE * SIDE {
        matrix.add_at(cell, cell, 1.0)?;
        let behind = [(cell % SIDE > 0).then(|| cell - 1), cell.checked_sub(SIDE)];
        for other in behind.into_iter().flatten() {
            let flow = TIME_STEP * (0.1 + f64::midpoint(temperature[cell], temperature[other]));
            for (row, column) in [(cell, other), (other, cell)] {
                matrix.add_at(row, row, flow)?;
                matrix.add_at(row, column, -flow)?;
            }
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let stream = Device::best()?.stream()?;
    let sparse = Sparse::new(&stream)?;
    let is_hot = |cell: usize| cell % SIDE < SIDE / 4 && cell / SIDE < SIDE / 4;
    let mut temperature =
        Vec::from_iter((0..SIDE * SIDE).map(|cell| 10.0 * f64::from(is_hot(cell))));

    let mut host = Generator::Poisson2d(SIDE as u32).generate()?;
    assemble(&mut host, &temperature)?;
    let matrix = sparse.upload(&host)?;
    let amg = Amg::new(&sparse, &matrix)?;
    let mut solver = Solver::new(&sparse, Method::Cg, matrix)?.preconditioner(amg)?;
    let (mut last, mut next) = (stream.upload(&temperature)?, stream.upload(&temperature)?);

    for step in 1..=STEPS {
        solver.set_stopping(Stopping::new().relative(if step < STEPS { 1e-6 } else { 1e-10 }));
        let report = solver.solve(&last, &mut next)?; // from the last step's temperature
        assert!(report.converged(), "step {step}: {report:?}");
        stream.copy(&next, &mut last)?;
        stream.read(&next, &mut temperature)?;
        let heat: f64 = temperature.iter().sum();
        println!(
            "step {step:2}: {:2} iterations, corner {:.3}, heat {heat:.1}",
            report.iterations, temperature[0]
        );

        assemble(&mut host, &temperature)?;
        let (matrix, amg) = solver.operators_mut();
        sparse.write_values(matrix, host.values())?;
        amg.refresh_from(&sparse, matrix)?;
    }
    Ok(())
}
