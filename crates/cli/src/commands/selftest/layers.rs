//! The layers have no command, so they are run here, in `f32`.

use std::time::{Duration, Instant};

use anyhow::Result;
use wavelane_dnn::{
    Activation, Blend, Dnn, Layout, Normalization, NormalizationGradients, Pooling,
    ResponseNormalization, Slice, Softmax, Statistics, Vector, reference,
};
use wavelane_kcache::verify::{Comparison, Coverage, Expected, random, value_at};

use crate::report::Report;
use crate::run::Run;

const SHAPE: [usize; 4] = [3, 40, 9, 12];
const LEN: usize = SHAPE[0] * SHAPE[1] * SHAPE[2] * SHAPE[3];
const EPSILON: f64 = 1e-5;

#[derive(Clone, Copy)]
enum Layer {
    Activation(Activation),
    MaxPooling(Pooling),
    AveragePooling(Pooling),
    Response(ResponseNormalization),
    Softmax(Softmax),
    BatchNorm,
    Add,
}

fn seeded(seed: u64, len: usize) -> Vec<f32> {
    random(seed).take(len).collect()
}

impl Layer {
    fn all() -> [(&'static str, Self); 7] {
        let [max, average] = [Pooling::max, Pooling::average]
            .map(|kind| kind([3, 3]).stride([1, 1]).padding([1, 1]));
        [
            ("activation", Self::Activation(Activation::Elu { alpha: 0.5 })),
            ("max pooling", Self::MaxPooling(max)),
            ("average pooling", Self::AveragePooling(average)),
            ("lrn", Self::Response(ResponseNormalization::across_channels(5).alpha(1.0))),
            ("softmax", Self::Softmax(Softmax::along(1))),
            ("batch norm", Self::BatchNorm),
            ("add", Self::Add),
        ]
    }

    /// The result and then the gradient, and the time of both.
    fn outputs(self, dnn: &Dnn) -> Result<(Vec<f32>, Duration)> {
        let stream = dnn.stream();
        let filled = |seed, len| stream.upload(&seeded(seed, len));
        let (x, dy, mut outputs) = (filled(1, LEN)?, filled(2, LEN)?, stream.zeros(2 * LEN)?);
        let (start, (y, dx)) = (Instant::now(), outputs.as_slice_mut().split_at(LEN)?);
        let (x, dy, mut y, mut dx) =
            (x.view(SHAPE)?, dy.view(SHAPE)?, y.view(SHAPE)?, dx.view(SHAPE)?);
        match self {
            Self::Activation(activation) => {
                dnn.activate(activation, x, y)?;
                dnn.activation_backward(activation, x, dy, dx)
            }
            Self::MaxPooling(pooling) => {
                let mut indices = stream.zeros(LEN)?;
                dnn.pool_with_indices(&pooling, x, y, indices.view_mut(SHAPE)?)?;
                dnn.pool_backward(&pooling, dy, Some(indices.view(SHAPE)?), dx)
            }
            Self::AveragePooling(pooling) => {
                dnn.pool(&pooling, x, y).and_then(|()| dnn.pool_backward(&pooling, dy, None, dx))
            }
            Self::Response(lrn) => {
                dnn.lrn(&lrn, x, y).and_then(|()| dnn.lrn_backward(&lrn, x, dy, dx))
            }
            Self::Softmax(softmax) => {
                dnn.softmax(softmax, x, y.reborrow())?;
                dnn.softmax_backward(softmax, y.as_shared(), dy, dx)
            }
            Self::BatchNorm => {
                let vector = || filled(4, SHAPE[1]);
                let [scale, mut mean, mut variance, mut of_scale, mut of_shift] =
                    [vector()?, vector()?, vector()?, vector()?, vector()?];
                dnn.batch_statistics(x, &mut mean, &mut variance, None)?;
                let [scale, mean, variance] =
                    [&scale, &mean, &variance].map(|vector| vector.as_slice());
                let known = Normalization { scale, shift: scale, mean, variance, epsilon: EPSILON };
                dnn.batch_norm(known, x, y)?;
                let (scale, shift) = (of_scale.as_slice_mut(), of_shift.as_slice_mut());
                let gradients = NormalizationGradients { x: dx, scale, shift };
                dnn.batch_norm_backward(known, Statistics::OfBatch, x, dy, gradients)
            }
            Self::Add => {
                dnn.copy(dy, y.reborrow()).and(dnn.add(x, y, Blend::new(2.0, -1.0)))?;
                dnn.copy(dy, dx.reborrow()).and(dnn.scale(3.0, dx))
            }
        }?;
        Ok((stream.download(&outputs)?, start.elapsed()))
    }

    fn expected(self) -> Result<[Vec<f64>; 2]> {
        let wide = |seed, len| Vec::from_iter(seeded(seed, len).into_iter().map(f64::from));
        let (x, dy) = (wide(1, LEN), wide(2, LEN));
        let (x, dy) = (Slice::from(&x[..]).view(SHAPE)?, Slice::from(&dy[..]).view(SHAPE)?);
        let each = |value: &dyn Fn([usize; 4]) -> f64| {
            Vec::from_iter(Layout::row_major(SHAPE).indices().map(value))
        };
        let [x_at, dy_at] = [x, dy].map(|view| move |at| value_at(&view, at).re);
        Ok(match self {
            Self::Activation(activation) => [
                each(&|at| reference::activated(activation, x_at(at))),
                each(&|at| dy_at(at) * reference::slope(activation, x_at(at))),
            ],
            Self::MaxPooling(pooling) | Self::AveragePooling(pooling) => [
                each(&|at| reference::pool(&pooling, x, at)),
                reference::pool_backward(&pooling, x, dy),
            ],
            Self::Response(lrn) => [
                each(&|at| reference::lrn(&lrn, x, at)),
                each(&|at| reference::lrn_backward(&lrn, x, dy, at)),
            ],
            Self::Softmax(softmax) => {
                let result = each(&|at| reference::softmax(softmax, x, at));
                let y = Slice::from(&result[..]).view(SHAPE)?;
                let dx = each(&|at| reference::softmax_backward(softmax, y, dy, at));
                [result, dx]
            }
            Self::BatchNorm => {
                let (mean, variance): (Vec<_>, Vec<_>) =
                    (0..SHAPE[1]).map(|c| reference::batch_statistics(x, c).into()).unzip();
                let scale = wide(4, SHAPE[1]);
                let [scale, mean, variance] =
                    [&scale, &mean, &variance].map(|it| Slice::from(&it[..]));
                let known = Normalization { scale, shift: scale, mean, variance, epsilon: EPSILON };
                let sums = Vec::from_iter(
                    (0..SHAPE[1]).map(|c| reference::batch_norm_gradients(&known, x, dy, c)),
                );
                [
                    each(&|at| reference::batch_norm(&known, x, at)),
                    each(&|at| {
                        reference::batch_norm_backward(
                            &known,
                            Statistics::OfBatch,
                            [x, dy],
                            sums[at[1]],
                            at,
                        )
                    }),
                ]
            }
            Self::Add => [each(&|at| 2.0 * x_at(at) - dy_at(at)), each(&|at| 3.0 * dy_at(at))],
        })
    }
}

pub fn reports(run: &Run) -> Result<Vec<Report>> {
    let dnn = Dnn::with_options(&run.stream, run.options())?;
    let report = |(op, layer): (&str, Layer)| {
        let ((found, time), expected) = (layer.outputs(&dnn)?, layer.expected()?.concat());
        // Each output comes from a few dozen numbers of about one.
        let comparison = Comparison::of(Vector::from(&found[..]), Coverage::Full, |[i]| {
            Expected::of_sum(expected[i], 4.0, 40)
        });
        let (op, problem, solver) = (op.to_owned(), "f32".to_owned(), "portable".to_owned());
        Ok(Report { op, problem, solver, time, comparison: Some(comparison), ..Report::default() })
    };
    Layer::all().into_iter().map(report).collect()
}
