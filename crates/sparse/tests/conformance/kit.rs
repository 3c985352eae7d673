//! The handles, matrices and checks that the tests share.

use wavelane_sparse::hal::ElementType;
use wavelane_sparse::kcache::verify::random;
use wavelane_sparse::{
    Device, Field, Generator, HostCsr, Method, Operator, Report, Solver, Sparse, Stopping, c64,
    reference,
};

/// Runs a generic check in all four types.
macro_rules! in_every_type {
    ($check:ident($($argument:expr),*)) => {{
        $check::<f64>($($argument),*);
        $check::<f32>($($argument),*);
        $check::<wavelane_sparse::c64>($($argument),*);
        $check::<wavelane_sparse::c32>($($argument),*);
    }};
}
pub(crate) use in_every_type;

pub fn handle(device: &Device) -> Sparse {
    Sparse::with_options(&device.stream().unwrap(), testkit::options()).unwrap()
}

pub fn cpu() -> Sparse {
    handle(&Device::cpu())
}

/// Whether both the device and the host have 60 GiB.
pub fn is_roomy(sparse: &Sparse) -> bool {
    [sparse.stream().device(), &Device::cpu()]
        .iter()
        .all(|device| device.properties().global_memory > 60 << 30)
}

/// Whether it is a real GPU that no tool slows down.
pub fn is_quick_gpu(sparse: &Sparse) -> bool {
    !sparse.stream().device().is_cpu() && !testkit::is_slow(sparse.stream().device())
}

pub fn real_handles() -> Vec<Sparse> {
    testkit::real_devices().iter().map(handle).collect()
}

/// The real devices, and as many simulated GPUs as cover both wave sizes and both kinds of number.
pub fn handles<T: Field>() -> Vec<Sparse> {
    let simulated: &[_] = match T::TYPE {
        ElementType::F64 => &["gfx942", "gfx1100"],
        ElementType::C64 => &["gfx942"],
        ElementType::F32 => &["gfx1100"],
        _ => &[],
    };
    let is_wanted = |device: &&Device| testkit::has_turn(device, simulated);
    testkit::devices().iter().filter(is_wanted).map(handle).collect()
}

pub fn drawn<T: Field>(length: usize, seed: u64) -> Vec<T> {
    random(seed).take(length).collect()
}

pub fn dense<const N: usize>(rows: &[[f64; N]]) -> HostCsr<f64> {
    let positions = (0..rows.len()).flat_map(|i| (0..N).map(move |j| (i, j, rows[i][j])));
    HostCsr::from_triplets([rows.len(), N], positions.filter(|entry| entry.2 != 0.0)).unwrap()
}

pub fn diagonal(values: &[f64]) -> HostCsr<f64> {
    let triplets = values.iter().enumerate().map(|(i, &value)| (i, i, value));
    HostCsr::from_triplets([values.len(); 2], triplets).unwrap()
}

/// A Laplacian plus `shift`, with `drift` making it unsymmetric. It is scaled so unevenly that
/// Jacobi matters, and in a complex type by phases too.
pub fn model<T: Field>(side: u32, shift: f64, drift: f64) -> HostCsr<T> {
    let plain = Generator::Poisson2d(side).generate::<f64>().unwrap();
    let phase = if T::TYPE.is_complex() { 0.7 } else { 0.0 };
    let scale = |i: usize| c64::from_polar(1.0 + (i % 3) as f64, phase * i as f64);
    let triplets = plain.triplets().map(|(i, j, value)| {
        let value = value + [drift, shift, -drift][(i.cmp(&j) as isize + 1) as usize];
        (i, j, T::from_c64(scale(i) * scale(j).conj() * value))
    });
    HostCsr::from_triplets(plain.shape(), triplets).unwrap()
}

pub fn multiply<T: Field>(host: &HostCsr<T>, x: &[T]) -> Vec<T> {
    (0..host.shape()[0]).map(|row| T::from_c64(reference::product(host, x, row).value())).collect()
}

/// Applies an operator to an output that is full of NaN.
pub fn apply<T: Field>(sparse: &Sparse, operator: &dyn Operator<T>, x: &[T]) -> Vec<T> {
    let stream = sparse.stream();
    let mut y = stream.upload(&vec![T::from_f64(f64::NAN); operator.shape()[0]]).unwrap();
    operator.apply(sparse, stream.upload(x).unwrap().as_slice(), y.as_slice_mut()).unwrap();
    stream.download(&y).unwrap()
}

#[track_caller]
pub fn assert_close<T: Field>(found: &[T], expected: &[T], roundings: f64) {
    let largest = expected.iter().map(|value| value.to_c64().norm()).fold(0.0, f64::max);
    assert_eq!(found.len(), expected.len());
    for (i, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        let error = (found - expected).to_c64().norm();
        assert!(error <= roundings * T::EPSILON * largest, "{i} is {found:?}, not {expected:?}");
    }
}

/// A system to solve from zero.
pub struct Trial<'a, T> {
    pub sparse: &'a Sparse,
    pub host: &'a HostCsr<T>,
    pub b: &'a [T],
    pub stopping: Stopping,
}

impl<T: Field> Trial<'_, T> {
    /// Also checks that x is finite, and that the reported residual is the true one.
    #[track_caller]
    pub fn solve(
        &self,
        method: Method,
        preconditioner: Option<&dyn Operator<T>>,
    ) -> (Report, Vec<T>) {
        let (stream, a) = (self.sparse.stream(), self.sparse.upload(self.host).unwrap());
        let (b, mut x) = (stream.upload(self.b).unwrap(), stream.zeros(self.b.len()).unwrap());
        let mut solver = Solver::new(self.sparse, method, &a).unwrap().stopping(self.stopping);
        let report = match preconditioner {
            Some(given) => solver.preconditioner(given).unwrap().solve(&b, &mut x),
            None => solver.solve(&b, &mut x),
        };
        let (report, x) = (report.unwrap(), stream.download(&x).unwrap());
        let truly = reference::relative_residual(self.host, &x, self.b);
        let context =
            format!("{method} in {} on {}: {report:?}, truly {truly}", T::TYPE, stream.device());
        assert!(x.iter().all(|x| x.to_c64().is_finite()), "{context}");
        let agrees = (report.residual - truly).abs() <= 0.02 * truly + 100.0 * T::EPSILON;
        assert!(agrees || !truly.is_finite(), "{context}");
        (report, x)
    }

    #[track_caller]
    pub fn iterations(&self, method: Method, preconditioner: Option<&dyn Operator<T>>) -> usize {
        let (report, device) =
            (self.solve(method, preconditioner).0, self.sparse.stream().device());
        assert!(report.converged(), "{method} in {} on {device}: {report:?}", T::TYPE);
        report.iterations
    }
}

/// A tolerance that the type can meet with ease.
pub fn attainable<T: Field>() -> Stopping {
    Stopping::new().relative(if T::EPSILON < 1e-10 { 1e-8 } else { 1e-4 })
}
