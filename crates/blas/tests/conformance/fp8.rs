//! Products of 8-bit floats, with their scales.

use testkit::{Arrangement, applicable, assert_matches, has_turn, is_slow, operand};
use wavelane_blas::kcache::verify::{Expected, value_at};
use wavelane_blas::{
    Blas, Element, Epilogue, Error, Policy, Problem, SummedInto, bf16, f8e4m3, f8e4m3fnuz, f8e5m2,
    f8e5m2fnuz, f16,
};

use crate::handles;

fn check<T: SummedInto<U, Compute = f32>, U: Element>(
    simulated: &[&str],
    order: [usize; 3],
    has_many_scales: [bool; 2],
) {
    for blas in handles().iter().filter(|blas| has_turn(blas.stream().device(), simulated)) {
        let (stream, is_slow) = (blas.stream(), is_slow(blas.stream().device()));
        let [m, n, k] = if is_slow { [70, 24, 290] } else { [512, 259, 1100] };
        let a = operand::<T, 3>(stream, Arrangement::packed(order).of([2, m, k]), 1);
        let b = operand::<T, 3>(stream, Arrangement::packed([1, 2, 0]).of([2, k, n]), 2);
        let mut c = operand::<U, 3>(stream, Arrangement::packed(order).of([2, m, n]), 3);
        let scales = [0, 1].map(|axis| {
            let count = if has_many_scales[axis] { [m, n][axis] } else { 1 };
            operand::<f32, 1>(stream, [count].into(), 4 + axis as u64)
        });
        let bias = operand::<U, 1>(stream, [m].into(), 6);
        let epilogue = Epilogue::new()
            .scale_per_row(scales[0].view().unwrap())
            .scale_per_column(scales[1].view().unwrap())
            .bias_per_row(bias.view().unwrap());
        let sums = Vec::from_iter(c.layout().indices().map(|[member, row, column]| {
            let (a, b, mut sum) = (a.initial().unwrap(), b.initial().unwrap(), Expected::default());
            for depth in 0..k {
                sum.add_product(
                    value_at(&a, [member, row, depth]),
                    value_at(&b, [member, depth, column]),
                );
            }
            let scale = |axis: usize, line: usize| {
                value_at(
                    &scales[axis].initial().unwrap(),
                    [line * usize::from(has_many_scales[axis])],
                )
            };
            let old = value_at(&c.initial().unwrap(), [member, row, column]);
            let mut sum = sum.blend(2.0 * scale(0, row) * scale(1, column), -1.0, old);
            sum.add_product(1.0, value_at(&bias.initial().unwrap(), [row]));
            sum
        }));

        let (a, b) = (a.view().unwrap(), b.view().unwrap());
        let solvers = applicable(blas.explain_gemm::<T, U>(a, b, c.view().unwrap()).unwrap());
        let is_wanted =
            |name: &&String| !is_slow || name.contains("/64x64") || name.ends_with("r/128x256");
        for solver in solvers.iter().filter(is_wanted) {
            c.restore().unwrap();
            let forced = blas.with_policy(Policy::new().only(solver));
            forced.gemm_ex::<T, U>(2.0, a, b, -1.0, c.view_mut().unwrap(), epilogue).unwrap();
            let error = if solver.starts_with("hopper") { 1.0 / 4096.0 } else { 0.0 };
            assert_matches(stream, &c, solver, |[member, row, column]| {
                sums[(member * m + row) * n + column].within(error)
            });
        }
    }
}

#[test]
fn every_kind_takes_a_scale_for_each_line_or_for_all() {
    check::<f8e4m3, bf16>(&["sm_90a", "gfx1100"], [2, 1, 0], [true, true]);
    check::<f8e4m3fnuz, f32>(&["gfx942"], [1, 2, 0], [true, false]);
    check::<f8e5m2, f32>(&[], [1, 2, 0], [false, true]);
    check::<f8e5m2fnuz, f16>(&[], [2, 1, 0], [false, false]);
}

#[test]
fn scales_need_fp8_and_the_right_length() {
    let blas = &handles()[0];
    let stream = blas.stream();
    let (bytes, halves) = (stream.zeros::<f8e4m3>(9).unwrap(), stream.zeros::<f16>(9).unwrap());
    let (scales, mut c) = (stream.zeros::<f32>(2).unwrap(), stream.zeros::<f32>(9).unwrap());
    let epilogue = Epilogue::new().scale_per_column(&scales);
    let a = bytes.matrix(3, 3).unwrap();
    let error = blas.gemm_ex(1.0, a, a, 0.0, c.matrix_mut(3, 3).unwrap(), epilogue).unwrap_err();
    assert!(error.to_string().contains("the length of the scales"), "{error}");
    let a = halves.matrix(3, 3).unwrap();
    let outcome = blas.gemm_ex(1.0, a, a, 0.0, c.matrix_mut(3, 3).unwrap(), epilogue);
    assert!(matches!(outcome, Err(Error::Invalid { field: "scales", .. })));
}

#[test]
fn hopper_takes_a_product_that_is_no_batch() {
    let is_hopper =
        |blas: &&Blas| blas.stream().device().properties().architecture.processor() == "sm_90a";
    for blas in handles().iter().filter(is_hopper) {
        let [a, b] =
            [[2, 1, 0], [1, 2, 0]].map(|order| Arrangement::packed(order).of([1, 256, 256]));
        let problems = [Problem::gemm::<f8e4m3, bf16>(a, b, b), Problem::gemm::<i8, i32>(a, b, b)];
        for problem in problems {
            let solutions = blas.solutions(&problem.unwrap()).unwrap();
            assert!(solutions.iter().any(|it| it.solver.starts_with("hopper")), "{solutions:?}");
        }
    }
}
