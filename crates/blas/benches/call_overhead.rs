//! What a call costs on the host, on the best device.
#![allow(missing_docs, reason = "criterion's macros make public items")]

use criterion::{Criterion, criterion_group, criterion_main};
use wavelane_blas::{Blas, Device, Policy};

const SIDE: usize = 32;

fn calls(criterion: &mut Criterion) {
    let stream = Device::best().unwrap().stream().unwrap();
    let blas = Blas::new(&stream).unwrap();
    let (a, mut c) =
        (stream.upload(&[0.5f32; SIDE * SIDE]).unwrap(), stream.zeros(SIDE * SIDE).unwrap());
    let mut group = criterion.benchmark_group(stream.device().id().to_string());

    group.bench_function("gemm 32", |bencher| {
        let a = a.matrix(SIDE, SIDE).unwrap();
        bencher.iter(|| blas.gemm(1.0, a, a, 0.0, c.matrix_mut(SIDE, SIDE).unwrap()).unwrap());
    });
    group.bench_function("axpy 1024", |bencher| {
        bencher.iter(|| blas.axpy(1.0, &a, &mut c).unwrap())
    });
    group.bench_function("dot 1024", |bencher| bencher.iter(|| blas.dot(&a, &a).unwrap()));
    group.bench_function("zeros 1024", |bencher| {
        bencher.iter(|| stream.zeros::<f32>(1024).unwrap())
    });
    group.bench_function("handle", |bencher| bencher.iter(|| Blas::new(&stream).unwrap()));
    group.bench_function("policy", |bencher| bencher.iter(|| blas.with_policy(Policy::new())));
    group.finish();
}

criterion_group!(benches, calls);
criterion_main!(benches);
