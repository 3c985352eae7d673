//! The layers have no command, so they are run here in `f32`, and checked against the CPU in `f64`.

use std::time::{Duration, Instant};

use anyhow::Result;
use wavelane_dnn::{
    Activation, Blend, Device, Dnn, Normalization, NormalizationGradients, Pooling, Real,
    ResponseNormalization, Softmax, Statistics, Vector,
};
use wavelane_kcache::verify::{Comparison, Coverage, Expected, random};

use crate::report::Report;
use crate::run::Run;

const SHAPE: [usize; 4] = [3, 40, 9, 12];
const NAMES: [&str; 7] =
    ["activation", "max pooling", "average pooling", "lrn", "softmax", "batch norm", "add"];

/// The result and then the gradient, and the time of both.
fn outputs<T: Real>(dnn: &Dnn, name: &str) -> Result<(Vec<T>, Duration)> {
    let (stream, len) = (dnn.stream(), SHAPE.iter().product());
    let filled = |seed, len| {
        stream.upload(&Vec::from_iter(
            random::<f32>(seed).take(len).map(|value| T::from_f64(value.into())),
        ))
    };
    let (x, dy, mut outputs, start) =
        (filled(1, len)?, filled(2, len)?, filled(3, 2 * len)?, Instant::now());
    let (y, dx) = outputs.as_slice_mut().split_at(len)?;
    let (x, dy, mut y, dx) = (x.view(SHAPE)?, dy.view(SHAPE)?, y.view(SHAPE)?, dx.view(SHAPE)?);
    let (elu, lrn, softmax) = (
        Activation::Elu { alpha: 0.5 },
        ResponseNormalization::across_channels(5).alpha(1.0),
        Softmax::along(1),
    );
    let [max, average] =
        [Pooling::max, Pooling::average].map(|kind| kind([3, 3]).stride([1, 1]).padding([1, 1]));
    match name {
        "activation" => {
            dnn.activate(elu, x, y).and_then(|()| dnn.activation_backward(elu, x, dy, dx))
        }
        "max pooling" => {
            let mut indices = stream.zeros(len)?;
            dnn.pool_with_indices(&max, x, y, indices.view_mut(SHAPE)?)?;
            dnn.pool_backward(&max, dy, Some(indices.view(SHAPE)?), dx)
        }
        "average pooling" => {
            dnn.pool(&average, x, y).and_then(|()| dnn.pool_backward(&average, dy, None, dx))
        }
        "lrn" => dnn.lrn(&lrn, x, y).and_then(|()| dnn.lrn_backward(&lrn, x, dy, dx)),
        "softmax" => {
            dnn.softmax(softmax, x, y.reborrow())?;
            dnn.softmax_backward(softmax, y.as_shared(), dy, dx)
        }
        "batch norm" => {
            let vector = || filled(4, SHAPE[1]);
            let [scale, mut mean, mut variance, mut of_scale, mut of_shift] =
                [vector()?, vector()?, vector()?, vector()?, vector()?];
            dnn.batch_statistics(x, &mut mean, &mut variance, None)?;
            let [scale, mean, variance] =
                [&scale, &mean, &variance].map(|vector| vector.as_slice());
            let normalization =
                Normalization { scale, shift: scale, mean, variance, epsilon: 1e-5 };
            dnn.batch_norm(normalization, x, y)?;
            let gradients = NormalizationGradients {
                x: dx,
                scale: of_scale.as_slice_mut(),
                shift: of_shift.as_slice_mut(),
            };
            dnn.batch_norm_backward(normalization, Statistics::OfBatch, x, dy, gradients)
        }
        _ => dnn.add(x, y, Blend::new(2.0, -1.0)).and_then(|()| dnn.scale(3.0, dx)),
    }?;
    Ok((stream.download(&outputs)?, start.elapsed()))
}

pub fn reports(run: &Run) -> Result<Vec<Report>> {
    let (dnn, oracle) =
        (Dnn::with_options(&run.stream, run.options())?, Dnn::new(&Device::cpu().stream()?)?);
    let report = |op| {
        let ((found, time), (expected, _)) =
            (outputs::<f32>(&dnn, op)?, outputs::<f64>(&oracle, op)?);
        // Each output comes from a few dozen numbers of about one.
        let comparison = Comparison::of(Vector::from(&found[..]), Coverage::Full, |[i]| {
            Expected::of_sum(expected[i], 4.0, 40)
        });
        let (problem, solver) = ("f32".to_owned(), "portable".to_owned());
        Ok(Report {
            op: op.to_owned(),
            problem,
            solver,
            time,
            comparison: Some(comparison),
            ..Report::default()
        })
    };
    NAMES.into_iter().map(report).collect()
}
