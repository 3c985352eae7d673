use std::time::Duration;

use testkit::{assert_matches, operand, poisoned};
use wavelane_sparse::kcache::Cache;
use wavelane_sparse::kcache::verify::value_at;
use wavelane_sparse::{
    Error, Field, Format, Generator, HostCsr, Layout, Options, Sparse, hal, reference,
};

use crate::formats::{converts, matrix};
use crate::kit::{apply, cpu, drawn, handles, in_every_type};

#[test]
fn several_vectors_at_any_strides() {
    fn check<T: Field>() {
        const VECTORS: usize = 19;
        let host = matrix::<T>(&[3, 0, 9, 1, 11, 2, 0, 4, 4, 5, 1], 11, true);
        let adjoint = host.adjoint().unwrap();
        let (by_rows, by_columns) =
            (Layout::row_major([11, VECTORS]), Layout::column_major([11, VECTORS]));
        for sparse in handles::<T>() {
            let stream = sparse.stream();
            for (turn, &format) in Format::STORED.iter().enumerate() {
                let a = sparse.upload_as(&host, format).unwrap();
                for (view, host, beta) in [((&a).into(), &host, 0.0), (a.h(), &adjoint, -0.5)] {
                    let layouts =
                        if turn % 2 == 0 { [by_rows, by_columns] } else { [by_columns, by_rows] };
                    let x = operand::<T, 2>(stream, layouts[0], 1);
                    let mut y = if beta == 0.0 {
                        poisoned(stream, layouts[1])
                    } else {
                        operand(stream, layouts[1], 2)
                    };
                    let (alpha, beta) = (T::from_f64(2.0), T::from_f64(beta));
                    sparse
                        .spmm(alpha, view, x.view().unwrap(), beta, y.view_mut().unwrap())
                        .unwrap();
                    let (x, old) = (x.initial().unwrap(), y.initial().unwrap());
                    assert_matches(stream, &y, format.name(), |[row, vector]| {
                        let column: Vec<_> = (0..11).map(|j| x.get([j, vector]).unwrap()).collect();
                        reference::product(host, &column, row).blend(
                            alpha,
                            beta,
                            value_at(&old, [row, vector]),
                        )
                    });
                }
            }
        }
    }
    in_every_type!(check());
}

#[test]
fn products_repeat_bit_for_bit() {
    for sparse in handles::<f32>() {
        let scale = if sparse.stream().device().properties().compute_units > 32 { 20 } else { 10 };
        let host = Generator::Rmat(scale).generate::<f32>().unwrap();
        let (mut a, x) = (sparse.upload(&host).unwrap(), drawn::<f32>(1 << scale, 1));
        assert!(apply(&sparse, &a.t(), &x) == apply(&sparse, &a.t(), &x));
        for format in [Format::Csr, Format::Coo, Format::Hyb] {
            assert!(converts(&sparse, &mut a, format));
            assert!(apply(&sparse, &a, &x) == apply(&sparse, &a, &x), "{format}");
        }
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
    let foreign = cpu().upload(&host).unwrap();
    for sparse in handles::<f64>() {
        let (a, x) = (sparse.upload(&host).unwrap(), sparse.stream().upload(&[1.0, 10.0]).unwrap());
        let mut y = sparse.stream().zeros(1).unwrap();
        let error = sparse.spmv(1.0, &a, x.slice(1..).unwrap(), 0.0, &mut y).unwrap_err();
        assert_eq!(error.to_string(), "the length of x is 1, but the matrix needs 2");
        let outcome = sparse.spmv(1.0, &foreign, &x, 0.0, &mut y);
        let is_refused = matches!(outcome, Err(Error::Device(hal::Error::WrongDevice { .. })));
        assert_eq!(is_refused, !sparse.stream().device().is_cpu(), "{outcome:?}");
        assert_eq!(apply(&sparse, &a, &[1.0, 10.0]), [31.0]);
    }
}

#[test]
fn tuning_decides_later_calls() {
    let host = Generator::Poisson2d(12).generate::<f64>().unwrap();
    for stream in handles::<f64>().iter().take(2).map(Sparse::stream) {
        let sparse =
            Sparse::with_options(stream, Options::new().cache(Cache::builder().build())).unwrap();
        let timings = sparse.tune_spmv(&host, Format::Auto, Duration::from_secs(60)).unwrap();
        assert_eq!(
            sparse.explain_spmv(&sparse.upload(&host).unwrap()).chosen(),
            Some(&*timings[0].solver)
        );
        let problem = wavelane_sparse::Problem::spmv(&host, Format::Auto);
        let timings = sparse.tune(&problem, Duration::from_secs(60)).unwrap();
        assert_eq!(sparse.explain(&problem).unwrap().chosen(), Some(&*timings[0].solver));
    }
}

#[test]
fn after_a_warm_up_a_product_loads_no_kernel() {
    let host = Generator::Poisson2d(5).generate::<f64>().unwrap();
    for sparse in handles::<f64>().iter().take(2) {
        let cache = Cache::builder().folder(testkit::cache().folder().unwrap()).build();
        let sparse =
            Sparse::with_options(sparse.stream(), Options::new().cache(cache.clone())).unwrap();
        sparse.warm_up::<f64>().unwrap();
        let loaded = cache.stats();
        assert_eq!(apply(&sparse, &sparse.upload(&host).unwrap(), &[1.0; 25])[12], 0.0);
        assert_eq!(cache.stats(), loaded);
    }
}
