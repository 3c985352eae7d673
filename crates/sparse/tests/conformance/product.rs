use std::time::Duration;

use proptest::prelude::*;
use testkit::{Simulator, applicable, assert_matches, operand, poisoned};
use wavelane_sparse::kcache::Cache;
use wavelane_sparse::kcache::verify::{random, value_at};
use wavelane_sparse::{
    Error, Generator, HostCsr, Layout, Options, Policy, Real, Sparse, hal, reference,
};

use crate::{handles, multiply};

const COLUMNS: usize = 5003;

/// Rows of these lengths, with scattered columns and seeded values.
fn matrix<T: Real>(lengths: &[usize]) -> HostCsr<T> {
    let positions = lengths
        .iter()
        .enumerate()
        .flat_map(|(row, &length)| (0..length).map(move |i| (row, (row + i * 37) % COLUMNS)));
    let triplets = positions.zip(random(1)).map(|((row, column), value)| (row, column, value));
    HostCsr::from_triplets([lengths.len(), COLUMNS], triplets).unwrap()
}

fn check_every_solver<T: Real>(host: &HostCsr<T>, alpha: f64, beta: f64) {
    let [rows, columns] = host.shape();
    let host_x: Vec<T> = random(2).take(columns).collect();
    for sparse in handles() {
        let (stream, a, layout) =
            (sparse.stream(), sparse.upload(host).unwrap(), Layout::row_major([rows]));
        let x = stream.upload(&host_x).unwrap();
        let mut y = if beta == 0.0 { poisoned(stream, layout) } else { operand(stream, layout, 3) };
        let solvers = applicable(sparse.explain_spmv(&a));
        assert!(!solvers.is_empty());
        for solver in solvers {
            y.restore().unwrap();
            let forced = sparse.with_policy(Policy::new().only(&solver));
            forced.spmv(T::from_f64(alpha), &a, &x, T::from_f64(beta), y.memory_mut()).unwrap();
            let old = y.initial().unwrap();
            assert_matches(stream, &y, &solver, |[row]| {
                reference::product(host, &host_x, row).blend(alpha, beta, value_at(&old, [row]))
            });
        }
    }
}

proptest! {
    #![proptest_config(testkit::cases(24))]

    #[test]
    fn any_row_lengths_and_type(
        lengths in prop::collection::vec(prop_oneof![20 => Just(0), 60 => 1..9usize, 10 => 20..200usize, 1 => 900..3000usize], 0..300),
        beta in prop_oneof![Just(0.0), Just(1.0), Just(-0.5)],
        is_double: bool,
    ) {
        if is_double {
            check_every_solver(&matrix::<f64>(&lengths), 1.25, beta);
        } else {
            check_every_solver(&matrix::<f32>(&lengths), 1.25, beta);
        }
    }
}

#[test]
fn rows_at_the_edges_of_a_tile() {
    let lengths =
        [&[1023, 1, 1024, 1025, 0, 2048, 2049][..], &[0; 2050], &[1; 1025], &[COLUMNS]].concat();
    check_every_solver(&matrix::<f64>(&lengths), 1.0, 0.0);
}

#[test]
fn a_matrix_without_columns_still_scales_the_output() {
    for beta in [0.0, -0.5] {
        check_every_solver(&HostCsr::<f64>::from_triplets([3, 0], []).unwrap(), 1.0, beta);
    }
}

#[test]
fn products_repeat_bit_for_bit() {
    let host = Generator::Rmat(11).generate::<f32>().unwrap();
    let x: Vec<f32> = random(1).take(1 << 11).collect();
    for sparse in handles() {
        assert_eq!(multiply(&sparse, &host, &x), multiply(&sparse, &host, &x));
    }
}

#[test]
fn generators_have_their_stated_shapes_and_values() {
    let generate = |name: &str| name.parse::<Generator>().and_then(Generator::generate::<f64>);
    for (name, rows, entries, first) in [
        ("poisson2d:4", 16, 64, 4.0),
        ("poisson3d:4", 64, 352, 6.0),
        ("stencil27:4", 64, 1000, 26.0),
        ("block27:4", 192, 9000, 26.0),
    ] {
        let matrix = generate(name).unwrap();
        assert_eq!(
            (matrix.shape(), matrix.nnz(), matrix.values()[0]),
            ([rows; 2], entries, first),
            "{name}"
        );
        let transposed = matrix.triplets().map(|(row, column, value)| (column, row, value));
        assert_eq!(
            HostCsr::from_triplets([rows; 2], transposed).unwrap(),
            matrix,
            "{name} is symmetric"
        );
    }
    assert_eq!(generate("rmat:8").unwrap().values().iter().sum::<f64>(), 16.0 * 256.0);
    assert!(matches!(generate("poisson3d:100000"), Err(Error::TooLarge { what: "rows", .. })));
    assert!(matches!(generate("rmat:4000000000"), Err(Error::TooLarge { .. })));
    assert!(matches!(generate("poisson3d:x"), Err(Error::Invalid { .. })));
}

#[test]
fn bad_operands_leave_the_handle_usable() {
    let host = HostCsr::from_triplets([1, 2], [(0, 1, 2.0), (0, 0, 1.0), (0, 1, 1.0)]).unwrap();
    assert!(matches!(
        HostCsr::from_triplets([1, 2], [(1, 0, 1.0)]),
        Err(Error::OutOfRange { row: 1, .. })
    ));
    let elsewhere =
        Sparse::with_options(&Simulator::private().device().stream().unwrap(), testkit::options());
    let foreign = elsewhere.unwrap().upload(&host).unwrap();
    for sparse in handles() {
        let (a, x) = (sparse.upload(&host).unwrap(), sparse.stream().upload(&[1.0, 10.0]).unwrap());
        let mut y = sparse.stream().zeros(1).unwrap();
        let error = sparse.spmv(1.0, &a, x.slice(1..).unwrap(), 0.0, &mut y).unwrap_err();
        assert_eq!(error.to_string(), "the length of x is 1, but the matrix needs 2");
        let error = sparse.spmv(1.0, &foreign, &x, 0.0, &mut y).unwrap_err();
        assert!(matches!(error, Error::Device(hal::Error::WrongDevice { .. })), "{error}");
        assert_eq!(multiply(&sparse, &host, &[1.0, 10.0]), [31.0]);
    }
}

#[test]
fn tuning_decides_later_calls() {
    let host = Generator::Poisson2d(12).generate::<f64>().unwrap();
    for stream in testkit::streams() {
        let sparse =
            Sparse::with_options(&stream, Options::new().cache(Cache::builder().build())).unwrap();
        let timings = sparse.tune_spmv(&host, Duration::from_secs(60)).unwrap();
        assert_eq!(
            sparse.explain_spmv(&sparse.upload(&host).unwrap()).chosen(),
            Some(&*timings[0].solver)
        );
    }
}
