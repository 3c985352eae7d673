use wavelane_sparse::kcache::verify::random;
use wavelane_sparse::{
    Cg, Error, Generator, HostCsr, Jacobi, Operator, Real, Result, Slice, SliceMut, Sparse, Status,
    Stopping, reference,
};

use crate::{handles, solve};

/// A Laplacian scaled so unevenly that Jacobi matters.
fn scaled_poisson<T: Real>() -> (HostCsr<T>, Vec<T>) {
    let plain = Generator::Poisson2d(18).generate::<f64>().unwrap();
    let scale = |i: usize| 1.0 + (i % 5) as f64;
    let triplets =
        plain.triplets().map(|(i, j, value)| (i, j, T::from_f64(value * scale(i) * scale(j))));
    (HostCsr::from_triplets(plain.shape(), triplets).unwrap(), random(1).take(18 * 18).collect())
}

fn diagonal(values: &[f64]) -> HostCsr<f64> {
    HostCsr::from_triplets(
        [values.len(); 2],
        values.iter().enumerate().map(|(i, &value)| (i, i, value)),
    )
    .unwrap()
}

#[test]
fn converges_to_the_true_residual_in_both_types() {
    fn check<T: Real>(sparse: &Sparse, tolerance: f64) {
        let (host, b) = scaled_poisson::<T>();
        let (report, x) = solve(sparse, &host, &b, Stopping::new().relative(tolerance));
        let residual = reference::relative_residual(&host, &x, &b);
        assert!(report.converged() && residual < 1.05 * tolerance, "{report:?}, truly {residual}");
        assert!(
            (report.residual / residual - 1.0).abs() < 0.05 && report.iterations < 90,
            "{report:?}"
        );
    }
    for sparse in handles() {
        check::<f64>(&sparse, 1e-10);
        check::<f32>(&sparse, 1e-4);
    }
}

/// Hides that it is diagonal, and so takes the path of any other preconditioner.
struct Opaque(Jacobi<f64>);

impl Operator<f64> for Opaque {
    fn shape(&self) -> [usize; 2] {
        self.0.shape()
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, f64>, y: SliceMut<'_, f64>) -> Result<()> {
        self.0.apply(sparse, x, y)
    }
}

#[test]
fn any_operator_preconditions_and_a_solver_can_be_reused() {
    let (host, b) = scaled_poisson::<f64>();
    for sparse in handles() {
        let fused = solve(&sparse, &host, &b, Stopping::new()).0;
        let (stream, a) = (sparse.stream(), sparse.upload(&host).unwrap());
        let (opaque, b) =
            (Opaque(Jacobi::new(&sparse, &host).unwrap()), stream.upload(&b).unwrap());
        let mut x = stream.zeros(b.len()).unwrap();
        let plain = Cg::new(&sparse, &a).unwrap().solve(&b, &mut x).unwrap();
        assert!(
            plain.converged() && plain.iterations > 3 * fused.iterations / 2,
            "{plain:?} and {fused:?}"
        );

        let mut cg = Cg::new(&sparse, &a).unwrap().preconditioner(&opaque).unwrap();
        let solution = stream.download(&x).unwrap();
        assert_eq!(cg.solve(&b, &mut x).unwrap().iterations, 0, "it starts from the caller's x");
        assert_eq!(stream.download(&x).unwrap(), solution);
        stream.fill_zero(&mut x).unwrap();
        assert!(cg.solve(&b, &mut x).unwrap().iterations.abs_diff(fused.iterations) <= 1);
    }
}

#[test]
fn the_report_says_why_it_stopped() {
    let (host, b) = scaled_poisson::<f64>();
    for sparse in handles() {
        let outcome = |host: &HostCsr<f64>, b: &[f64], stopping| {
            let (report, x) = solve(&sparse, host, b, stopping);
            assert!(x.iter().all(|x| x.is_finite()));
            (report.status, report.iterations)
        };
        let usual = Stopping::new();
        assert_eq!(outcome(&host, &b, usual.max_iterations(7)), (Status::IterationLimit, 7));
        assert_eq!(outcome(&host, &b, usual.max_iterations(0)), (Status::IterationLimit, 0));
        assert_eq!(outcome(&host, &b, usual.absolute(1e3)), (Status::Converged, 0));
        assert_eq!(outcome(&diagonal(&[2.0, 3.0]), &[0.0, 0.0], usual), (Status::Converged, 0));
        assert_eq!(outcome(&diagonal(&[]), &[], usual), (Status::Converged, 0));
        assert_eq!(outcome(&diagonal(&[1.0, -1.0]), &[1.0, 1.0], usual), (Status::Breakdown, 0));
        assert_eq!(
            outcome(&diagonal(&[1.0, 2.0]), &[1e-200, 1e-200], usual),
            (Status::Breakdown, 0)
        );
        assert_eq!(
            outcome(&diagonal(&[1.0, 2.0]), &[1.0, f64::NAN], usual),
            (Status::NonFinite, 0)
        );
    }
}

#[test]
fn a_tolerance_that_only_the_recurrence_can_meet_is_not_convergence() {
    let (host, b) = scaled_poisson::<f32>();
    for sparse in handles() {
        let (report, _) =
            solve(&sparse, &host, &b, Stopping::new().relative(1e-9).max_iterations(150));
        assert_eq!((report.status, report.iterations), (Status::IterationLimit, 150));
        assert!((1e-9..1e-4).contains(&report.residual), "{report:?}");
    }
}

#[test]
fn bad_input_names_its_cause() {
    for sparse in handles() {
        let error = Jacobi::new(&sparse, &diagonal(&[1.0, 0.0, 0.0])).unwrap_err();
        assert!(matches!(error, Error::SingularDiagonal { count: 2, first_row: 1 }), "{error}");
        let wide = sparse.upload(&HostCsr::<f64>::from_triplets([1, 2], []).unwrap()).unwrap();
        assert!(matches!(Cg::new(&sparse, &wide), Err(Error::Shape { .. })));

        let (a, b) = (
            sparse.upload(&diagonal(&[2.0])).unwrap(),
            sparse.stream().upload(&[4.0, 4.0]).unwrap(),
        );
        let (mut cg, mut x) = (Cg::new(&sparse, &a).unwrap(), sparse.stream().zeros(1).unwrap());
        assert!(matches!(cg.solve(&b, &mut x), Err(Error::Shape { what: "the length of b", .. })));
        assert!(cg.solve(b.slice(1..).unwrap(), &mut x).unwrap().converged());
        let mut careless = cg.stopping(Stopping::new().relative(f64::NAN));
        assert!(matches!(
            careless.solve(b.slice(1..).unwrap(), &mut x),
            Err(Error::Invalid { .. })
        ));
    }
}
