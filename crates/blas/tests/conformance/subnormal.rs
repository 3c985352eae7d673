//! Numbers that a reciprocal cannot hold, and that CDNA 2's matrix cores take for zero.

use testkit::assert_matches;
use wavelane_blas::kcache::verify::{Specimen, random};
use wavelane_blas::{
    Blas, Diagonal, Element, Epilogue, Field, Layout, Policy, Side, SummedInto, Triangle, bf16,
    c64, f16, reference,
};

use crate::handles;

#[test]
fn a_triangle_divided_by_itself_is_the_identity() {
    fn check<T: Field>(blas: &Blas, diagonal: f64) {
        let scaled =
            |by| Vec::from_iter((0..9).map(|i| T::from_f64(if i % 4 == 0 { by } else { 0.0 })));
        let stream = blas.stream();
        let [a, mut b] = [(); 2].map(|()| stream.upload(&scaled(diagonal)).unwrap());
        let (a, x) = (a.matrix(3, 3).unwrap(), b.matrix_mut(3, 3).unwrap());
        blas.trsm(Side::Left, Triangle::Lower, Diagonal::Stored, T::ONE, a, x).unwrap();
        assert_eq!(stream.download(&b).unwrap(), scaled(1.0), "{diagonal} on {}", stream.device());
    }
    for blas in handles() {
        for diagonal in [5e-324, 49.0, 1.7e308] {
            check::<f64>(&blas, diagonal);
            check::<c64>(&blas, diagonal);
        }
    }
}

#[test]
fn subnormal_inputs_of_16_bits_count() {
    fn check<T: SummedInto<f32>>(blas: &Blas, scales: [f64; 2]) {
        let (stream, side) = (blas.stream(), 96);
        // The last third of the depth is ordinary in one input and zero in the other.
        let [a, b] = [0, 1].map(|input| {
            let scale = |i: usize| if i % side < 64 { scales[input] } else { input as f64 };
            let values =
                random::<f64>(input as u64).enumerate().map(|(i, x)| T::from_f64(x * scale(i)));
            Specimen::from_values(stream, Layout::row_major([1, side, side]), values).unwrap()
        });
        let mut c = testkit::poisoned::<f32, 3>(stream, a.layout());
        let [one, zero] = [1.0, 0.0].map(T::Compute::from_f64);
        let [right, on_host] =
            [b.view(), b.initial()].map(|b| b.unwrap().permute([0, 2, 1]).unwrap());
        blas.gemm_ex(one, a.view().unwrap(), right, zero, c.view_mut().unwrap(), Epilogue::new())
            .unwrap();
        assert_matches(stream, &c, "tiny inputs", |at| {
            reference::gemm(a.initial().unwrap(), on_host, at)
        });
    }
    testkit::repeat_on("gfx90a");
    for blas in handles().iter().filter(|blas| testkit::has_turn(blas.stream().device(), &[])) {
        let is_simulated = testkit::is_simulated(blas.stream().device());
        let on_matrix_cores = blas.with_policy(Policy::new().only("matrix-cores"));
        let blas = if is_simulated { &on_matrix_cores } else { blas };
        check::<f16>(blas, [3e-5, 100.0]);
        check::<f16>(blas, [1.0, 1.0]);
        check::<bf16>(blas, [5e-39, 1e30]);
        check::<bf16>(blas, [1e-19, 1e-20]);
    }
}
