//! Public matrices, against figures that SciPy computed.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use wavelane_sparse::{Stopping, market, reference};

use crate::{handles, multiply, solve};

fn rows<R: DeserializeOwned>(path: &Path) -> Vec<R> {
    csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect()
}

#[test]
fn every_real_file_gives_the_expected_product() {
    #[derive(Deserialize)]
    struct Expected {
        file: String,
        field: String,
        rows: usize,
        cols: usize,
        stored_entries: usize,
        y_norm2: f64,
        y_sum_re: f64,
        abs_sum: f64,
    }

    let Some(data) = testkit::data("sparse") else { return };
    let mut files: Vec<Expected> = rows(&data.join("expected.csv"));
    files.retain(|expected| expected.field != "complex");
    assert!(files.iter().filter(|expected| expected.file.starts_with("matrices/")).count() >= 14);
    for expected @ Expected { file, .. } in &files {
        let host =
            market::open::<f64>(data.join(file)).unwrap_or_else(|error| panic!("{file}: {error}"));
        assert_eq!(
            (host.shape(), host.nnz()),
            ([expected.rows, expected.cols], expected.stored_entries),
            "{file}"
        );
        let x: Vec<_> = (0..expected.cols).map(|j| 1.0 + (j % 7) as f64).collect();
        for sparse in handles() {
            let y = multiply(&sparse, &host, &x);
            let (norm, sum) = (y.iter().map(|y| y * y).sum::<f64>().sqrt(), y.iter().sum::<f64>());
            assert!(
                (norm - expected.y_norm2).abs() <= 1e-12 * expected.y_norm2,
                "{file}: the norm is {norm}"
            );
            assert!(
                (sum - expected.y_sum_re).abs() <= 1e-12 * expected.abs_sum,
                "{file}: the sum is {sum}"
            );
        }
    }
}

fn check_iterations(name: &str) {
    #[derive(Deserialize)]
    struct Solve {
        file: String,
        solver: String,
        preconditioner: String,
        iterations: Option<usize>,
    }

    let Some(data) = testkit::data("sparse") else { return };
    let file = format!("matrices/{name}.mtx.gz");
    let mut solves = rows::<Solve>(&data.join("solves.csv")).into_iter();
    let expected =
        solves.find(|row| row.file == file && row.solver == "cg" && row.preconditioner == "jacobi");
    let expected = expected.and_then(|row| row.iterations).unwrap();

    let host = market::open::<f64>(data.join(file)).unwrap();
    let ones = vec![1.0; host.shape()[0]];
    let b: Vec<_> =
        (0..ones.len()).map(|row| reference::product(&host, &ones, row).value().re).collect();
    for sparse in handles() {
        let (report, x) = solve(&sparse, &host, &b, Stopping::new());
        println!(
            "{name} on {}: {} iterations, against {expected}",
            sparse.stream().device(),
            report.iterations
        );
        assert!(
            report.converged() && reference::relative_residual(&host, &x, &b) <= 1.001e-8,
            "{report:?}"
        );
        assert!(
            report.iterations.abs_diff(expected) * 10 <= expected,
            "{report:?}, against {expected}"
        );
    }
}

#[test]
fn cg_with_jacobi_on_bcsstk16() {
    check_iterations("bcsstk16");
}

#[test]
fn cg_with_jacobi_on_bcsstk18() {
    check_iterations("bcsstk18");
}

#[test]
fn cg_with_jacobi_on_1138_bus() {
    check_iterations("1138_bus");
}
