//! Very many equal terms, whose roundings all go one way.

use wavelane_dnn::kcache::verify::Expected;
use wavelane_dnn::{
    Convolution, Direction, Dnn, Element, Float, Layout, Normalization, NormalizationGradients,
    Operand, Policy, Pooling, Problem, Softmax, Statistics, f16,
};

use crate::case::handles_for;

#[track_caller]
fn assert_all<T: Element>(dnn: &Dnn, what: &str, found: &[T], right: f64, terms: usize) {
    let expected = Expected::of_sum(right, right, terms);
    let wrong = found.iter().find(|found| !expected.admits::<T>(found.to_c64()));
    assert!(wrong.is_none(), "{what} on {}: {wrong:?}, not {right}", dnn.stream().device());
}

/// `x` and `w` give every output all its terms.
fn check_convolution<T: Float + Operand<Output = T>>(
    dnn: &Dnn,
    direction: Direction,
    [x, w]: [[usize; 4]; 2],
    terms: usize,
) {
    let (stream, convolution) = (dnn.stream(), Convolution::new().groups(x[1] / w[1]));
    let layouts = [x, w, convolution.output_shape(x, w).unwrap()].map(Layout::channels_last);
    let ([a, b], result) = direction.arrange(layouts);
    let values = [0.01, 0.03].map(T::from_f64);
    let [left, right] = [(a, values[0]), (b, values[1])]
        .map(|(layout, value)| stream.upload(&vec![value; layout.len()]).unwrap());
    let sum = values[0].to_f64() * values[1].to_f64() * terms as f64;
    let problem = Problem::new::<T, 4>(direction, &convolution, layouts[0], layouts[1], layouts[2]);
    let call = match direction {
        Direction::Forward => Dnn::forward::<T, 4>,
        Direction::BackwardData => Dnn::backward_data,
        Direction::BackwardWeights => Dnn::backward_weights,
    };
    let solutions = dnn.solutions(&problem.unwrap()).unwrap();
    // Past a few million terms, the slowest solvers would take minutes.
    let is_quick = |solution: &&wavelane_dnn::Solution| solution.time.as_secs_f64() < 0.3;
    let mut solvers = Vec::from_iter(solutions[1..].iter().filter(is_quick).map(|it| &it.solver));
    if testkit::is_slow(stream.device()) {
        solvers.retain(|solver| solver.contains("64x64") || solver.ends_with("general"));
    }
    for solver in solvers.into_iter().chain([&solutions[0].solver]) {
        let (dnn, mut output) =
            (dnn.with_policy(Policy::new().only(solver)), stream.zeros(result.len()).unwrap());
        let (a, b) = (left.view(a).unwrap(), right.view(b).unwrap());
        call(&dnn, &convolution, a, b, output.view_mut(result).unwrap()).unwrap();
        assert_all(&dnn, solver, &stream.download(&output).unwrap(), sum, terms);
    }
}

#[test]
fn through_convolutions() {
    fn check<T: Float + Operand<Output = T>>() {
        for dnn in handles_for(T::TYPE) {
            let terms = testkit::long_sum_terms(dnn.stream().device());
            let images = [terms / 10_000, 2, 100, 100];
            for filter in [[2, 2, 1, 1], [2, 1, 1, 1]] {
                check_convolution::<T>(&dnn, Direction::BackwardWeights, [images, filter], terms);
            }
            let deep = [1, terms, 1, 1];
            check_convolution::<T>(&dnn, Direction::Forward, [deep; 2], terms);
            check_convolution::<T>(
                &dnn,
                Direction::BackwardData,
                [[1; 4], [terms, 1, 1, 1]],
                terms,
            );
        }
    }
    check::<f32>();
    check::<f16>();
}

/// These sums are short enough for one block to take whole, and too long for one accumulator.
#[test]
fn through_convolutions_of_everyday_sizes() {
    fn check<T: Float + Operand<Output = T>>() {
        for dnn in handles_for(T::TYPE) {
            let sizes: &[usize] =
                if testkit::is_slow(dnn.stream().device()) { &[256] } else { &[80, 256, 1024] };
            for &size in sizes {
                let forward = [[2, size, 4, 4], [8, size, 3, 3]];
                check_convolution::<T>(&dnn, Direction::Forward, forward, 9 * size);
                let data = [[2, 8, 4, 4], [8 * size, 8, 1, 1]];
                check_convolution::<T>(&dnn, Direction::BackwardData, data, 8 * size);
                let weights = [[size / 4, 8, 8, 8], [8, 8, 3, 3]];
                check_convolution::<T>(&dnn, Direction::BackwardWeights, weights, 9 * size);
            }
            check_convolution::<T>(
                &dnn,
                Direction::Forward,
                [[1, 4, 49, 49], [4, 1, 47, 47]],
                47 * 47,
            );
        }
    }
    check::<f32>();
    check::<f64>();
}

#[test]
fn through_layers() {
    for dnn in handles_for(f32::TYPE) {
        let stream = dnn.stream();
        let terms = testkit::long_sum_terms(stream.device());
        let (tenth, count) = (f64::from(0.1f32), terms as f64);
        let tenths = stream.upload(&vec![0.1f32; terms]).unwrap();
        let mut many = stream.zeros::<f32>(terms).unwrap();
        let [mut one, mut other] = [(); 2].map(|()| stream.zeros::<f32>(1).unwrap());
        let check = |what, found: &_, right| {
            let found: Vec<f32> = stream.download::<f32>(found).unwrap();
            assert_all(&dnn, what, &[found[0], found[found.len() - 1]], right, terms);
        };
        let (line, single) = ([1, 1, terms], [1; 3]);
        let x = tenths.view(line).unwrap();

        dnn.backward_bias(x, &mut one).unwrap();
        check("the bias gradient", &one, tenth * count);
        dnn.pool(&Pooling::average([terms]), x, one.view_mut(single).unwrap()).unwrap();
        check("pooling", &one, tenth);
        let everywhere = Pooling::average([terms]).stride([1]).padding([terms - 1]);
        dnn.pool_backward(&everywhere, x, None, one.view_mut(single).unwrap()).unwrap();
        check("pooling's gradient", &one, tenth * count);
        dnn.softmax(Softmax::along(2), x, many.view_mut(line).unwrap()).unwrap();
        check("softmax", &many, 1.0 / count);
        dnn.softmax_backward(Softmax::along(2), x, x, many.view_mut(line).unwrap()).unwrap();
        dnn.scale(-1.0, many.view_mut(line).unwrap()).unwrap();
        check("softmax's gradient", &many, tenth * (tenth * tenth * count - tenth));

        // The first differs, so that sums about it are long too.
        let mut values = vec![0.1f32; terms];
        values[0] = 0.0;
        let mostly = stream.upload(&values).unwrap();
        dnn.batch_statistics(mostly.view(line).unwrap(), &mut one, &mut other, None).unwrap();
        check("the mean", &one, tenth * (1.0 - 1.0 / count));
        let [zero, unit] = [0.0f32, 1.0].map(|value| stream.upload(&[value]).unwrap());
        let (zero, unit) = (zero.as_slice(), unit.as_slice());
        let known =
            Normalization { scale: unit, shift: zero, mean: zero, variance: unit, epsilon: 0.0 };
        let gradients = NormalizationGradients {
            x: many.view_mut(line).unwrap(),
            scale: one.as_slice_mut(),
            shift: other.as_slice_mut(),
        };
        dnn.batch_norm_backward(known, Statistics::Frozen, x, x, gradients).unwrap();
        check("the scale's gradient", &one, tenth * tenth * count);
        check("the shift's gradient", &other, tenth * count);
    }
}

#[test]
fn a_line_of_billions_takes_several_launches() {
    let is_real_gpu =
        |dnn: &Dnn| !dnn.stream().device().is_cpu() && !testkit::is_slow(dnn.stream().device());
    let Some(dnn) = handles_for(f32::TYPE).into_iter().find(is_real_gpu) else {
        return testkit::skip("it needs a real GPU");
    };
    let (stream, shape) = (dnn.stream(), [5, 1, (1 << 30) + 1]);
    let (values, mut sum) =
        (stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0]).unwrap(), stream.zeros(1).unwrap());
    let repeated = values.view(Layout { offset: 0, shape, strides: [1, 0, 0] }).unwrap();
    dnn.backward_bias(repeated, &mut sum).unwrap();
    assert_all::<f32>(
        &dnn,
        "the sum",
        &stream.download(&sum).unwrap(),
        15.0 * shape[2] as f64,
        1000,
    );
}
