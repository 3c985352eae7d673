//! Calls that change the host's state, under capture and replay.

use wavelane_sparse::{
    Amg, BlockJacobi, Chebyshev, Diagonal, Error, Format, Ic0, Ilu0, Jacobi, Method,
    Preconditioner, Solver, Sparse, SymmetricGaussSeidel, Triangle, Triangular, hal,
};

use crate::formats::check_product;
use crate::kit::{apply, drawn, handles, model};

fn gpus() -> Vec<Sparse> {
    let mut all = handles::<f64>();
    all.retain(|sparse| sparse.stream().can_capture());
    if all.is_empty() {
        testkit::skip("only a GPU captures graphs");
    }
    all
}

#[test]
fn what_a_replay_could_not_repeat_is_refused_and_changes_nothing() {
    let host = model::<f64>(4, 0.0, 0.5);
    for sparse in gpus() {
        let (stream, mut a) = (sparse.stream(), sparse.upload_as(&host, Format::Csr).unwrap());
        let refuse = |work: &mut dyn FnMut() -> Result<(), Error>| {
            let outcome = stream.capture(work);
            assert!(matches!(outcome, Err(Error::Device(hal::Error::DuringCapture { .. }))));
        };
        let (b, mut x) = (stream.upload(&[1.0; 16]).unwrap(), stream.zeros(16).unwrap());
        let mut ilu0 = Ilu0::new(&sparse, &host).unwrap();
        for &format in &Format::STORED[1..] {
            refuse(&mut || sparse.convert(&mut a, format));
        }
        refuse(&mut || sparse.spmv(1.0, a.t(), &b, 0.0, &mut x));
        refuse(&mut || sparse.write_values(&mut a, host.values()));
        refuse(&mut || sparse.transpose(&a).map(drop));
        refuse(&mut || sparse.product(&a, &a).map(drop));
        refuse(&mut || ilu0.refresh(&sparse, &host));
        refuse(&mut || Solver::new(&sparse, Method::Gmres, &a)?.solve(&b, &mut x).map(drop));
        assert_eq!(a.format(), Format::Csr);
        check_product(&sparse, (&a).into(), &host, 0.0, "plain");
        check_product(&sparse, a.t(), &host.transpose().unwrap(), 0.0, "transposed");
    }
}

#[test]
fn replayed_values_reach_a_transpose_that_was_made_later() {
    let mut host = model::<f64>(4, 0.0, 0.5);
    for (sparse, format) in gpus().iter().flat_map(|s| [(s, Format::Csr), (s, Format::Ell)]) {
        let (stream, mut a) = (sparse.stream(), sparse.upload_as(&host, format).unwrap());
        let mut values = stream.zeros(host.nnz()).unwrap();
        let graph = stream.capture(|| sparse.set_values(&mut a, &values)).unwrap();
        for seed in 1..3 {
            check_product(sparse, a.t(), &host.transpose().unwrap(), 0.0, "before");
            host.values_mut().copy_from_slice(&drawn(values.len(), seed));
            stream.write(host.values(), &mut values).unwrap();
            stream.replay(&graph).unwrap();
        }
        check_product(sparse, a.t(), &host.transpose().unwrap(), 0.0, "after");
    }
}

#[test]
fn a_graph_from_before_a_conversion_is_refused() {
    let host = model::<f64>(4, 0.0, 0.5);
    for sparse in gpus() {
        let (stream, mut a) = (sparse.stream(), sparse.upload_as(&host, Format::Csr).unwrap());
        let values = stream.zeros(host.nnz()).unwrap();
        let graph = stream.capture(|| sparse.set_values(&mut a, &values)).unwrap();
        sparse.convert(&mut a, Format::Ell).unwrap();
        let error = stream.replay(&graph).unwrap_err().to_string();
        assert!(error.contains("captured before its matrix was converted"), "{error}");
    }
}

#[test]
fn a_graph_from_before_a_refresh_follows_it_or_is_refused() {
    let (host, x) = (model::<f64>(13, 0.0, 0.0), drawn(169, 1));
    for sparse in gpus().iter().take(1) {
        let (stream, lower) = (sparse.stream(), Triangle::Lower);
        let all: [(Box<dyn Preconditioner<f64>>, bool); 8] = [
            (Box::new(Jacobi::new(sparse, &host).unwrap()), true),
            (Box::new(BlockJacobi::new(sparse, &host, 2).unwrap()), true),
            (Box::new(Ilu0::new(sparse, &host).unwrap()), false),
            (Box::new(Ic0::new(sparse, &host).unwrap()), false),
            (Box::new(SymmetricGaussSeidel::new(sparse, &host).unwrap()), false),
            (Box::new(Triangular::new(sparse, &host, lower, Diagonal::Stored).unwrap()), false),
            (Box::new(Chebyshev::new(sparse, &host, 2).unwrap()), false),
            (Box::new(Amg::new(sparse, &host).unwrap()), false),
        ];
        let (input, mut y) = (stream.upload(&x).unwrap(), stream.zeros(169).unwrap());
        for (mut given, follows) in all {
            let work = || given.apply(sparse, input.as_slice(), y.as_slice_mut());
            let graph = stream.capture(work).unwrap();
            given.refresh(sparse, &model(13, 1.0, 0.0)).unwrap();
            let outcome = stream.replay(&graph);
            if follows {
                assert_eq!(stream.download(&y).unwrap(), apply(sparse, &*given, &x));
            } else {
                assert!(matches!(outcome, Err(hal::Error::StaleGraph { .. })), "{outcome:?}");
            }
        }
    }
}
