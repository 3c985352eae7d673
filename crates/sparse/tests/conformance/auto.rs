//! What the automatic solver chooses, and when it moves on.

use std::ops::ControlFlow;

use wavelane_sparse::{
    AutoOptions, AutoSolver, Event, Field, HostCsr, Method, Outcome, PreconditionerKind as Kind,
    Report, Sparse, Status, Stopping, reference,
};

use crate::kit::{cpu, dense, drawn, handles, model, multiply};
use crate::systems::{constrained, convection, floating, scrambled};

/// Also returns each choice that ran.
pub fn solve<T: Field>(
    sparse: &Sparse,
    host: &HostCsr<T>,
    b: &[T],
    change: impl FnOnce(&mut AutoOptions<T>),
) -> (Report, Vec<(Method, Kind)>) {
    let (stream, a, mut options) =
        (sparse.stream(), sparse.upload(host).unwrap(), AutoOptions::default());
    change(&mut options);
    let mut solver = AutoSolver::with_options(sparse, &a, host, options).unwrap();
    let (mut x, mut heard) = (stream.zeros(b.len()).unwrap(), Vec::new());
    let report = solver.solve_with(&stream.upload(b).unwrap(), &mut x, |event| {
        if let Event::Iteration(progress) = event {
            heard.push(progress.iteration);
        }
        ControlFlow::Continue(())
    });
    let (report, attempts) = (report.unwrap(), solver.attempts());
    attempts.iter().for_each(|attempt| println!("{attempt}"));
    let truly = reference::relative_residual(host, &stream.download(&x).unwrap(), b);
    assert!(!report.converged() || truly < 1.1e-8, "{truly}");
    assert!(heard.into_iter().eq(0..=report.iterations));
    let ran = attempts.iter().filter(|attempt| matches!(attempt.outcome, Outcome::Ran(_)));
    (report, ran.map(|attempt| (attempt.method, attempt.preconditioner)).collect())
}

fn choices(
    sparse: &Sparse,
    host: &HostCsr<f64>,
    change: impl FnOnce(&mut AutoOptions<f64>),
) -> Vec<(Method, Kind)> {
    let (report, ran) = solve(sparse, host, &multiply(host, &drawn(host.shape()[0], 1)), change);
    assert!(report.converged(), "{report:?} by {ran:?}");
    ran
}

#[test]
fn the_first_choice_follows_the_matrix_and_the_device() {
    for (host, expected) in [
        (model(20, 0.0, 0.0), (Method::Cg, Kind::Amg)),
        (crate::multigrid::plate(12).0, (Method::Cg, Kind::Amg)),
        (floating(20), (Method::Cg, Kind::Amg)),
        (model(20, 50.0, 0.0), (Method::Cg, Kind::Jacobi)),
        (model(20, 50.0, 0.5), (Method::Idr, Kind::Jacobi)),
        (model(20, 0.0, 0.5), (Method::Gmres, Kind::Ilu0)),
        (constrained(12), (Method::Minres, Kind::SaddlePoint)),
    ] {
        assert_eq!(choices(&cpu(), &host, |_| {})[0], expected);
    }
    for sparse in handles::<f64>().iter().filter(|sparse| !sparse.stream().device().is_cpu()) {
        assert_eq!(choices(sparse, &model(6, 0.0, 0.0), |_| {}), [(Method::Cg, Kind::Jacobi)]);
    }
}

#[test]
fn it_moves_on_from_a_stall_and_stays_within_its_memory() {
    let strongest = if cfg!(feature = "direct") { Kind::Direct } else { Kind::Ilut };
    let ran = choices(&cpu(), &convection(40), |_| {});
    let last = if cfg!(feature = "direct") { Kind::Direct } else { Kind::Ilu0 };
    assert!(ran.len() > 1 && ran[0].1 == Kind::Ilu0 && ran[ran.len() - 1].1 == last, "{ran:?}");
    assert_eq!(choices(&cpu(), &scrambled(&convection(20)), |_| {}), [(Method::Gmres, strongest)]);
    let swap = dense(&[[0.0, 1.0], [2.0, 0.0]]);
    assert_eq!(
        choices(&cpu(), &swap, |options| options.memory_limit = 0),
        [(Method::Idr, Kind::None)]
    );
}

#[test]
fn what_the_caller_fixes_stays() {
    let host = model(20, 0.0, 0.0);
    let ran = choices(&cpu(), &host, |options| options.method = Some(Method::BiCgStab));
    assert_eq!(ran, [(Method::BiCgStab, Kind::Amg)]);
    for (kind, method) in [(Kind::Ic0, Method::Cg), (Kind::Ilut, Method::Gmres)] {
        assert_eq!(
            choices(&cpu(), &host, |options| options.preconditioner = Some(kind)),
            [(method, kind)]
        );
    }
}

#[test]
fn it_gives_up_soon_and_says_why() {
    let outcome = |host: &HostCsr<f64>, b: &[f64], stopping| {
        let (report, ran) = solve(&cpu(), host, b, |options| options.stopping = stopping);
        (report.status, ran.len())
    };
    let (usual, b) = (Stopping::new(), drawn(400, 1));
    assert_eq!(outcome(&floating(20), &b, usual).0, Status::Singular);
    assert_eq!(outcome(&dense(&[[1.0, 0.0], [2.0, 0.0]]), &[1.0, 1.0], usual).0, Status::Singular);
    assert_eq!(outcome(&model(20, 0.0, 0.0), &b, usual.relative(1e-30)), (Status::Stalled, 1));
    assert_eq!(
        outcome(&model(20, 0.0, 0.0), &b, usual.max_iterations(2)),
        (Status::IterationLimit, 1)
    );
    assert_eq!(outcome(&dense(&[[f64::NAN]]), &[1.0], usual), (Status::NonFinite, 1));
}

#[test]
fn a_b_without_a_solution_does_not_spoil_the_next_solve() {
    let (sparse, host) = (cpu(), dense(&[[1.0, 2.0], [2.0, 4.0]]));
    let (stream, a) = (sparse.stream(), sparse.upload(&host).unwrap());
    let mut solver = AutoSolver::new(&sparse, &a, &host).unwrap();
    for (b, is_consistent) in [([1.0, 0.0], false), ([1.0, 2.0], true)] {
        let report = solver.solve(&stream.upload(&b).unwrap(), &mut stream.zeros(2).unwrap());
        assert_eq!(report.unwrap().converged(), is_consistent);
    }
    assert!(matches!(solver.attempts(), [only] if only.preconditioner == Kind::Amg));
}

#[cfg(feature = "direct")]
#[test]
fn every_regular_public_matrix_is_solved() {
    use wavelane_sparse::{c64, market};
    fn check<T: Field>(path: &std::path::Path) {
        let host = market::open::<T>(path).unwrap();
        let (report, ran) =
            solve(&cpu(), &host, &multiply(&host, &vec![T::ONE; host.shape()[0]]), |_| {});
        assert!(report.converged(), "{path:?}: {report:?} by {ran:?}");
    }
    let Some(data) = testkit::data("sparse/matrices") else { return };
    let path = |name| data.join(format!("{name}.mtx.gz"));
    let real = "1138_bus add32 adder_dcop_05 bayer10 bcsstk16 bcsstk18 cage8 cryg2500 hangGlider_2 plskz362";
    real.split(' ').for_each(|name| check::<f64>(&path(name)));
    ["young1c", "mhd1280b"].into_iter().for_each(|name| check::<c64>(&path(name)));
}
