//! That each method finds the solution, on its own and inside another.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use testkit::heap_allocations;
use wavelane_sparse::hal::{Allocator, DevicePtr};
use wavelane_sparse::{
    Amg, Buffer, Device, Double, Error, Field, HostCsr, Jacobi, Method, Operator, Result,
    SinglePrecision, Slice, SliceMut, Solver, Sparse, Stopping, Stream, c64, reference,
};

use crate::kit::{Trial, attainable, cpu, dense, drawn, handles, in_every_type, model};

pub const KRYLOV: &[Method] = Method::ALL.split_last().unwrap().1;

/// Hides all but `apply`, as a user's own operator would.
pub struct Opaque<O>(pub O);

impl<T: Field, O: Operator<T>> Operator<T> for Opaque<O> {
    fn shape(&self) -> [usize; 2] {
        self.0.shape()
    }

    fn apply(&self, sparse: &Sparse, x: Slice<'_, T>, y: SliceMut<'_, T>) -> Result<()> {
        self.0.apply(sparse, x, y)
    }
}

/// Large enough for several blocks, and on a real device for several turns of each.
fn side(sparse: &Sparse) -> u32 {
    let device = sparse.stream().device();
    if testkit::is_slow(device) || device.is_cpu() { 17 } else { 500 }
}

#[test]
fn every_method_converges_as_on_the_cpu() {
    fn check<T: Field>() {
        for (sparse, &method) in
            handles::<T>().iter().flat_map(|s| KRYLOV.iter().map(move |m| (s, m)))
        {
            let host =
                model::<T>(side(sparse), 3.0, if method.needs_hermitian() { 0.0 } else { 0.5 });
            let b = drawn(host.shape()[0], 1);
            let counts = |sparse| {
                let trial = Trial { sparse, host: &host, b: &b, stopping: attainable::<T>() };
                let jacobi = Jacobi::new(sparse, &host).unwrap();
                [None, Some(&jacobi as &dyn Operator<T>)]
                    .map(|given| trial.iterations(method, given))
            };
            let (on_cpu, context) = (cpu(), format!("{method} in {}", T::TYPE));
            let (found, expected) = (counts(sparse), counts(&on_cpu));
            assert!(found[1] < found[0], "{context}: {found:?}");
            let is_near = |i: usize| found[i].abs_diff(expected[i]) <= 1 + expected[i] / 8;
            assert!(is_near(0) && is_near(1), "{context}: {found:?}, and {expected:?} on the CPU");
        }
    }
    in_every_type!(check());
}

#[test]
fn without_restarts_minres_cr_and_gmres_are_one_method_even_when_indefinite() {
    let (host, b) = (model::<c64>(4, -3.3, 0.0), drawn(16, 1));
    for sparse in handles::<c64>() {
        let mut trial = Trial { sparse: &sparse, host: &host, b: &b, stopping: Stopping::new() };
        assert!(trial.iterations(Method::Minres, None) <= 20);
        trial.stopping = trial.stopping.max_iterations(7);
        let [minres, gmres, cr] =
            [Method::Minres, Method::Gmres, Method::Cr].map(|m| trial.solve(m, None).0.residual);
        assert!((minres / gmres - 1.0).abs() < 1e-9, "{minres} and {gmres}");
        assert!((cr / gmres - 1.0).abs() < 1e-6, "{cr} and {gmres}");
    }
}

#[test]
fn bicgstab_restarts_on_breakdown() {
    // The first breaks down at once, and the second after an iteration.
    let swap = dense(&[[0.0, 1.0], [1.0, 0.0]]);
    let cycle = dense(&[[1.0, 0.0, 1.0], [1.0, 1.0, 0.0], [0.0, 1.0, 1.0]]);
    for sparse in handles::<f64>() {
        for (host, b) in [(&swap, &[1.0, 0.0][..]), (&cycle, &[1.0, 0.0, 0.0])] {
            let trial = Trial { sparse: &sparse, host, b, stopping: Stopping::new() };
            assert!(trial.iterations(Method::BiCgStab, None) <= 5);
        }
    }
}

#[test]
fn bicgstabl_converges_where_imaginary_eigenvalues_stall_bicgstab() {
    // Nearly skew: each pair of unknowns turns at a rate of its own.
    let turn = |i: usize| (i, i ^ 1, (1.0 + (i / 2) as f64 / 20.0) * [1.0, -1.0][i % 2]);
    let entries = (0..200).flat_map(|i| [(i, i, 1e-3), turn(i)]);
    let (sparse, host) = (cpu(), HostCsr::from_triplets([200; 2], entries).unwrap());
    let stopping = Stopping::new().max_iterations(200);
    let trial = Trial { sparse: &sparse, host: &host, b: &drawn(200, 1), stopping };
    assert!(!trial.solve(Method::BiCgStab, None).0.converged());
    assert!(trial.iterations(Method::BiCgStabL, None) <= 100);
}

#[test]
fn idr_and_bicgstabl_take_any_depth() {
    fn check<T: Field>() {
        for sparse in handles::<T>() {
            let (stream, host) = (sparse.stream(), model::<T>(17, 3.0, 0.5));
            let (a, jacobi) = (sparse.upload(&host).unwrap(), Jacobi::new(&sparse, &host).unwrap());
            let b = drawn::<T>(host.shape()[0], 1);
            let iterations = |method, depth| {
                let solver = Solver::new(&sparse, method, &a).unwrap().stopping(attainable::<T>());
                let solver = solver.shadow_space(depth).unwrap().order(depth).unwrap();
                let mut x = stream.zeros(b.len()).unwrap();
                let mut solver = solver.preconditioner(&jacobi).unwrap();
                let report = solver.solve(&stream.upload(&b).unwrap(), &mut x).unwrap();
                let truly = reference::relative_residual(&host, &stream.download(&x).unwrap(), &b);
                assert!(
                    report.converged() && truly < 2e-4,
                    "{method} {depth}: {report:?}, {truly}"
                );
                report.iterations
            };
            // In products before the last iteration, each is about as good as BiCGStab.
            let most = 3 * iterations(Method::BiCgStab, 1);
            for depth in [1, 3, 5, 8] {
                let products = [
                    iterations(Method::Idr, depth),
                    2 * depth * (iterations(Method::BiCgStabL, depth) - 1),
                ];
                assert!(products.iter().all(|&it| it <= most), "{depth}: {products:?} of {most}");
            }
        }
    }
    check::<f32>();
    check::<c64>();
}

#[test]
fn qmrcgstab_smooths_the_spikes_of_bicgstab() {
    let (sparse, host) = (cpu(), model::<f64>(24, 0.0, 0.2));
    let (a, b) = (sparse.upload(&host).unwrap(), drawn::<f64>(576, 1));
    let [rough, smooth] = [Method::BiCgStab, Method::QmrCgStab].map(|method| {
        let (mut least, mut rise, mut x) = (f64::INFINITY, 1f64, vec![0.0; 576]);
        let mut solver = Solver::new(&sparse, method, &a).unwrap();
        let report = solver.solve_with(&b[..], &mut x[..], |progress| {
            least = least.min(progress.residual);
            rise = rise.max(progress.residual / least);
            ControlFlow::Continue(())
        });
        assert!(report.unwrap().converged(), "{method}");
        rise
    });
    assert!(smooth < 3.0 && rough > 5.0 * smooth, "{smooth} and {rough}");
}

#[test]
fn solvers_and_the_callers_operators_nest() {
    let (host, b) = (model::<f64>(8, 0.5, 0.0), drawn(64, 1));
    for sparse in handles::<f64>() {
        let trial = Trial { sparse: &sparse, host: &host, b: &b, stopping: Stopping::new() };
        let jacobi = Jacobi::new(&sparse, &host).unwrap();
        let fused = trial.iterations(Method::Cg, Some(&jacobi));
        for method in [Method::Cg, Method::SingleReductionCg, Method::FlexibleCg] {
            assert!(trial.iterations(method, Some(&Opaque(&jacobi))).abs_diff(fused) <= 1);
        }
        let inner =
            Solver::new(&sparse, Method::Cg, Opaque(sparse.upload(&host).unwrap())).unwrap();
        let inner = inner.preconditioner(&jacobi).unwrap().stopping(Stopping::new().relative(0.05));
        for method in [Method::FlexibleCg, Method::FlexibleGmres, Method::Refinement] {
            assert!(trial.iterations(method, Some(&inner)) <= 7, "{method}");
        }
    }
}

#[test]
fn refinement_reaches_double_precision_from_single() {
    fn check<T: Double>() {
        // A right-hand side far below the range of single precision.
        let b: Vec<_> = drawn::<T>(64, 1).into_iter().map(|b| b * T::from_f64(1e-60)).collect();
        let host = model::<T>(8, 0.5, 0.0);
        for sparse in handles::<T::Single>() {
            let inner = Solver::new(
                &sparse,
                Method::Cg,
                sparse.upload(&host.map(T::to_single).unwrap()).unwrap(),
            );
            let inner = SinglePrecision::new(&sparse, inner.unwrap().stopping(attainable::<f32>()))
                .unwrap();
            let trial = Trial {
                sparse: &sparse,
                host: &host,
                b: &b,
                stopping: Stopping::new().relative(1e-13),
            };
            assert!(trial.iterations(Method::Refinement, Some(&inner)) <= 4);
        }
    }
    check::<f64>();
    check::<c64>();
}

#[test]
fn a_second_solve_allocates_nothing_and_repeats_the_first() {
    let (host, b) = (model::<f64>(13, 0.0, 0.0), drawn::<f64>(169, 1));
    for sparse in handles::<f64>().iter().take(2) {
        // Its buffers are counted, and so kept apart from those of other tests.
        let counter = Arc::new(Counter::new(sparse.stream()));
        let counted = sparse.stream().with_allocator(counter.clone());
        let sparse = Sparse::with_options(&counted, testkit::options()).unwrap();
        let (a, amg) = (sparse.upload(&host).unwrap(), Amg::new(&sparse, &host).unwrap());
        let (b, mut x) = (counted.upload(&b).unwrap(), counted.zeros(169).unwrap());
        for &method in KRYLOV {
            let solver = Solver::new(&sparse, method, &a).unwrap().restart(5).unwrap();
            let mut solver = solver.preconditioner(&amg).unwrap();
            let mut solve = || {
                counted.fill_zero(&mut x).unwrap();
                solver.solve(&b, &mut x).unwrap()
            };
            let (first, buffers) = (solve(), counter.allocations());
            let on_heap = heap_allocations(|| assert!(first.converged() && solve() == first));
            assert_eq!(counter.allocations(), buffers, "{method}");
            // A GPU's driver has its own use for the heap.
            assert!(on_heap == 0 || !counted.device().is_cpu(), "{method}: {on_heap}");
        }
    }
}

/// Hands out the memory of buffers that it keeps until it is dropped.
struct Counter(Stream, Mutex<Vec<Buffer<u8>>>);

impl Counter {
    fn new(stream: &Stream) -> Self {
        Self(stream.device().stream().unwrap(), Default::default())
    }

    fn allocations(&self) -> usize {
        self.1.lock().unwrap().len()
    }
}

// SAFETY: each block is a buffer of its own, which lives as long as the allocator.
unsafe impl Allocator for Counter {
    fn allocate(&self, _: &Device, bytes: usize) -> Option<DevicePtr> {
        let block = self.0.zeros::<u8>(bytes).ok()?;
        self.0.synchronize().ok()?;
        let address = block.as_slice().access().address();
        self.1.lock().unwrap().push(block);
        Some(address)
    }

    unsafe fn free(&self, _: &Device, _: DevicePtr, _: usize) {}
}

#[test]
fn bad_input_names_its_cause() {
    for sparse in handles::<f64>() {
        let (stream, wide) = (sparse.stream(), sparse.upload(&dense(&[[1.0, 2.0]])).unwrap());
        let error = Solver::new(&sparse, Method::Cg, &wide).unwrap_err();
        assert_eq!(error.to_string(), "invalid matrix: it is 1 × 2, and must be square");
        let a = sparse.upload(&dense(&[[2.0]])).unwrap();
        let new = || Solver::new(&sparse, Method::Gmres, &a).unwrap();
        assert!(matches!(new().preconditioner(&wide), Err(Error::Shape { .. })));
        assert!(new().shadow_space(9).is_err() && new().order(0).is_err());
        assert!(new().restart(0).is_err() && "qmr".parse::<Method>().is_err());

        let (b, mut x) = (stream.upload(&[4.0, 4.0]).unwrap(), stream.zeros(1).unwrap());
        assert!(matches!(
            new().solve(&b, &mut x),
            Err(Error::Shape { what: "the length of b", .. })
        ));
        for stopping in [Stopping::new().relative(f64::NAN), Stopping::new().divergence(0.5)] {
            let outcome = new().stopping(stopping).solve(b.slice(1..).unwrap(), &mut x);
            assert!(matches!(outcome, Err(Error::Invalid { .. })));
        }
    }
}
