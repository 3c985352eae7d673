//! The same checks on every back end.

mod cg;
mod market;
mod product;
mod real_input;

use wavelane_sparse::{Cg, Jacobi};
use wavelane_sparse::{HostCsr, Real, Report, Sparse, Stopping};

fn handles() -> Vec<Sparse> {
    let handle = |stream| Sparse::with_options(stream, testkit::options()).unwrap();
    testkit::streams().iter().map(handle).collect()
}

fn multiply<T: Real>(sparse: &Sparse, host: &HostCsr<T>, x: &[T]) -> Vec<T> {
    let (stream, a) = (sparse.stream(), sparse.upload(host).unwrap());
    let mut y = stream.zeros(host.shape()[0]).unwrap();
    sparse.spmv(T::ONE, &a, &stream.upload(x).unwrap(), T::ZERO, &mut y).unwrap();
    stream.download(&y).unwrap()
}

/// CG with Jacobi, from zero.
fn solve<T: Real>(
    sparse: &Sparse,
    host: &HostCsr<T>,
    b: &[T],
    stopping: Stopping,
) -> (Report, Vec<T>) {
    let (stream, a) = (sparse.stream(), sparse.upload(host).unwrap());
    let (jacobi, mut x) = (Jacobi::new(sparse, host).unwrap(), stream.zeros(b.len()).unwrap());
    let mut cg = Cg::new(sparse, &a).unwrap().preconditioner(&jacobi).unwrap().stopping(stopping);
    (cg.solve(&stream.upload(b).unwrap(), &mut x).unwrap(), stream.download(&x).unwrap())
}
