//! What a call may cost beyond its kernel.

use testkit::Simulator;
use wavelane_blas::SummedInto;
use wavelane_blas::hal::Version;
use wavelane_blas::kcache::Cache;
use wavelane_blas::{Blas, Element, Float, Layout, Options, bf16};

use crate::blas_on;

#[test]
fn a_repeated_call_does_not_allocate() {
    fn check<T: Float + SummedInto<T>>(blas: &Blas, size: usize) {
        let (a, mut c) = (
            blas.stream().zeros::<T>(size * size).unwrap(),
            blas.stream().zeros(size * size).unwrap(),
        );
        let (a, one) = (a.matrix(size, size).unwrap(), T::Compute::from_f64(1.0));
        let mut call = || blas.gemm(one, a, a, one, c.matrix_mut(size, size).unwrap()).unwrap();
        call();
        assert_eq!(testkit::heap_allocations(|| (0..3).for_each(|_| call())), 0, "{blas:?}");
    }
    for device in testkit::gpus() {
        let blas = blas_on(&device.stream().unwrap());
        check::<f32>(&blas, 32);
        check::<bf16>(&blas, 32);
        check::<bf16>(&blas, 129);
    }
}

#[test]
fn two_hundred_new_shapes_compile_at_most_twelve_kernels() {
    fn compiled<T: SummedInto<T>>(device: &wavelane_blas::Device, transposes_a: bool) -> usize {
        let (stream, cache) = (device.stream().unwrap(), Cache::builder().build());
        let blas = Blas::with_options(&stream, Options::new().cache(cache.clone())).unwrap();
        let memory = stream.zeros::<T>(2048 * 2048).unwrap();
        let view = |layout: Layout<2>| memory.view(layout).unwrap().batched();
        let matrix = |rows, columns| view(Layout::column_major([rows, columns]));
        for shape in 0..200usize {
            // Sizes from 2 to 2048, spread by octave, and aligned in every other shape.
            let size = |salt: usize| {
                let size = 2 + (shape * salt * 7919 + salt) % (2046 >> (shape * salt / 3 % 8));
                size.next_multiple_of(if shape % 2 == 0 { 8 } else { 1 })
            };
            let (m, n, k) = (size(5), size(11), size(13));
            let a = if transposes_a { view(Layout::row_major([m, k])) } else { matrix(m, k) };
            // This loads the same kernels as a product, which would take the simulator minutes.
            assert!(blas.explain_gemm(a, matrix(k, n), matrix(m, n)).unwrap().chosen().is_some());
        }
        cache.stats().compiled
    }
    // The usual simulated devices are so small that these shapes would want every large tile.
    let (small, real): (Vec<_>, _) = testkit::gpus().into_iter().partition(testkit::is_simulated);
    let cards = (!small.is_empty())
        .then(|| Simulator::posing_as("mi300x,rx7900xtx,h100", Version::new(7, 0)));
    for device in real.into_iter().chain(cards.iter().flat_map(Simulator::devices)) {
        let counts = [
            compiled::<f32>(&device, false),
            compiled::<f64>(&device, false),
            compiled::<wavelane_blas::c32>(&device, false),
            compiled::<bf16>(&device, false),
            compiled::<bf16>(&device, true),
        ];
        println!("200 shapes on {device} compiled {counts:?} kernels in f32, f64, c32 and bf16");
        assert!(counts.iter().all(|count| (1..=12).contains(count)), "{counts:?} on {device}");
    }
}
