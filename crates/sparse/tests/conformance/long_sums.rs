//! Many like-signed terms, through every operation that sums.

use wavelane_sparse::kcache::verify::Expected;
use wavelane_sparse::{
    Diagonal, EntryOrder, Field, Format, HostCsr, Layout, Method, Solver, Sparse, Stopping,
    Triangle, Triangular,
};

use crate::kit::{apply, handles, real_handles};

const TERM: f64 = 0.1;

#[track_caller]
fn assert_sum<T: Field>(found: T, terms: usize, what: &str) {
    let sum = terms as f64 * T::from_f64(TERM).to_c64().re;
    let tolerance = Expected::of_sum(sum, sum, terms).tolerance::<T>();
    assert!((found.to_c64() - sum).norm() <= tolerance, "{what}: {found:?}, not {sum}");
}

/// Its last row has `terms` entries, and the others none.
fn last_row<T: Field>(shape: [usize; 2], terms: usize, value: f64) -> HostCsr<T> {
    let entries = (0..terms).map(|column| (shape[0] - 1, column, T::from_f64(value)));
    HostCsr::from_triplets(shape, entries).unwrap()
}

fn check_products<T: Field>(sparse: &Sparse, terms: usize) {
    let (stream, row) = (sparse.stream(), last_row::<T>([1, terms], terms, TERM));
    let (ones, context) = (vec![T::ONE; terms], |what| format!("{what} on {}", stream.device()));
    let a = sparse.upload_as(&row, Format::Csr).unwrap();

    let (x, mut y) = (stream.upload(&ones).unwrap(), stream.zeros(1).unwrap());
    let [tall, single] = [terms, 1].map(|rows| Layout::row_major([rows, 1]));
    sparse.spmm(T::ONE, &a, x.view(tall).unwrap(), T::ZERO, y.view_mut(single).unwrap()).unwrap();
    assert_sum(stream.download(&y).unwrap()[0], terms, &context("spmm"));

    let column = row.map(|_| T::ONE).unwrap().transpose().unwrap();
    let product = sparse.product(&a, &sparse.upload_as(&column, Format::Csr).unwrap()).unwrap();
    assert_sum(sparse.download(&product).unwrap().values()[0], terms, &context("product"));

    let column = sparse.upload(&row.transpose().unwrap()).unwrap();
    assert_sum(apply(sparse, &column.t(), &ones)[0], terms, &context("transposed"));
}

const PADDED: [Format; 3] = [Format::Ell, Format::Hyb, Format::Dia];
const OTHERS: [Format; 5] =
    [Format::Csr, Format::Coo, Format::Bcsr(Some(1)), Format::Bcsr(Some(2)), Format::Dense];

fn check_formats<T: Field>(sparse: &Sparse, terms: usize, formats: &[Format]) {
    let mut a = sparse.upload_as(&last_row::<T>([1, terms], terms, TERM), Format::Csr).unwrap();
    let (ones, device) = (vec![T::ONE; terms], sparse.stream().device());
    for &format in formats {
        sparse.convert(&mut a, format).unwrap();
        assert_sum(apply(sparse, &a, &ones)[0], terms, &format!("{format} on {device}"));
    }
}

/// In a square matrix, the row lies beyond HYB's padded slots, and MCSR can hold it.
fn check_square<T: Field>(sparse: &Sparse, terms: usize) {
    let (size, device) = (terms + 1, sparse.stream().device());
    let identity = HostCsr::from_triplets([size; 2], (0..size).map(|i| (i, i, T::ONE))).unwrap();
    let host = HostCsr::sum(T::ONE, &identity, T::ONE, &last_row([size; 2], terms, TERM)).unwrap();
    let mut x = vec![T::ONE; size];
    x[terms] = T::ZERO;
    for format in [Format::Mcsr, Format::Hyb] {
        let y = apply(sparse, &sparse.upload_as(&host, format).unwrap(), &x);
        assert_sum(y[terms], terms, &format!("{format} on {device}"));
    }
    let inverse = Triangular::new(sparse, &host, Triangle::Lower, Diagonal::Unit).unwrap();
    assert_sum(-apply(sparse, &inverse, &x)[terms], terms, &format!("substitution on {device}"));

    // One step solves this, unless a norm or an inner product has lost terms.
    let (stream, a) = (sparse.stream(), sparse.upload(&identity).unwrap());
    let b = stream.upload(&vec![T::from_f64(TERM); size]).unwrap();
    for method in [Method::Cg, Method::Gmres] {
        let solver = Solver::new(sparse, method, &a).unwrap().restart(1).unwrap();
        let mut solver = solver.stopping(Stopping::new().relative(1e-6));
        let report = solver.solve(&b, &mut stream.zeros(size).unwrap()).unwrap();
        assert!(report.converged() && report.iterations == 1, "{method} on {device}: {report:?}");
    }
}

fn check_duplicates<T: Field>(terms: usize) {
    let term = T::from_f64(TERM);
    let merged = HostCsr::from_triplets([1, 1], std::iter::repeat_n((0, 0, term), terms)).unwrap();
    assert_sum(merged.values()[0], terms, "duplicates");
    let order = EntryOrder::from_arrays([1, 1], &[0, terms], &vec![0u8; terms]).unwrap();
    assert_sum(order.assemble(&vec![term; terms]).unwrap().values()[0], terms, "an entry order");
}

#[test]
fn a_long_row_keeps_the_tolerance() {
    fn check<T: Field>() {
        const TERMS: usize = 50_000;
        check_duplicates::<T>(TERMS);
        for sparse in &handles::<T>() {
            check_products::<T>(sparse, TERMS);
            check_formats::<T>(sparse, TERMS, &[&PADDED[..], &OTHERS].concat());
            check_square::<T>(sparse, TERMS);
        }
    }
    check::<f32>();
    check::<f64>();
}

#[test]
fn an_infinite_term_of_a_long_row_stays_infinite() {
    let mut x = [1.0; 300];
    x[70] = f32::INFINITY;
    for sparse in handles::<f32>() {
        for format in [Format::Csr, Format::Ell, Format::Bcsr(Some(16))] {
            let a = sparse.upload_as(&last_row([1, 300], 300, TERM), format).unwrap();
            assert_eq!(apply(&sparse, &a, &x), [f32::INFINITY], "{format}");
        }
    }
}

const HUNDRED_MILLION: usize = 100_000_000;

#[test]
#[ignore = "takes a minute and gigabytes of memory"]
fn a_hundred_million_terms_in_products() {
    check_duplicates::<f32>(HUNDRED_MILLION);
    real_handles().iter().for_each(|sparse| check_products::<f32>(sparse, HUNDRED_MILLION));
}

#[test]
#[ignore = "takes a minute and gigabytes of memory"]
fn a_hundred_million_terms_in_padded_formats() {
    real_handles().iter().for_each(|sparse| check_formats::<f32>(sparse, HUNDRED_MILLION, &PADDED));
}

#[test]
#[ignore = "takes a minute and gigabytes of memory"]
fn a_hundred_million_terms_in_other_formats() {
    real_handles().iter().for_each(|sparse| check_formats::<f32>(sparse, HUNDRED_MILLION, &OTHERS));
}

#[test]
#[ignore = "takes a minute and gigabytes of memory"]
fn a_hundred_million_terms_in_a_square_matrix() {
    real_handles().iter().for_each(|sparse| check_square::<f32>(sparse, HUNDRED_MILLION));
}
