//! Building matrices and preconditioners from what is on the device already.

use wavelane_sparse::{
    Amg, AmgOptions, BlockJacobi, Coarsening, Diagonal, Error, Field, Format, Generator, HostCsr,
    Ic0, Ilu0, Ilut, IlutOptions, Method, Preconditioner, SaddlePoint, Source, Sparse,
    SparseMatrix, Stopping, Triangle, Triangular, c64,
};

use crate::formats::{check_product, converts, matrix};
use crate::kit::{
    Trial, apply, assert_close, attainable, cpu, dense, drawn, handles, is_quick_gpu, model,
    multiply,
};
use crate::multigrid::{hub, plate, rough_problems};
use crate::preconditioners::{SetUp, all};
use crate::systems::{constrained, floating, laplacian};

fn from_arrays<T: Field>(sparse: &Sparse, host: &HostCsr<T>) -> SparseMatrix<T> {
    let (stream, mut offsets) = (sparse.stream(), vec![0]);
    (0..host.shape()[0]).for_each(|row| offsets.push(offsets[row] + host.row(row).len() as i64));
    let columns = Vec::from_iter(host.triplets().map(|(_, column, _)| column as i32));
    let (offsets, columns) = (stream.upload(&offsets).unwrap(), stream.upload(&columns).unwrap());
    let values = stream.upload(host.values()).unwrap();
    sparse.from_arrays(host.shape(), &offsets, &columns, &values).unwrap()
}

#[test]
fn arrays_on_the_device_give_the_matrix_that_an_upload_does() {
    let uneven = Vec::from_iter((0..700).map(|row| [0, 3, 2500, 9][row % 4] / (1 + row / 8 * 99)));
    let hosts = [
        matrix::<f64>(&uneven, 70_001, false),
        matrix(&[90; 800], 800, true),
        "block27:3".parse::<Generator>().unwrap().generate().unwrap(),
        model(9, 0.0, 0.5),
        matrix(&[0; 3], 2, false),
        matrix(&[], 0, false),
    ];
    for (sparse, host) in handles::<f64>().iter().flat_map(|s| hosts.iter().map(move |h| (s, h))) {
        let (mut a, mut uploaded) = (from_arrays(sparse, host), sparse.upload(host).unwrap());
        assert!(sparse.download(&a).unwrap() == *host);
        for format in [Format::Auto, Format::Csr, Format::Hyb, Format::Mcsr, Format::Bcsr(None)] {
            let outcomes = [&mut a, &mut uploaded].map(|own| {
                (sparse.convert(own, format).map_err(|error| error.to_string()), own.format())
            });
            assert_eq!(outcomes[0], outcomes[1]);
            check_product(sparse, (&a).into(), host, 0.5, &format.to_string());
        }
        assert_eq!(
            converts(sparse, &mut a, Format::Dia),
            converts(sparse, &mut uploaded, Format::Dia)
        );
        check_product(sparse, (&a).into(), host, 0.0, "last");
    }
}

#[test]
fn bad_arrays_on_the_device_name_their_flaw() {
    for sparse in handles::<f64>() {
        let stream = sparse.stream();
        let values = stream.upload(&[1.0; 4]).unwrap();
        for (offsets, columns, message) in [
            (&[1i64, 3, 4, 4][..], &[0, 1, 2, 0][..], "the offsets must run from 0 to 4"),
            (&[0, 3, 4, 1 << 30], &[0, 1, 2, 0], "the offsets must run from 0 to 4"),
            (&[0, 3, 2, 4], &[0, 1, 2, 0], "row 1 ends before it starts"),
            (&[0, 1 << 32, 4, 4], &[0, 1, 2, 0], "row 1 ends before it starts"),
            (&[0, 3, 4, 4], &[0, 1, -1, 3], "entry 2 lies outside the 3 columns"),
            (&[0, 1, 4, 4], &[2, 0, 2, 1], "the columns of row 1 do not rise"),
            (&[0, 0, 1, 4], &[2, 0, 1, 1], "the columns of row 2 do not rise"),
            (&[0, 3, 4], &[0, 1, 2, 0], "the number of offsets is 3"),
            (&[0, 3, 4, 4], &[0, 1, 2], "the number of column indices is 3"),
        ] {
            let (offsets, columns) =
                (stream.upload(offsets).unwrap(), stream.upload(columns).unwrap());
            let error = sparse.from_arrays([3, 3], &offsets, &columns, &values).unwrap_err();
            assert!(error.to_string().contains(message), "{error}");
        }
    }
}

#[test]
fn algebra_takes_rows_and_columns_of_every_length() {
    // Whole numbers, so that every sum is exact. The rows of the product reach each of its launches.
    const SIDE: usize = 9001;
    let mut lengths = vec![2; SIDE];
    lengths[..8].copy_from_slice(&[0, 20, 60, 300, 1200, 2500, SIDE, 1]);
    let a = matrix::<f64>(&lengths, SIDE, false).map(|value| (4.0 * value).round()).unwrap();
    let column = (0..SIDE).flat_map(|row| [(row, 5, 1.0), (row, row * 7 % SIDE, -2.0)]);
    let b = HostCsr::from_triplets([SIDE; 2], column).unwrap();
    let empty = HostCsr::from_triplets([SIDE; 2], []).unwrap();
    for sparse in handles::<f64>() {
        let [own_a, own_b, none] = [&a, &b, &empty].map(|host| sparse.upload(host).unwrap());
        for (found, expected) in [
            (sparse.product(&own_a, &own_b), HostCsr::product(&a, &b)),
            (sparse.sum(2.0, &own_a, 3.0, &own_b), HostCsr::sum(2.0, &a, 3.0, &b)),
            (sparse.transpose(&own_b), b.transpose()),
            (sparse.product(&own_a, &none), HostCsr::product(&a, &empty)),
            (sparse.sum(1.0, &none, 1.0, &own_b), Ok(b.clone())),
        ] {
            assert!(sparse.download(&found.unwrap()).unwrap() == expected.unwrap());
        }
    }
}

#[test]
fn each_preconditioner_is_built_and_refreshed_from_the_device() {
    fn check<T: Field>() {
        let (host, b) = (model::<T>(13, 0.0, 0.0), drawn(169, 1));
        let holed =
            host.triplets().map(|(i, j, value)| (i, j, if i == 5 { T::ZERO } else { value }));
        let holed = HostCsr::from_triplets(host.shape(), holed).unwrap();
        let negated = host.map(|value| value * T::from_f64(-4.0)).unwrap();
        let moved =
            host.triplets().map(|(i, j, value)| (i, if (i, j) == (0, 1) { 2 } else { j }, value));
        let moved = HostCsr::from_triplets(host.shape(), moved).unwrap();
        for sparse in handles::<T>() {
            let [a, holed, negated, moved] =
                [&host, &holed, &negated, &moved].map(|host| sparse.upload(host).unwrap());
            for (name, _, set_up) in all::<T>() {
                // A GPU has aggregates of its own, and draws other noise for a spectrum.
                let is_own = name.contains("AMG") || name == "Chebyshev";
                let reference: &dyn Source<T> = if is_own { &a } else { &host };
                let expected = apply(&sparse, &*set_up(&sparse, reference).unwrap(), &b);
                let mut own = set_up(&sparse, &negated).unwrap();
                own.refresh_from(&sparse, &a).unwrap();
                let error = own.refresh_from(&sparse, &holed).unwrap_err().to_string();
                assert!(
                    error.contains(if name == "block Jacobi" { "row 6" } else { "row 5" }),
                    "{error}"
                );
                assert!(matches!(own.refresh_from(&sparse, &moved), Err(Error::PatternChanged)));
                // ILUT drops terms that its refresh on a GPU keeps.
                let roundings = if name == "ILUT" { 1e-2 / T::EPSILON } else { 500.0 };
                assert_close(&apply(&sparse, &*own, &b), &expected, roundings);
                if name != "Chebyshev" {
                    own.refresh(&sparse, &host).unwrap();
                    assert_close(&apply(&sparse, &*own, &b), &expected, 500.0);
                }
            }
        }
    }
    check::<f64>();
    check::<c64>();
}

#[test]
fn refreshes_follow_pivots_permutations_and_saddle_points() {
    let even = model::<f64>(8, 0.0, 0.7);
    let rotated = even.triplets().map(|(i, j, value)| (i ^ 1, j, value * (1 + i % 5) as f64));
    let (rotated, saddle) = (HostCsr::from_triplets([64; 2], rotated).unwrap(), constrained(12));
    let cases: [(_, SetUp<f64>); 3] = [
        (&rotated, |sparse, a| Ok(Box::new(BlockJacobi::new(sparse, a, 38)?))),
        (&rotated, |sparse, a| {
            Ok(Box::new(Ilut::with_options(sparse, a, IlutOptions::new().drop_tolerance(0.0))?))
        }),
        (&saddle, |sparse, a| Ok(Box::new(SaddlePoint::new(sparse, a)?))),
    ];
    for (sparse, (host, set_up)) in handles::<f64>().iter().flat_map(|s| cases.map(|it| (s, it))) {
        let [a, larger] =
            [1.0, 4.0].map(|by| sparse.upload(&host.map(|v| by * v).unwrap()).unwrap());
        let (b, mut own) = (drawn(host.shape()[0], 1), set_up(sparse, &larger).unwrap());
        own.refresh_from(sparse, &a).unwrap();
        let expected = apply(sparse, &*set_up(sparse, &a).unwrap(), &b);
        assert_close(&apply(sparse, &*own, &b), &expected, 1e5);
    }
}

#[test]
fn ic0_shifts_as_far_on_the_device() {
    let rows = |diagonal: f64| {
        let (d, z) = (diagonal, 0.0);
        dense(&[[d, -2.0, z, 2.0], [-2.0, d, -2.0, z], [z, -2.0, d, -2.0], [2.0, z, -2.0, d]])
    };
    let expected = Ic0::new(&cpu(), &rows(3.0)).unwrap().shift();
    for sparse in handles::<f64>() {
        let mut ic0 = Ic0::new(&sparse, &rows(9.0)).unwrap();
        ic0.refresh_from(&sparse, &sparse.upload(&rows(3.0)).unwrap()).unwrap();
        assert!(expected > 0.0 && ic0.shift() == expected);
    }
}

#[test]
fn substitution_and_elimination_wait_across_blocks() {
    for sparse in handles::<f64>() {
        let (size, side) = if is_quick_gpu(&sparse) { (100_000, 60) } else { (600, 9) };
        // One row to a level, then wide levels, and then rows of every length.
        let chain = laplacian(size, (1..size).map(|i| (i - 1, i, 1.0)), |_| 1.0);
        let graph = Generator::Rmat(side / 15 + 9).generate::<f64>().unwrap();
        let edges = graph.triplets().filter(|&(i, j, _)| i != j).map(|(i, j, _)| (i, j, 1.0));
        let graph = laplacian(graph.shape()[0], edges, |_| 1.0);
        for host in [chain, Generator::Poisson3d(side).generate().unwrap(), graph] {
            let (b, a) = (drawn(host.shape()[0], 1), sparse.upload(&host).unwrap());
            let expected = apply(&cpu(), &Ilu0::new(&cpu(), &host).unwrap(), &b);
            let mut ilu0 = Ilu0::new(&sparse, &host.map(|value| 2.0 * value).unwrap()).unwrap();
            ilu0.refresh_from(&sparse, &a).unwrap();
            let found = apply(&sparse, &ilu0, &b);
            assert_close(&found, &expected, 500.0);
            assert!(found == apply(&sparse, &ilu0, &b));
        }
    }
}

#[test]
fn every_nan_passes_through_a_substitution_to_the_rows_that_depend_on_it() {
    let host = dense(&[[1.0, 0.0, 0.0], [0.0, 2.0, 0.0], [1.0, 0.0, 1.0]]);
    for sparse in handles::<f64>() {
        let mut solve = Triangular::new(&sparse, &host, Triangle::Lower, Diagonal::Stored).unwrap();
        solve
            .refresh_from(&sparse, &sparse.upload(&host.map(|v| 2.0 * v).unwrap()).unwrap())
            .unwrap();
        let y = apply(&sparse, &solve, &[f64::from_bits(u64::MAX), 4.0, 1.0]);
        assert!(y[0].is_nan() && y[1] == 1.0 && y[2].is_nan(), "{y:?}");
    }
}

/// Also checks that a refresh with the same values changes nothing.
fn multigrid<T: Field>(sparse: &Sparse, host: &HostCsr<T>, options: AmgOptions<T>) -> (usize, f64) {
    let (a, b) = (from_arrays(sparse, host), multiply(host, &drawn(host.shape()[0], 1)));
    let mut amg = Amg::with_options(sparse, &a, options).unwrap();
    let before = apply(sparse, &amg, &b);
    amg.refresh_from(sparse, &a).unwrap();
    assert!(apply(sparse, &amg, &b) == before);
    let stopping: Stopping = attainable::<T>();
    let count = Trial { sparse, host, b: &b, stopping }.iterations(Method::Cg, Some(&amg));
    let (sizes, complexity) = (Vec::from_iter(amg.level_sizes()), amg.operator_complexity());
    println!(
        "{}: {count} iterations, levels of {sizes:?}, {complexity:.2}",
        sparse.stream().device()
    );
    (count, complexity)
}

#[test]
fn multigrid_from_the_device_copes_with_what_it_does_from_the_host() {
    // The simulator is slow, so its two wave sizes take turns.
    for (turn, sparse) in
        handles::<f64>().iter().filter(|s| !s.stream().device().is_cpu()).enumerate()
    {
        let is_quick = is_quick_gpu(sparse);
        let side = if is_quick { 60 } else { 24 };
        let others = [("a hub", hub(side)), ("a null space", floating(side))];
        for (index, (name, host)) in rough_problems(side).into_iter().chain(others).enumerate() {
            for (coarsening, most) in [(Coarsening::Aggregation, 18), (Coarsening::Classical, 12)] {
                if is_quick || (index + turn + most / 6) % 2 == 0 {
                    let (count, complexity) =
                        multigrid(sparse, &host, AmgOptions::new().coarsening(coarsening));
                    assert!(count <= most && complexity < 3.0, "{coarsening:?} on {name}");
                }
            }
        }
        let (host, motions) = plate(side / 2);
        let options = AmgOptions::new().block_size(2).near_null_space(motions);
        assert!(multigrid(sparse, &host, options).0 <= 14);
    }
}

#[test]
fn multigrid_from_the_device_stops_smoothing_where_every_node_is_near_every_other() {
    for sparse in handles::<f64>().iter().filter(|s| !s.stream().device().is_cpu()).take(1) {
        let (size, mut random) = (8000, fastrand::Rng::with_seed(1));
        let edges = (0..3 * size).map(|edge| (edge / 3, random.usize(..size), 1.0));
        let host = laplacian(size, edges.filter(|edge| edge.0 != edge.1), |_| 0.01);
        let (count, complexity) = multigrid(sparse, &host, AmgOptions::new());
        assert!(count <= 15 && complexity < 2.0);
    }
}
