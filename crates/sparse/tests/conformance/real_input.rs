//! Public matrices, against figures that SciPy and PyAMG computed.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use wavelane_sparse::{
    Amg, Field, Format, HostCsr, Jacobi, Method, Operator, Sparse, Stopping, c64, market,
};

use crate::algebra::shuffled;
use crate::formats::converts;
use crate::kit::{Trial, apply, handles, multiply};

const REORDERINGS: usize = 9;

fn rows<R: DeserializeOwned>(path: &Path) -> Vec<R> {
    csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect()
}

#[derive(Deserialize)]
struct Expected {
    file: String,
    field: String,
    rows: usize,
    cols: usize,
    stored_entries: usize,
    nonzero_entries: usize,
    frobenius_norm: f64,
    y_norm2: f64,
    y_sum_re: f64,
    y_sum_im: f64,
    abs_sum: f64,
}

impl Expected {
    fn check<T: Field>(&self, data: &Path, handles: &[Sparse]) {
        let Self { file, .. } = self;
        let host =
            market::open::<T>(data.join(file)).unwrap_or_else(|error| panic!("{file}: {error}"));
        let nonzero = host.values().iter().filter(|&&value| value != T::ZERO).count();
        let counts = (host.shape(), host.nnz(), nonzero);
        assert_eq!(
            counts,
            ([self.rows, self.cols], self.stored_entries, self.nonzero_entries),
            "{file}"
        );
        let has_norm = |values: &[T], norm: f64| {
            let squares: f64 = values.iter().map(|value| value.to_c64().norm_sqr()).sum();
            (squares.sqrt() - norm).abs() <= 1e-12 * norm
        };
        assert!(has_norm(host.values(), self.frobenius_norm), "{file}");

        let x: Vec<_> = (0..self.cols).map(|j| T::from_f64(1.0 + (j % 7) as f64)).collect();
        for sparse in handles {
            let (mut a, mut accepted) = (sparse.upload_as(&host, Format::Csr).unwrap(), 0);
            for &format in Format::STORED {
                if converts(sparse, &mut a, format) {
                    let y = apply(sparse, &a, &x);
                    let miss = y.iter().map(|y| y.to_c64()).sum::<c64>()
                        - c64::new(self.y_sum_re, self.y_sum_im);
                    let is_right =
                        has_norm(&y, self.y_norm2) && miss.norm() <= 1e-12 * self.abs_sum;
                    assert!(is_right, "{file} in {format} on {}", sparse.stream().device());
                    accepted += 1;
                }
            }
            assert!(accepted >= 4, "{file}");
        }
    }
}

#[test]
fn every_file_gives_the_expected_product_in_every_format() {
    let Some(data) = testkit::data("sparse") else { return };
    let files: Vec<Expected> = rows(&data.join("expected.csv"));
    let handles = handles::<f64>();
    assert_eq!(files.len(), 44);
    for file in files {
        match &*file.field {
            "complex" => file.check::<c64>(&data, &handles),
            _ => file.check::<f64>(&data, &handles),
        }
    }
}

#[derive(Deserialize)]
struct Solve {
    file: String,
    solver: String,
    preconditioner: String,
    status: String,
    iterations: Option<usize>,
}

impl Solve {
    fn iterations(&self, sparse: &Sparse, host: &HostCsr<f64>) -> usize {
        let method = match (&*self.solver, &*self.preconditioner) {
            ("gmres30", "jacobi_left") => Method::LeftGmres,
            ("gmres30", _) => Method::Gmres,
            (name, _) => name.parse().unwrap(),
        };
        let preconditioner: Option<Box<dyn Operator<f64>>> = match &*self.preconditioner {
            "none" => None,
            "pyamg_sa" => Some(Box::new(Amg::new(sparse, host).unwrap())),
            _ => Some(Box::new(Jacobi::new(sparse, host).unwrap())),
        };
        let b = multiply(host, &vec![1.0; host.shape()[0]]);
        Trial { sparse, host, b: &b, stopping: Stopping::new() }
            .iterations(method, preconditioner.as_deref())
    }

    fn median_of_reorderings(&self, sparse: &Sparse, host: &HostCsr<f64>) -> usize {
        let mut counts: [_; REORDERINGS] = std::array::from_fn(|seed| {
            let order = shuffled(host.shape()[0], seed as u64);
            self.iterations(sparse, &host.permute(&order, &order).unwrap())
        });
        counts.sort_unstable();
        counts[REORDERINGS / 2]
    }
}

fn check_iterations(solver: &str, expected_rows: usize) {
    let Some(data) = testkit::data("sparse") else { return };
    let mut solves = rows::<Solve>(&data.join("solves.csv"));
    solves.retain(|row| row.status == "converged" && row.solver == solver);
    assert_eq!(solves.len(), expected_rows);
    let mut checked = 0;
    for row @ Solve { file, preconditioner, .. } in &solves {
        let (host, expected) = (market::open(data.join(file)).unwrap(), row.iterations.unwrap());
        let solves = if solver == "bicgstab" { REORDERINGS } else { 1 };
        let is_small = host.nnz() * expected * solves < 1_000_000;
        let can_afford = |sparse: &Sparse| is_small || !testkit::is_slow(sparse.stream().device());
        for sparse in handles::<f64>().into_iter().filter(can_afford) {
            let (found, percent) = match (solver, &**preconditioner) {
                ("bicgstab", _) => (row.median_of_reorderings(&sparse, &host), 200),
                (_, "pyamg_sa") => (row.iterations(&sparse, &host), 150),
                _ => (row.iterations(&sparse, &host), 110),
            };
            let device = sparse.stream().device().id();
            println!(
                "{file}, {solver} with {preconditioner} on {device}: {found} against {expected}"
            );
            assert!(100 * found <= percent * expected);
            checked += 1;
        }
    }
    if checked == 0 {
        testkit::skip("every selected back end is too slow for its matrices");
    }
}

#[test]
fn cg_keeps_up_with_scipy_and_pyamg() {
    check_iterations("cg", 8);
}

#[test]
fn gmres_keeps_up_with_scipy() {
    check_iterations("gmres30", 11);
}

#[test]
fn bicgstab_keeps_up_with_scipy() {
    check_iterations("bicgstab", 9);
}
