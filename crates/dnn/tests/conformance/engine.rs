//! The corners of the engine for map and reduce, and calls that compute nothing.

use wavelane_dnn::kcache::verify::{Expected, Specimen, random};
use wavelane_dnn::{Activation, Blend, Convolution, Dnn, Layout, Softmax};

use crate::layers::dnn_on;

#[test]
fn a_masked_stretch_of_a_softmax_is_zero() {
    for dnn in testkit::streams().iter().map(dnn_on).take(2) {
        let (stream, open) = (dnn.stream(), 8);
        for layout in [Layout::row_major([8, 5000]), Layout::column_major([8, 5000])] {
            let is_open = |[_, column]: [usize; 2]| column >= 5000 - open;
            let values =
                layout.indices().map(|at| if is_open(at) { -1e30 } else { f32::NEG_INFINITY });
            let (x, mut y) = (
                Specimen::from_values(stream, layout, values).unwrap(),
                testkit::poisoned(stream, layout),
            );
            dnn.softmax(Softmax::along(1), x.view().unwrap(), y.view_mut().unwrap()).unwrap();
            let expected = |at| Expected::of_sum(f64::from(is_open(at)) / open as f64, 0.0, 1);
            testkit::assert_matches(stream, &y, "softmax", expected);
        }
    }
}

#[test]
fn a_map_takes_eight_axes_and_an_odd_length() {
    for dnn in testkit::streams().iter().map(dnn_on).take(2) {
        let stream = dnn.stream();
        let (shape, odd) = ([2, 3, 2, 2, 3, 2, 2, 4], (1 << 18) + 3);
        let (x, mut y) = (
            testkit::operand::<f32, 8>(stream, Layout::column_major(shape), 1),
            testkit::poisoned(stream, Layout::row_major(shape)),
        );
        dnn.copy(x.view().unwrap(), y.view_mut().unwrap()).unwrap();
        assert_eq!(y.values().unwrap(), x.values().unwrap());

        let values = Vec::from_iter(random::<f32>(2).take(odd));
        let mut line = stream.upload(&values).unwrap();
        dnn.activate_in_place(Activation::Relu, line.view_mut([odd]).unwrap()).unwrap();
        assert!(stream.download(&line).unwrap().into_iter().eq(values.iter().map(|x| x.max(0.0))));
    }
}

#[test]
fn warming_up_and_a_size_query_compute_nothing() {
    for mut dnn in testkit::streams().iter().map(dnn_on).take(2) {
        let stream = dnn.stream().clone();
        let (shape, ones) = ([4, 1, 128, 128], vec![1.0f32; 1 << 16]);
        let (x, w) = (stream.upload(&ones).unwrap(), stream.upload(&[2.0f32]).unwrap());
        let (mut y, mut sum) =
            (stream.zeros::<f32>(ones.len()).unwrap(), stream.zeros::<f32>(1).unwrap());
        let mut calls = |dnn: &Dnn| {
            dnn.forward(&Convolution::new(), x.view(shape)?, w.view([1; 4])?, y.view_mut(shape)?)?;
            dnn.backward_bias(y.view(shape)?, &mut sum)
        };
        let needed = dnn.workspace_needed(&mut calls).unwrap();
        assert_eq!(needed > 0, !stream.device().is_cpu());
        dnn.warm_up(&mut calls).unwrap();
        assert!(dnn.workspace().size() >= needed - needed.min(64));
        assert_eq!(stream.download(&y).unwrap(), vec![0.0; ones.len()]);

        dnn.set_workspace_size(needed).unwrap();
        dnn.backward_bias(x.view(shape).unwrap(), &mut sum).unwrap();
        assert_eq!(stream.download(&sum).unwrap(), [65536.0]);
    }
}

#[test]
fn a_broadcast_over_odd_planes_reaches_every_element() {
    for dnn in testkit::streams().iter().map(dnn_on).take(2) {
        let stream = dnn.stream();
        let (x, mut y) = (
            testkit::operand::<f32, 3>(stream, Layout::row_major([1, 6, 1]), 1),
            testkit::operand::<f32, 3>(stream, Layout::row_major([14, 6, 49]), 2),
        );
        dnn.add(x.view().unwrap(), y.view_mut().unwrap(), Blend::new(1.0, 1.0)).unwrap();
        testkit::assert_matches(stream, &y, "add", |at| {
            let mut sum = Expected::default();
            sum.add_product(x.initial().unwrap().get([0, at[1], 0]).unwrap(), 1.0);
            sum.add_product(y.initial().unwrap().get(at).unwrap(), 1.0);
            sum
        });
    }
}
