//! Ranks, known values, the bias gradient, and errors.

use testkit::{Simulator, assert_matches, operand, poisoned};
use wavelane_dnn::hal::ElementType::F32;
use wavelane_dnn::reference::{activated, slope};
use wavelane_dnn::{Convolution, Direction, Epilogue, Error, Layout, Problem, hal, reference};

use crate::case::{Case, NCHW, handles_for};

#[test]
fn one_spatial_axis_in_every_direction() {
    let convolution = Convolution::new().stride([2]).asymmetric_padding([1], [0]);
    for dnn in handles_for(F32) {
        let stream = dnn.stream();
        let x = stream.upload(&[1.0f32, 2.0, 3.0, 4.0]).unwrap();
        let w = stream.upload(&[1.0f32, 10.0, 100.0]).unwrap();
        let (x, w) = (x.view([1, 1, 4]).unwrap(), w.view([1, 1, 3]).unwrap());
        let [mut y, mut dx, mut dw] = [2, 4, 3].map(|len| stream.zeros::<f32>(len).unwrap());
        dnn.forward(&convolution, x, w, y.view_mut([1, 1, 2]).unwrap()).unwrap();
        assert_eq!(stream.download(&y).unwrap(), [210.0, 432.0]);

        let dy = stream.upload(&[1.0f32, -2.0]).unwrap();
        let dy = dy.view([1, 1, 2]).unwrap();
        dnn.backward_data(&convolution, dy, w, dx.view_mut([1, 1, 4]).unwrap()).unwrap();
        assert_eq!(stream.download(&dx).unwrap(), [10.0, 98.0, -20.0, -200.0]);
        dnn.backward_weights(&convolution, x, dy, dw.view_mut([1, 1, 3]).unwrap()).unwrap();
        assert_eq!(stream.download(&dw).unwrap(), [-4.0, -5.0, -6.0]);

        dnn.forward(&convolution.transposed(), dy, w, dx.view_mut([1, 1, 4]).unwrap()).unwrap();
        assert_eq!(stream.download(&dx).unwrap(), [10.0, 98.0, -20.0, -200.0]);
    }
}

#[test]
fn every_activation_can_be_fused_and_named() {
    for activation in crate::layers::ACTIVATIONS {
        assert_eq!(activation.to_string().parse(), Ok(activation));
        for x in [-0.7, 0.3, 2.0] {
            let [before, after] = [-1e-6, 1e-6].map(|step| activated(activation, x + step));
            assert!((slope(activation, x) - (after - before) / 2e-6).abs() < 1e-6, "{activation}");
        }
        let case =
            Case { fusion: Some(activation), ..Case::square([2, 2, 5, 5], [5, 3, 1, 1], NCHW) };
        for element in [F32, hal::ElementType::F64] {
            for dnn in handles_for(element) {
                let solutions = case.solutions(&dnn, element, "direct");
                let general =
                    solutions.iter().find(|solution| solution.solver.ends_with("general"));
                case.check(&dnn, element, general.unwrap());
            }
        }
    }
}

#[test]
fn the_bias_gradient_sums_each_channel() {
    let shapes = [[3, 7, 9, 11], [2, 1, 5, 3], [0, 3, 2, 2]];
    let layouts = shapes.into_iter().flat_map(|s| [Layout::row_major(s), Layout::channels_last(s)]);
    for (layout, dnn) in
        layouts.flat_map(|layout| handles_for(F32).into_iter().map(move |dnn| (layout, dnn)))
    {
        let dy = operand::<f32, 4>(dnn.stream(), layout, 1);
        let mut db = poisoned::<f32, 1>(dnn.stream(), Layout::strided([layout.shape[1]], [-2]));
        dnn.backward_bias(dy.view().unwrap(), db.view_mut().unwrap()).unwrap();
        assert_matches(dnn.stream(), &db, "the bias gradient", |[channel]| {
            reference::bias_gradient(dy.initial().unwrap(), channel)
        });
    }
}

#[test]
fn strides_and_padding_beyond_the_fast_solvers_still_work() {
    let far = Convolution::new().stride([1, 1 << 40, 9]).padding([0, 1 << 40, 130]);
    let case = Case::new(far, [1, 8, 1, 3, 12], [8, 8, 1, 1, 2], [NCHW; 3]).unwrap();
    for dnn in handles_for(F32) {
        Direction::ALL
            .into_iter()
            .for_each(|direction| case.going(direction).check_default(&dnn, F32));
    }
}

#[track_caller]
fn field<T: std::fmt::Debug>(result: wavelane_dnn::Result<T>) -> &'static str {
    match result {
        Err(Error::Invalid { field, .. }) => field,
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_impossible_problem_names_its_field() {
    let (plain, x, w) = (Convolution::new(), [1, 6, 5, 5], [4, 6, 3, 3]);
    for (convolution, w, name) in [
        (plain.stride([1, 0]), w, "stride"),
        (plain.stride([1, 1, 1]), w, "stride"),
        (plain.dilation([0, 1]), w, "dilation"),
        (plain.groups(0), w, "groups"),
        (plain.groups(4), [4, 1, 3, 3], "groups"),
        (plain, [4, 5, 3, 3], "filter"),
        (plain.dilation([3, 1]), w, "filter"),
        (plain.padding([usize::MAX, 0]), w, "padding"),
        (plain.output_padding([1, 0]), w, "output_padding"),
        (plain.transposed(), w, "filter"),
        (plain.transposed().padding([4, 0]), [6, 4, 3, 3], "padding"),
    ] {
        assert_eq!(field(convolution.output_shape(x, w)), name, "{convolution:?}");
    }
    let gradient = Problem::new::<i8, 4>(Direction::BackwardData, &plain, x, w, [1, 4, 3, 3]);
    assert_eq!(field(gradient), "direction");
    let huge = [1 << 40, 6, 1 << 20, 5];
    assert_eq!(field(Problem::new::<f32, 4>(Direction::Forward, &plain, huge, w, huge)), "input");
}

#[test]
fn a_refused_call_leaves_the_handle_usable() {
    let foreign = Simulator::private().device().stream().unwrap().zeros::<f32>(1).unwrap();
    for dnn in handles_for(F32) {
        let stream = dnn.stream();
        let (pair, mut y) = (stream.upload(&[3.0f32, 1.0]).unwrap(), stream.zeros(2).unwrap());
        let (x, plain) = (pair.view([1; 4]).unwrap(), Epilogue::new());
        let mut run = |shape, epilogue| {
            dnn.forward_ex(&Convolution::new(), x, x, y.view_mut::<4>(shape).unwrap(), epilogue)
        };
        assert_eq!(field(run([1, 1, 1, 2], plain)), "output");
        assert_eq!(field(run([1; 4], plain.bias(&pair))), "bias");
        assert_eq!(
            field(run([1; 4], plain.residual(pair.view([2, 1, 1, 1]).unwrap()))),
            "residual"
        );
        assert!(matches!(
            run([1; 4], plain.bias(&foreign)),
            Err(Error::Device(hal::Error::WrongDevice { .. }))
        ));
        run([1; 4], plain).unwrap();
        assert_eq!(stream.download(&y).unwrap(), [9.0, 0.0]);
    }
}
