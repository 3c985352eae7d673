//! Conversions, products and new values, in every format.

use proptest::prelude::*;
use testkit::{applicable, assert_matches, operand, poisoned};
use wavelane_sparse::kcache::verify::{random, value_at};
use wavelane_sparse::{
    Error, Field, Format, Generator, HostCsr, Layout, Policy, Sparse, SparseMatrix, SparseView,
    c32, c64, reference,
};

use crate::kit::{apply, cpu, dense, drawn, handles, in_every_type, model};

/// Rows of these lengths, with scattered columns, seeded values and some explicit zeros.
pub fn matrix<T: Field>(lengths: &[usize], columns: usize, has_diagonal: bool) -> HostCsr<T> {
    let scattered = |(row, &length): (usize, &usize)| {
        let own = (0..length.min(columns)).map(move |i| (row, (row / 2 + i * 37) % columns));
        own.chain((has_diagonal && row < columns).then_some((row, row)))
    };
    let positions = lengths.iter().enumerate().flat_map(scattered).zip(random(1));
    let triplets =
        positions.map(|((i, j), value)| (i, j, if (i + j) % 11 == 5 { T::ZERO } else { value }));
    HostCsr::from_triplets([lengths.len(), columns], triplets).unwrap()
}

/// With `beta` zero, y holds NaN, which must not be read.
#[track_caller]
pub fn check_product<T: Field>(
    sparse: &Sparse,
    a: SparseView<'_, T>,
    host: &HostCsr<T>,
    beta: f64,
    context: &str,
) {
    let (stream, [rows, columns]) = (sparse.stream(), host.shape());
    let (alpha, beta) = (T::from_c64(c64::new(1.25, -0.5)), T::from_f64(beta));
    let (x, layout) = (drawn::<T>(columns, 2), Layout::row_major([rows]));
    let mut y = if beta == T::ZERO { poisoned(stream, layout) } else { operand(stream, layout, 3) };
    sparse.spmv(alpha, a, &stream.upload(&x).unwrap(), beta, y.memory_mut()).unwrap();
    let old = y.initial().unwrap();
    assert_matches(stream, &y, context, |[row]| {
        reference::product(host, &x, row).blend(alpha, beta, value_at(&old, [row]))
    });
}

/// Converts, unless the format has a reason to refuse, and says whether it did.
pub fn converts<T: Field>(sparse: &Sparse, a: &mut SparseMatrix<T>, format: Format) -> bool {
    let before = a.format();
    match sparse.convert(a, format) {
        Ok(()) => assert_eq!(a.format().name(), format.name()),
        Err(Error::TooMuchPadding { .. } | Error::Unsuitable { .. }) => {
            assert_eq!(a.format(), before)
        }
        Err(other) => panic!("{format}: {other}"),
    }
    a.format().name() == format.name()
}

/// Takes one matrix through these formats in turn.
fn check_tour<T: Field>(host: &HostCsr<T>, formats: &[Format], beta: f64) {
    for sparse in handles::<T>() {
        let mut a = sparse.upload_as(host, Format::Csr).unwrap();
        for &format in formats {
            converts(&sparse, &mut a, format);
            assert!(sparse.download(&a).unwrap() == *host, "{format} on {:?}", sparse.stream());
            check_product(&sparse, (&a).into(), host, beta, &format.to_string());
        }
    }
}

fn tour(side: usize) -> Vec<Format> {
    [Format::STORED, &[Format::Bcsr(Some(side))]].concat()
}

proptest! {
    #![proptest_config(testkit::cases(24))]

    #[test]
    fn conversions_round_trip_and_products_agree(
        lengths in prop::collection::vec(prop_oneof![20 => Just(0), 60 => 1..9usize, 10 => 20..90usize, 2 => Just(3000)], 0..200),
        columns in prop_oneof![2 => Just(None), 1 => (0..9usize).prop_map(Some), 1 => (1000..2200usize).prop_map(Some)],
        formats in (1..17usize).prop_flat_map(|side| Just(tour(side)).prop_shuffle()),
        beta in prop_oneof![Just(0.0), Just(1.0), Just(-0.5)],
        element in 0..4,
    ) {
        let (width, has_diagonal) = (columns.unwrap_or(lengths.len()), columns.is_none());
        match element {
            0 => check_tour(&matrix::<f64>(&lengths, width, has_diagonal), &formats, beta),
            1 => check_tour(&matrix::<f32>(&lengths, width, has_diagonal), &formats, beta),
            2 => check_tour(&matrix::<c64>(&lengths, width, has_diagonal), &formats, beta),
            _ => check_tour(&matrix::<c32>(&lengths, width, has_diagonal), &formats, beta),
        }
    }
}

#[test]
fn any_format_converts_to_any_other() {
    let pairs = Format::STORED
        .iter()
        .flat_map(|&from| Format::STORED.iter().flat_map(move |&to| [from, to]));
    check_tour(&model::<f64>(3, 0.0, 0.5), &pairs.collect::<Vec<_>>(), 0.0);
}

#[test]
fn rows_at_the_edges_of_a_tile() {
    fn check<T: Field>() {
        let lengths =
            [&[1023, 1, 1024, 1025, 0, 2048, 2049][..], &[0; 1025], &[1; 1025], &[2060]].concat();
        let formats = [Format::Csr, Format::Coo, Format::Hyb, Format::Mcsr];
        check_tour(&matrix::<T>(&lengths, lengths.len(), true), &formats, 0.0);
        check_tour(&matrix::<T>(&lengths, lengths.len(), false), &formats[..3], -0.5);
    }
    in_every_type!(check());
}

#[test]
fn a_matrix_without_entries_still_scales_the_output() {
    for shape in [[3, 0], [1, 0], [0, 3], [0, 0], [2, 4]] {
        let host = HostCsr::<f64>::from_triplets(shape, []).unwrap();
        assert_eq!((host.shape(), host.nnz(), host.get(1, 1)), (shape, 0, None));
        [0.0, -0.5].into_iter().for_each(|beta| check_tour(&host, &tour(3), beta));
    }
}

#[test]
fn padding_does_not_spread_an_infinity() {
    let host = dense(&[[1.0, 0.0, 0.0], [0.0, 2.0, 1.0], [0.0, 1.0, 3.0]]);
    for sparse in handles::<f64>() {
        for format in tour(3) {
            let y = apply(
                &sparse,
                &sparse.upload_as(&host, format).unwrap(),
                &[f64::INFINITY, 1.0, 1.0],
            );
            assert_eq!(y, [f64::INFINITY, 3.0, 4.0], "{format}");
        }
    }
}

#[test]
fn a_refused_conversion_gives_the_figures_and_changes_nothing() {
    let arrow = (0..5000).flat_map(|i| [(0, i, 1.0), (i, i * 16 % 5000, 2.0)]);
    let host = HostCsr::from_triplets([5000, 5001], arrow).unwrap();
    for sparse in handles::<f64>() {
        let mut a = sparse.upload_as(&host, Format::Coo).unwrap();
        for (format, message) in [
            (
                Format::Ell,
                "ell would take 25000000 slots (200 MB) for 9999 entries, and the limit is 1048576",
            ),
            (Format::Dia, "diagonals have a slot in each of 5000 rows"),
            (Format::Dense, "dense would take 25005000 slots"),
            (Format::Bcsr(Some(16)), "the entries lie in"),
            (Format::Bcsr(Some(0)), "invalid block size"),
            (Format::Mcsr, "it is 5000 × 5001, and not square"),
        ] {
            let error = sparse.convert(&mut a, format).unwrap_err().to_string();
            assert!(error.contains(message) && a.format() == Format::Coo, "{error}");
        }
        assert!(sparse.download(&a).unwrap() == host);
        let error = sparse.upload_as(&dense(&[[1.0, 1.0], [1.0, 0.0]]), Format::Mcsr).unwrap_err();
        assert!(error.to_string().contains("1 of its 2 diagonal entries are absent"), "{error}");
    }
}

#[test]
fn new_values_reach_every_product() {
    fn check<T: Field>() {
        let mut host = model::<T>(5, 0.0, 0.5);
        for (sparse, &format) in
            handles::<T>().iter().flat_map(|s| Format::STORED.iter().map(move |f| (s, f)))
        {
            let (stream, mut a) = (sparse.stream(), sparse.upload_as(&host, format).unwrap());
            for seed in 1..4 {
                let values = drawn(host.nnz(), seed);
                host.values_mut().copy_from_slice(&values);
                match seed {
                    2 => sparse.set_values(&mut a, &stream.upload(&values).unwrap()).unwrap(),
                    _ => sparse.write_values(&mut a, &values).unwrap(),
                }
                check_product(
                    sparse,
                    a.conj(),
                    &host.map(T::conjugate).unwrap(),
                    0.0,
                    format.name(),
                );
                check_product(sparse, a.t(), &host.transpose().unwrap(), 1.0, format.name());
            }
            check_product(sparse, a.h(), &host.adjoint().unwrap(), 0.0, format.name());
            assert_eq!(
                stream.download(&sparse.diagonal(&a).unwrap()).unwrap(),
                host.diagonal().unwrap()
            );
            assert!(
                sparse.download(&sparse.transpose(&a).unwrap()).unwrap()
                    == host.transpose().unwrap()
            );
            assert!(matches!(sparse.write_values(&mut a, &[T::ONE]), Err(Error::Shape { .. })));
        }
    }
    in_every_type!(check());
}

#[test]
fn every_kernel_that_auto_considers_is_right() {
    let blocks = Generator::Block27(3).generate::<f64>().unwrap();
    // Only some of its tiles have columns that fit 16 bits.
    let ends = (0..3000).map(|i| (i, if i == 1500 { 70_000 } else { i }, 1.0 + i as f64));
    for host in [blocks, HostCsr::from_triplets([3000, 70_001], ends).unwrap()] {
        for sparse in handles::<f64>() {
            let names = applicable(sparse.explain_spmv(&sparse.upload(&host).unwrap()));
            assert_eq!(
                names.contains(&"csr/compact".to_owned()),
                !sparse.stream().device().is_cpu()
            );
            for name in names {
                let a = sparse.with_policy(Policy::new().only(&name)).upload(&host).unwrap();
                assert!(name.starts_with(a.format().name()));
                check_product(&sparse, (&a).into(), &host, 0.0, &name);
            }
        }
    }
}

#[test]
fn auto_follows_the_structure_and_says_why() {
    let generate = |generator: Generator| generator.generate::<f64>().unwrap();
    let stencil = cpu().upload(&generate(Generator::Poisson3d(16))).unwrap();
    let explanation = cpu().explain_spmv(&stencil).to_string();
    assert_eq!(stencil.format(), Format::Dia, "{explanation}");
    assert!(explanation.contains("does not consist of dense blocks"), "{explanation}");
    assert_eq!(cpu().upload(&generate(Generator::Rmat(10))).unwrap().format(), Format::Csr);
    let blocks = cpu().upload_as(&generate(Generator::Block27(3)), "BCSR".parse().unwrap());
    assert_eq!(blocks.unwrap().format(), "bcsr:3".parse().unwrap());
}
