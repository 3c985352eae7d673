//! Why a solve stops, and what it leaves in x.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering};

use wavelane_sparse::{
    HostCsr, Jacobi, Method, Operator, Result, Slice, SliceMut, Solver, Sparse, SparseMatrix,
    Status, Stopping,
};

use crate::kit::{Trial, apply, cpu, dense, diagonal, drawn, handles, model, multiply};

const DISTINCT: [Method; 4] = [Method::Cg, Method::Minres, Method::BiCgStab, Method::Gmres];

#[test]
fn the_report_says_why_it_stopped() {
    let (host, b, usual) = (model::<f64>(8, 0.0, 0.0), drawn(64, 1), Stopping::new());
    for sparse in handles::<f64>() {
        let outcome = |method, host: &HostCsr<f64>, b: &[f64], stopping| {
            let report = Trial { sparse: &sparse, host, b, stopping }.solve(method, None).0;
            (report.status, report.iterations)
        };
        for method in DISTINCT {
            let expect = |host: &HostCsr<f64>, b: &[f64], stopping, expected| {
                assert_eq!(outcome(method, host, b, stopping), expected, "{method} on {b:?}");
            };
            expect(&host, &b, usual.max_iterations(7), (Status::IterationLimit, 7));
            expect(&host, &b, usual.max_iterations(0), (Status::IterationLimit, 0));
            expect(&host, &b, usual.absolute(1e3), (Status::Converged, 0));
            expect(&diagonal(&[]), &[], usual, (Status::Converged, 0));
            expect(&diagonal(&[1.0, 0.0]), &[0.0, 1.0], usual, (Status::Breakdown, 0));
            expect(&diagonal(&[1.0, 2.0]), &[1.0, f64::NAN], usual, (Status::NonFinite, 0));
            expect(&diagonal(&[1.0, f64::INFINITY]), &[1.0, 1.0], usual, (Status::NonFinite, 0));
            // The solution is too large for the type.
            expect(&diagonal(&[1e-100]), &[1e300], usual, (Status::NonFinite, 1));
            for size in [1e-300, 1e300] {
                expect(&diagonal(&[1.0, 2.0]), &[size, size], usual, (Status::Converged, 2));
            }
        }
        let (indefinite, ones) = (diagonal(&[1.0, -1.0]), [1.0; 2]);
        assert_eq!(outcome(Method::Cg, &indefinite, &ones, usual), (Status::Breakdown, 0));
        assert_eq!(outcome(Method::Refinement, &host, &b, usual).0, Status::Divergence);
        let nearly_skew = dense(&[[1e-12, 1.0], [-1.0, 1e-12]]);
        assert_eq!(outcome(Method::Cg, &nearly_skew, &ones, usual), (Status::Divergence, 1));
    }
}

#[test]
fn it_starts_from_the_callers_guess_and_leaves_an_exact_one_alone() {
    let host = model::<f64>(4, 0.0, 0.0);
    let exact: Vec<_> = (0..16).map(f64::from).collect();
    for sparse in handles::<f64>() {
        let (stream, a) = (sparse.stream(), sparse.upload(&host).unwrap());
        for &method in Method::ALL {
            let mut solver =
                Solver::new(&sparse, method, &a).unwrap().stopping(Stopping::new().relative(0.0));
            let mut solve = |b: &[f64], guess: &[f64]| {
                let mut x = stream.upload(guess).unwrap();
                let report = solver.solve(&stream.upload(b).unwrap(), &mut x).unwrap();
                (report.status, report.iterations, stream.download(&x).unwrap())
            };
            let (b, zeros) = (multiply(&host, &exact), vec![0.0; 16]);
            assert_eq!(solve(&b, &exact), (Status::Converged, 0, exact.clone()));
            assert_eq!(solve(&zeros, &zeros), (Status::Converged, 0, zeros.clone()));
            assert_eq!(solve(&zeros, &exact), (Status::Converged, 0, zeros.clone()));
            assert_eq!(solve(&b, &[f64::NAN; 16]), (Status::NonFinite, 0, zeros));
        }
    }
}

#[test]
fn a_tolerance_that_only_the_recurrence_can_meet_is_not_convergence() {
    let (host, b) = (model::<f32>(8, 2.0, 0.0), drawn(64, 1));
    let stopping = Stopping::new().relative(1e-10).max_iterations(90);
    for (sparse, method) in handles::<f32>().iter().flat_map(|s| DISTINCT.map(|m| (s, m))) {
        let report = Trial { sparse, host: &host, b: &b, stopping }.solve(method, None).0;
        assert_eq!((report.status, report.iterations), (Status::IterationLimit, 90), "{method}");
        assert!((1e-10..1e-5).contains(&report.residual), "{method}: {report:?}");
    }
}

/// A matrix that counts its products.
struct Counted(SparseMatrix<f64>, AtomicUsize);

impl Operator<f64> for Counted {
    fn shape(&self) -> [usize; 2] {
        self.0.shape()
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, f64>, y: SliceMut<'_, f64>) -> Result<()> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.apply(sparse, x, y)
    }
}

#[test]
fn an_inner_solver_does_not_chase_a_tolerance_beyond_its_type() {
    let (sparse, stopping) = (cpu(), Stopping::new().relative(1e-20));
    let a = Counted(sparse.upload(&model(8, 2.0, 0.0)).unwrap(), 0.into());
    apply(
        &sparse,
        &Solver::new(&sparse, Method::Cg, &a).unwrap().stopping(stopping),
        &drawn(64, 1),
    );
    assert!((20..100).contains(&a.1.into_inner()));
}

#[test]
fn a_callback_hears_of_each_iteration_and_can_cancel() {
    let (host, b) = (model::<f64>(12, 0.0, 0.0), drawn::<f64>(144, 1));
    for (sparse, method) in
        handles::<f64>().iter().flat_map(|s| [(s, Method::Cg), (s, Method::Gmres)])
    {
        let (stream, a) = (sparse.stream(), Counted(sparse.upload(&host).unwrap(), 0.into()));
        let mut solver = Solver::new(sparse, method, &a)
            .unwrap()
            .restart(10)
            .unwrap()
            .stopping(Stopping::new().relative(1e-3));
        let (b, mut x) = (stream.upload(&b).unwrap(), stream.zeros(144).unwrap());
        let (mut heard, mut products) = (Vec::new(), Vec::new());
        let report = solver.solve_with(&b, &mut x, |progress| {
            heard.push(progress);
            products.push(a.1.load(Ordering::Relaxed));
            ControlFlow::Continue(())
        });
        let report = report.unwrap();
        assert!(
            report.converged()
                && heard.iter().map(|progress| progress.iteration).eq(0..=report.iterations)
        );
        assert_eq!([heard[0].residual, heard[report.iterations].residual], [1.0, report.residual]);
        products.dedup();
        let waits_seldom = 2 * products.len() < report.iterations;
        assert!(waits_seldom || stream.device().is_cpu(), "{products:?} for {report:?}");

        stream.fill_zero(&mut x).unwrap();
        let stop = |iteration| {
            if iteration < 5 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let cancelled = solver.solve_with(&b, &mut x, |progress| stop(progress.iteration)).unwrap();
        assert!(
            cancelled.status == Status::Cancelled && (5..=12).contains(&cancelled.iterations),
            "{cancelled:?}"
        );
        assert!((cancelled.residual / heard[cancelled.iterations].residual - 1.0).abs() < 1e-6);
    }
}

#[test]
fn minres_names_a_negative_preconditioner() {
    let (host, b) = (model::<f64>(4, 0.0, 0.0).map(|value| -value).unwrap(), drawn(16, 1));
    for sparse in &handles::<f64>() {
        let trial = Trial { sparse, host: &host, b: &b, stopping: Stopping::new() };
        let report = trial.solve(Method::Minres, Some(&Jacobi::new(sparse, &host).unwrap())).0;
        assert_eq!(report.status, Status::IndefinitePreconditioner);
    }
}
