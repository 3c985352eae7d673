//! Faults that other BLAS libraries have had. More are tested beside their subjects: a stream that
//! changes in `handle`, batches past 65,535 in `batches`, `nrm2`'s range in `level1`, and an
//! unlisted GPU in the command line's tests.

use testkit::{Simulator, operand};
use wavelane_blas::kcache::Cache;
use wavelane_blas::{Blas, Device, Diagonal, Layout, List, Options, Side, Triangle, c64};

use crate::{blas_on, handles};

fn is_slow(blas: &Blas) -> bool {
    testkit::is_slow(blas.stream().device())
}

#[test]
fn a_small_fixed_workspace_does_not_stop_a_batched_solve() {
    for mut blas in handles() {
        let (batch, n) = if is_slow(&blas) { (3, 70) } else { (20, 425) };
        blas.set_workspace_size(64).unwrap();
        let ones = vec![1.0f64; batch * n * n];
        let (a, mut b) =
            (blas.stream().upload(&ones).unwrap(), blas.stream().upload(&ones).unwrap());
        let (a_view, b_view) = (a.view([batch, n, n]).unwrap(), b.view_mut([batch, n, n]).unwrap());
        blas.trsm(Side::Left, Triangle::Lower, Diagonal::Stored, 1.0, a_view, b_view).unwrap();
        let first_rows =
            Vec::from_iter((0..ones.len()).map(|index| f64::from(index % (n * n) < n)));
        assert!(blas.stream().download(&b).unwrap() == first_rows);
    }
}

#[test]
fn syrk_leaves_the_other_triangle_of_a_shared_array_alone() {
    for blas in handles() {
        let (a, mut array) = (
            blas.stream().upload(&[1.0f64; 12]).unwrap(),
            blas.stream().upload(&[-1.0; 54]).unwrap(),
        );
        for (triangle, alpha, left) in [(Triangle::Lower, 1.0, 0), (Triangle::Upper, 2.0, 2)] {
            let c = array.matrix_mut(6, 9).unwrap().block(.., left..left + 6).unwrap();
            blas.syrk(triangle, alpha, a.matrix(6, 2).unwrap(), 0.0, c).unwrap();
        }
        let expected = Layout::row_major([6, 9]).indices().map(|[i, j]| match j {
            _ if j <= i => 2.0,
            _ if (i + 2..8).contains(&j) => 4.0,
            _ => -1.0,
        });
        assert_eq!(blas.stream().download(&array).unwrap(), Vec::from_iter(expected));
    }
}

fn square_listed_members(blas: &Blas, count: usize) {
    let stream = blas.stream();
    let numbers = Vec::from_iter((0..count).map(|i| (i % 1000) as f32));
    let (inputs, mut outputs) =
        (stream.upload(&numbers).unwrap(), stream.zeros::<f32>(count).unwrap());
    let a = List::new(stream, (0..count).map(|i| inputs.slice(i..).unwrap().view([1, 1]).unwrap()))
        .unwrap();
    blas.gemm(1.0, &a, &a, 0.0, outputs.view_mut([count, 1, 1]).unwrap()).unwrap();
    assert!(stream.download(&outputs).unwrap().into_iter().eq(numbers.iter().map(|x| x * x)));
}

#[test]
fn a_long_list_needs_little_stack_and_one_launch() {
    let on_a_small_stack = std::thread::Builder::new().stack_size(512 << 10);
    let real = Vec::from_iter(handles().into_iter().filter(|blas| !is_slow(blas)));
    let run = move || real.iter().for_each(|blas| square_listed_members(blas, 500_000));
    on_a_small_stack.spawn(run).unwrap().join().unwrap();

    let simulator = Simulator::private();
    simulator.fail_launch(1);
    square_listed_members(&blas_on(&simulator.device().stream().unwrap()), 300);
}

#[test]
fn a_tiny_output_shares_its_long_sums_across_the_device() {
    for blas in testkit::gpus().iter().map(|device| blas_on(&device.stream().unwrap())) {
        let depth = if is_slow(&blas) { 50_000 } else { 8_000_000 };
        let (ones, mut c) = (
            blas.stream().upload(&vec![1.0f64; 2 * depth]).unwrap(),
            blas.stream().zeros(2).unwrap(),
        );
        let (a, b) = (ones.matrix(depth, 2).unwrap().t(), ones.matrix(depth, 1).unwrap());
        let explanation = blas.explain_gemm(a, b, c.matrix(2, 1).unwrap()).unwrap();
        let solver = explanation.chosen().unwrap();
        assert!(solver == "deep" || solver.ends_with("split-k"), "{solver}");
        blas.gemm(1.0, a, b, 0.0, c.matrix_mut(2, 1).unwrap()).unwrap();
        assert_eq!(blas.stream().download(&c).unwrap(), [depth as f64; 2]);
    }
}

#[test]
fn a_warm_up_loads_only_the_kernels_of_its_calls_and_leaves_nothing_to_wait_for() {
    for device in testkit::gpus().iter().take(1).chain([&Device::cpu()]) {
        let (stream, cache) = (device.stream().unwrap(), Cache::builder().build());
        let blas = Blas::with_options(&stream, Options::new().cache(cache.clone())).unwrap();
        let (a, mut c) = (operand::<f32, 2>(&stream, [9, 9].into(), 1), stream.zeros(81).unwrap());
        let mut calls = |blas: &Blas| {
            blas.symm(
                Side::Left,
                Triangle::Upper,
                1.0,
                a.view()?,
                a.view()?,
                0.0,
                c.matrix_mut(9, 9)?,
            )?;
            Ok(stream.download(&c)?.iter().any(|&value| value != 0.0))
        };
        blas.warm_up(|blas| calls(blas).map(|has_computed| assert!(!has_computed))).unwrap();
        let state = || (cache.stats().compiled, blas.workspace().size());
        let warm = state();
        assert_eq!(warm, if device.is_cpu() { (0, 0) } else { (2, 81 * 4) });
        assert_eq!((calls(&blas), state()), (Ok(true), warm));
    }
}

#[test]
fn a_zero_beta_discards_nan() {
    for blas in handles() {
        let zeros = blas.stream().zeros::<c64>(25).unwrap();
        let mut y = blas.stream().upload(&[c64::new(f64::NAN, f64::NAN); 5]).unwrap();
        let (a, x) = (zeros.matrix(5, 5).unwrap(), zeros.slice(..5).unwrap());
        blas.gemv(c64::ONE, a.t(), x, c64::ZERO, &mut y).unwrap();
        assert_eq!(blas.stream().download(&y).unwrap(), [c64::ZERO; 5]);
    }
}

#[cfg(unix)]
#[test]
fn a_child_of_fork_multiplies_on_the_cpu() {
    let stream = wavelane_blas::Device::cpu().stream().unwrap();
    let blas = wavelane_blas::Blas::new(&stream).unwrap();
    let ones = stream.upload(&vec![1.0f32; 600 * 600]).unwrap();
    let multiply = || {
        for [m, n, k] in [[300, 300, 300], [100, 100, 100], [600, 1, 600]] {
            let mut c = stream.zeros(m * n).unwrap();
            let (a, b) = (ones.matrix(m, k).unwrap(), ones.matrix(k, n).unwrap());
            blas.gemm(1.0, a, b, 0.0, c.matrix_mut(m, n).unwrap()).unwrap();
            assert_eq!(stream.download(&c).unwrap(), vec![k as f32; m * n]);
        }
    };
    multiply();
    assert!(testkit::passes_in_child(multiply));
}
