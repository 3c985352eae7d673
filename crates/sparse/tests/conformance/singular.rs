//! Null spaces, and what is left of a solve that cannot succeed.

use wavelane_sparse::{Amg, HostCsr, Method, Solver, Sparse, Status, Stopping, reference};

use crate::kit::{Trial, assert_close, cpu, drawn, handles, model, multiply};
use crate::systems::{convection, floating};

fn centred(vector: &[f64]) -> Vec<f64> {
    let mean = vector.iter().sum::<f64>() / vector.len() as f64;
    vector.iter().map(|element| element - mean).collect()
}

/// From a guess of ones.
fn solve_without_constants(
    sparse: &Sparse,
    method: Method,
    host: &HostCsr<f64>,
    b: &[f64],
) -> (usize, Vec<f64>) {
    let (stream, ones) = (sparse.stream(), vec![1.0; b.len()]);
    let solver = Solver::new(sparse, method, sparse.upload(host).unwrap()).unwrap();
    let solver =
        solver.null_space([ones.clone()]).unwrap().stopping(Stopping::new().relative(1e-10));
    let (b, mut x) = (stream.upload(b).unwrap(), stream.upload(&ones).unwrap());
    let report =
        solver.preconditioner(Amg::new(sparse, host).unwrap()).unwrap().solve(&b, &mut x).unwrap();
    assert!(report.converged(), "{report:?}");
    (report.iterations, stream.download(&x).unwrap())
}

#[test]
fn an_inconsistent_problem_is_solved_without_its_null_space() {
    let (host, x) = (floating(14), centred(&drawn(196, 1)));
    let b = Vec::from_iter(multiply(&host, &x).into_iter().map(|b| b + 0.01));
    for sparse in handles::<f64>().iter().take(2) {
        let (iterations, found) = solve_without_constants(sparse, Method::Cg, &host, &b);
        assert!(iterations <= 15);
        assert_close(&found, &x, 1e8);
    }
}

#[test]
fn the_adjoint_may_have_another_null_space() {
    let scaled = Vec::from_iter(
        floating(8).triplets().map(|(i, j, value)| (i, j, (1 + i % 3) as f64 * value)),
    );
    let (host, x) = (HostCsr::from_triplets([64; 2], scaled).unwrap(), centred(&drawn(64, 1)));
    assert_close(
        &solve_without_constants(&cpu(), Method::Gmres, &host, &multiply(&host, &x)).1,
        &x,
        1e8,
    );
}

#[test]
fn vectors_that_are_no_null_space_are_refused() {
    let (sparse, ones) = (cpu(), vec![1.0; 64]);
    for (host, vectors, cause) in [
        (model(8, 0.0, 0.0), vec![ones.clone()], "vector 0 is not mapped to zero"),
        (floating(8), vec![ones.clone(), ones], "vector 1 is zero, or a combination"),
        (floating(8), vec![vec![f64::NAN; 64]], "not finite"),
        (floating(8), vec![vec![1.0]], "the length of a null-space vector"),
    ] {
        let solver = Solver::new(&sparse, Method::Cg, sparse.upload(&host).unwrap()).unwrap();
        assert!(solver.null_space(vectors).unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn a_failed_solve_is_no_worse_than_its_guess() {
    let (sparse, host, b) = (cpu(), convection(8), drawn(64, 1));
    let (stream, guess) = (sparse.stream(), drawn::<f64>(64, 2));
    let before = reference::relative_residual(&host, &guess, &b);
    for (&method, limit) in Method::ALL.iter().flat_map(|m| [1, 2, 7, 40].map(|limit| (m, limit))) {
        let solver = Solver::new(&sparse, method, sparse.upload(&host).unwrap()).unwrap();
        let mut solver = solver.restart(3).unwrap().stopping(Stopping::new().max_iterations(limit));
        let mut x = stream.upload(&guess).unwrap();
        let report = solver.solve(&stream.upload(&b).unwrap(), &mut x).unwrap();
        let after = reference::relative_residual(&host, &stream.download(&x).unwrap(), &b);
        assert!(
            after <= before && (after / report.residual - 1.0).abs() < 1e-9,
            "{method}: {report:?}"
        );
    }
}

#[test]
fn a_failed_solve_goes_back_to_its_best_iteration() {
    let host = floating(7);
    let b = Vec::from_iter(centred(&drawn(49, 1)).into_iter().map(|b| b + 1e-6));
    for sparse in handles::<f64>().iter().take(2) {
        let trial = Trial { sparse, host: &host, b: &b, stopping: Stopping::new().patience(20) };
        let report = trial.solve(Method::Cg, None).0;
        assert!(matches!(report.status, Status::Stalled | Status::Divergence), "{report:?}");
        assert!(report.residual < 1e-4 && report.iterations < 100, "{report:?}");
    }
}
