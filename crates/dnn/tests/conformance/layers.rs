//! The layers. Every back end, type and layout must agree with the reference. ONNX's cases check
//! the results too, and finite differences the gradients.

use proptest::prelude::*;
use testkit::{Arrangement, arrangement};
use wavelane_dnn::kcache::Cache;
use wavelane_dnn::kcache::verify::{Expected, Specimen, random};
use wavelane_dnn::reference::{self, activated, slope};
use wavelane_dnn::{
    Activation, Blend, Convolution, Device, Dnn, Element, Error, Float, Layout, Normalization,
    NormalizationGradients, Options, Pooling, ResponseNormalization, Result, RunningStatistics,
    Slice, Softmax, Statistics, Step, Stream, bf16, f16,
};

pub const ACTIVATIONS: [Activation; 14] = [
    Activation::Identity,
    Activation::Logistic,
    Activation::Tanh { alpha: 1.5, beta: -2.0 },
    Activation::Relu,
    Activation::SoftRelu,
    Activation::Abs,
    Activation::Power { alpha: 2.0, beta: 0.5, gamma: 1.5 },
    Activation::ClippedRelu { ceiling: 0.5 },
    Activation::LeakyRelu { slope: 0.1 },
    Activation::Elu { alpha: 0.7 },
    Activation::Clamp { low: -0.25, high: 0.5 },
    Activation::Gelu,
    Activation::GeluErf,
    Activation::Silu,
];

pub fn dnn_on(stream: &Stream) -> Dnn {
    Dnn::with_options(stream, testkit::options()).unwrap()
}

fn cpu() -> Dnn {
    dnn_on(&Device::cpu().stream().unwrap())
}

#[derive(Debug, Clone, Copy)]
#[allow(clippy::large_enum_variant, reason = "a case is copied a few times")]
enum Layer {
    Activation(Activation),
    Pooling(Pooling, bool),
    Response(ResponseNormalization),
    Softmax(Softmax),
    BatchNorm(Statistics),
    Add(f64, f64),
}

#[derive(Debug, Clone, Copy)]
struct Case {
    layer: Layer,
    shape: [usize; 5],
    /// That of x and dx, and that of y and dy.
    arrangements: [Arrangement<5>; 2],
}

/// The result, the gradient of x, and whatever else the layer gives.
type Outputs = Vec<Vec<f64>>;

/// Values that every type holds exactly, and that are clear of the activations' corners.
fn values(seed: u64, count: usize) -> Vec<f64> {
    random::<f64>(seed).map(|value| ((value * 64.0).floor() + 0.5) / 64.0).take(count).collect()
}

impl Case {
    fn output_shape(&self) -> [usize; 5] {
        let Layer::Pooling(pooling, _) = self.layer else { return self.shape };
        pooling.output_shape(self.shape).unwrap()
    }

    fn inputs(&self) -> [Vec<f64>; 2] {
        [(1, self.shape), (2, self.output_shape())]
            .map(|(seed, shape)| values(seed, shape.iter().product()))
    }

    fn run<T: Float>(&self, dnn: &Dnn, [x, dy]: &[Vec<f64>; 2]) -> Result<Outputs> {
        let (stream, channels) = (dnn.stream(), self.shape[1]);
        let layouts =
            [self.arrangements[0].of(self.shape), self.arrangements[1].of(self.output_shape())];
        let tensor = |layout, values: &[f64]| {
            Specimen::from_values(stream, layout, values.iter().map(|&value| T::from_f64(value)))
        };
        let (x, dy, mut dx, mut y) = (
            tensor(layouts[0], x)?,
            tensor(layouts[1], dy)?,
            tensor(layouts[0], &[])?,
            tensor(layouts[1], &[])?,
        );
        let (x, dy, mut extras) = (x.view()?, dy.view()?, Vec::new());
        match self.layer {
            Layer::Activation(activation) => {
                dnn.activate(activation, x, y.view_mut()?)?;
                dnn.activation_backward(activation, x, dy, dx.view_mut()?)?;
            }
            Layer::Pooling(pooling, true) => {
                let mut indices = stream.zeros(layouts[1].len())?;
                dnn.pool_with_indices(
                    &pooling,
                    x,
                    y.view_mut()?,
                    indices.view_mut(layouts[1].shape)?,
                )?;
                dnn.pool_backward(
                    &pooling,
                    dy,
                    Some(indices.view(layouts[1].shape)?),
                    dx.view_mut()?,
                )?;
            }
            Layer::Pooling(pooling, false) => {
                dnn.pool(&pooling, x, y.view_mut()?)?;
                dnn.pool_backward(&pooling, dy, None, dx.view_mut()?)?;
            }
            Layer::Response(lrn) => {
                dnn.lrn(&lrn, x, y.view_mut()?)?;
                dnn.lrn_backward(&lrn, x, dy, dx.view_mut()?)?;
            }
            Layer::Softmax(softmax) => {
                dnn.softmax(softmax, x, y.view_mut()?)?;
                dnn.softmax_backward(softmax, y.view()?, dy, dx.view_mut()?)?;
            }
            Layer::Add(alpha, beta) => {
                dnn.copy(x, y.view_mut()?)?;
                dnn.add(x, y.view_mut()?, Blend::new(alpha, beta))?;
                dnn.copy(dy, dx.view_mut()?)?;
                dnn.scale(alpha + beta, dx.view_mut()?)?;
            }
            Layer::BatchNorm(statistics) => {
                let vector = |seed| {
                    stream.upload(&Vec::from_iter(
                        values(seed, channels)
                            .iter()
                            .map(|value| T::Compute::from_f64(value + 1.0)),
                    ))
                };
                let [
                    scale,
                    shift,
                    mut mean,
                    mut variance,
                    mut old_mean,
                    mut old_variance,
                    mut dscale,
                    mut dshift,
                ] = [3, 4, 5, 6, 7, 8, 9, 9].map(|seed| vector(seed).unwrap());
                if statistics == Statistics::OfBatch {
                    let running = RunningStatistics::new(&mut old_mean, &mut old_variance, 0.25);
                    dnn.batch_statistics(x, &mut mean, &mut variance, Some(running))?;
                }
                let [scale, shift, mean, variance] =
                    [&scale, &shift, &mean, &variance].map(|vector| vector.as_slice());
                let normalization = Normalization { scale, shift, mean, variance, epsilon: 0.01 };
                dnn.batch_norm(normalization, x, y.view_mut()?)?;
                let gradients = NormalizationGradients {
                    x: dx.view_mut()?,
                    scale: dscale.as_slice_mut(),
                    shift: dshift.as_slice_mut(),
                };
                dnn.batch_norm_backward(normalization, statistics, x, dy, gradients)?;
                for vector in [old_mean, old_variance, dscale, dshift] {
                    extras.push(
                        stream.download(&vector)?.iter().map(|value| value.to_c64().re).collect(),
                    );
                }
            }
        }
        let gaps_are_kept = |tensor: &Specimen<T, 5>| {
            let written = stream
                .download(tensor.memory())
                .unwrap()
                .into_iter()
                .filter(|value| !value.to_f64().is_nan());
            written.count() == tensor.layout().len()
        };
        assert!(gaps_are_kept(&y) && gaps_are_kept(&dx), "{self:?} on {}", stream.device());
        let wide = |values: Vec<T>| Vec::from_iter(values.into_iter().map(T::to_f64));
        Ok([wide(y.values()?), wide(dx.values()?)].into_iter().chain(extras).collect())
    }

    /// What [`run`](Self::run) should give.
    fn expected(&self) -> Outputs {
        let ([x, dy], shapes) = (self.inputs(), [self.shape, self.output_shape()]);
        let x = Slice::from(&x[..]).view(shapes[0]).unwrap();
        let dy = Slice::from(&dy[..]).view(shapes[1]).unwrap();
        let each = |of: usize, value: &dyn Fn([usize; 5]) -> f64| {
            Vec::from_iter(Layout::row_major(shapes[of]).indices().map(value))
        };
        let [x_at, dy_at] = [x, dy].map(|view| move |at| view.get(at).unwrap());
        match self.layer {
            Layer::Activation(activation) => vec![
                each(1, &|at| activated(activation, x_at(at))),
                each(0, &|at| dy_at(at) * slope(activation, x_at(at))),
            ],
            Layer::Pooling(pooling, _) => vec![
                each(1, &|at| reference::pool(&pooling, x, at)),
                reference::pool_backward(&pooling, x, dy),
            ],
            Layer::Response(lrn) => vec![
                each(1, &|at| reference::lrn(&lrn, x, at)),
                each(0, &|at| reference::lrn_backward(&lrn, x, dy, at)),
            ],
            Layer::Softmax(softmax) => {
                let result = each(1, &|at| reference::softmax(softmax, x, at));
                let y = Slice::from(&result[..]).view(shapes[1]).unwrap();
                let dx = each(0, &|at| reference::softmax_backward(softmax, y, dy, at));
                vec![result, dx]
            }
            Layer::Add(alpha, beta) => {
                [x_at, dy_at].map(|input| each(0, &|at| (alpha + beta) * input(at))).into()
            }
            Layer::BatchNorm(statistics) => {
                let (channels, count) = (self.shape[1], (x.layout().len() / self.shape[1]) as f64);
                let [scale, shift, mut mean, mut variance, mut old_mean, mut old_variance] =
                    [3, 4, 5, 6, 7, 8].map(|seed| {
                        Vec::from_iter(values(seed, channels).iter().map(|value| value + 1.0))
                    });
                for c in (0..channels).filter(|_| statistics == Statistics::OfBatch) {
                    [mean[c], variance[c]] = reference::batch_statistics(x, c);
                    old_mean[c] = 0.75 * old_mean[c] + 0.25 * mean[c];
                    old_variance[c] =
                        0.75 * old_variance[c] + 0.25 * variance[c] * count / (count - 1.0);
                }
                let [scale, shift, mean, variance] =
                    [&scale, &shift, &mean, &variance].map(|vector| Slice::from(&vector[..]));
                let known = Normalization { scale, shift, mean, variance, epsilon: 0.01 };
                let sums = Vec::from_iter(
                    (0..channels).map(|c| reference::batch_norm_gradients(&known, x, dy, c)),
                );
                let [of_scale, of_shift] =
                    [0, 1].map(|i| sums.iter().map(|pair| pair[i]).collect());
                vec![
                    each(1, &|at| reference::batch_norm(&known, x, at)),
                    each(0, &|at| {
                        reference::batch_norm_backward(&known, statistics, [x, dy], sums[at[1]], at)
                    }),
                    old_mean,
                    old_variance,
                    of_scale,
                    of_shift,
                ]
            }
        }
    }

    fn check<T: Float>(&self, dnn: &Dnn, expected: &Outputs) {
        let found = self.run::<T>(dnn, &self.inputs()).unwrap();
        for (output, (expected, found)) in expected.iter().zip(found).enumerate() {
            let size = expected
                .iter()
                .filter(|value| value.is_finite())
                .fold(1.0, |size, value| value.abs().max(size));
            let tolerance = size * (4.0 * T::EPSILON + 100.0 * T::Compute::EPSILON);
            let wrong = expected.iter().zip(&found).find(|(a, b)| {
                a != b && (*a - *b).abs().partial_cmp(&tolerance).is_none_or(|order| order.is_gt())
            });
            assert_eq!(
                wrong,
                None,
                "output {output} of {self:?} in {} on {}",
                T::TYPE,
                dnn.stream().device()
            );
        }
    }

    /// The simulator compiles each type anew, so each of its architectures takes one.
    fn check_everywhere(&self) {
        let expected = self.expected();
        for (index, dnn) in testkit::streams().iter().map(dnn_on).enumerate() {
            let checks =
                [Self::check::<f64>, Self::check::<f32>, Self::check::<f16>, Self::check::<bf16>];
            match testkit::is_simulated(dnn.stream().device()) {
                true => checks[index % 4](self, &dnn, &expected),
                false => checks.iter().for_each(|check| check(self, &dnn, &expected)),
            }
        }
    }
}

fn pooling(shape: [usize; 5]) -> impl Strategy<Value = Layer> {
    let setting = |range: std::ops::Range<usize>| proptest::array::uniform3(range);
    let settings = (
        setting(1..4),
        setting(1..4),
        setting(1..3),
        setting(0..3),
        setting(0..3),
        0..3usize,
        any::<bool>(),
    );
    settings.prop_filter_map(
        "the window fits",
        move |(window, stride, dilation, before, after, kind, rounds_up)| {
            let pooling = [Pooling::max, Pooling::average, Pooling::padded_average][kind](window);
            let pooling =
                pooling.stride(stride).dilation(dilation).asymmetric_padding(before, after);
            let pooling = if rounds_up { pooling.ceil_mode() } else { pooling };
            pooling.output_shape(shape).is_ok().then_some(Layer::Pooling(pooling, kind == 0))
        },
    )
}

fn case() -> impl Strategy<Value = Case> {
    [1..4usize, 1..9, 1..3, 1..5, 2..9].prop_flat_map(|shape| {
        let response = (1..5usize, any::<bool>()).prop_map(|(size, is_across)| {
            let lrn = if is_across { ResponseNormalization::across_channels(size) } else { ResponseNormalization::within_channel(size) };
            Layer::Response(lrn.alpha(2.0).beta(0.6).bias(1.5))
        });
        let layer = prop_oneof![
            2 => prop::sample::select(&ACTIVATIONS[..]).prop_map(Layer::Activation),
            3 => pooling(shape),
            1 => response,
            1 => (0..5usize).prop_map(|axis| Layer::Softmax(Softmax::along(axis))),
            1 => (0..5usize).prop_map(|axis| Layer::Softmax(Softmax::along(axis).logarithm())),
            2 => prop::sample::select(&[Statistics::OfBatch, Statistics::Frozen][..]).prop_map(Layer::BatchNorm),
            1 => prop::sample::select(&[(0.0, 2.0), (-1.5, 0.0), (0.5, 1.0)][..]).prop_map(|(alpha, beta)| Layer::Add(alpha, beta)),
        ];
        let usual = prop::sample::select(&[[4, 3, 2, 1, 0], [1, 4, 3, 2, 0]][..]).prop_map(|order| [Arrangement::packed(order); 2]);
        (layer, prop_oneof![usual, [arrangement(), arrangement()]]).prop_map(move |(layer, arrangements)| Case { layer, shape, arrangements })
    })
}

proptest! {
    #![proptest_config(testkit::cases(120))]

    #[test]
    fn any_layer_agrees_with_the_reference_in_any_layout_and_type(case in case()) {
        case.check_everywhere();
    }

    #[test]
    fn each_gradient_is_the_slope_of_its_layer(case in case()) {
        // Too short a step to pass a corner, and the noise breaks the ties of max pooling.
        const STEP: f64 = 1e-7;
        let [x, dy] = case.inputs();
        let (noise, direction) = (random::<f64>(3), Vec::from_iter(random::<f64>(4).take(x.len())));
        let x = Vec::from_iter(x.iter().zip(noise).map(|(x, noise)| x + noise / 512.0));
        let at = |step: f64| {
            let moved = Vec::from_iter(x.iter().zip(&direction).map(|(x, along)| x + step * along));
            case.run::<f64>(&cpu(), &[moved, dy.clone()]).unwrap()
        };
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).filter(|(a, _)| a.is_finite()).map(|(a, b)| a * b).sum::<f64>();
        let rise = (dot(&at(STEP)[0], &dy) - dot(&at(-STEP)[0], &dy)) / (2.0 * STEP);
        prop_assert!((rise - dot(&at(0.0)[1], &direction)).abs() < 1e-5 * (1.0 + rise.abs()));
    }
}

#[test]
fn activations_and_their_gradients_match_the_reference_on_special_values() {
    let special =
        [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, 0.5, -0.25, 0.3, -2.0, 50.0, -90.0];
    let layout = Layout::row_major([special.len()]);
    for dnn in testkit::streams().iter().map(dnn_on).take(2) {
        let stream = dnn.stream();
        let x = Specimen::from_values(stream, layout, special.map(|x| x as f32)).unwrap();
        let dy = Specimen::from_values(stream, layout, special.map(|_| 1.0f32)).unwrap();
        let (x, dy, mut y) =
            (x.view().unwrap(), dy.view().unwrap(), testkit::poisoned(stream, layout));
        let expected = |value: f64| Expected::of_sum(value, value.abs(), 64);
        for activation in ACTIVATIONS {
            let (name, at) = (activation.to_string(), |i: usize| f64::from(special[i] as f32));
            dnn.activate(activation, x, y.view_mut().unwrap()).unwrap();
            testkit::assert_matches(stream, &y, &name, |[i]| {
                expected(activated(activation, at(i)))
            });
            dnn.activation_backward(activation, x, dy, y.view_mut().unwrap()).unwrap();
            testkit::assert_matches(stream, &y, &name, |[i]| expected(slope(activation, at(i))));
        }
    }
}

#[test]
fn long_sums_are_shared_by_teams_and_blocks() {
    for order in [[4, 3, 2, 1, 0], [1, 4, 3, 2, 0]] {
        let case =
            |layer, shape| Case { layer, shape, arrangements: [Arrangement::packed(order); 2] };
        case(Layer::BatchNorm(Statistics::OfBatch), [5, 3, 1, 40, 44]).check_everywhere();
        case(Layer::Softmax(Softmax::along(1)), [2, 700, 1, 1, 3]).check_everywhere();
        case(Layer::Pooling(Pooling::max([3, 20, 4]), true), [1, 5, 3, 20, 9]).check_everywhere();
    }
}

#[test]
fn packs_and_shares_agree_with_the_reference() {
    let orders @ [planar, channels_last] =
        [[4, 3, 2, 1, 0], [1, 4, 3, 2, 0]].map(Arrangement::packed);
    let check = |layer, shape, arrangements| Case { layer, shape, arrangements }.check_everywhere();
    for order in orders {
        for (layer, shape) in [
            (Layer::BatchNorm(Statistics::OfBatch), [9, 8, 1, 32, 32]),
            (Layer::BatchNorm(Statistics::Frozen), [3, 24, 1, 14, 14]),
            (Layer::Softmax(Softmax::along(1)), [1, 48, 1, 3, 8]),
            (Layer::Softmax(Softmax::along(4)), [1, 3, 1, 3, 77]),
            (Layer::Pooling(Pooling::max([1, 3, 3]).padding([0, 1, 1]), true), [1, 32, 1, 5, 5]),
            (
                Layer::Pooling(Pooling::average([1, 3, 3]).padding([0, 1, 1]), false),
                [1, 32, 1, 5, 5],
            ),
            (Layer::Softmax(Softmax::along(4).logarithm()), [1, 8, 1, 1, 600]),
            (Layer::Pooling(Pooling::average([1, 6, 8]), false), [2, 16, 1, 13, 16]),
            (
                Layer::Pooling(Pooling::max([1, 3, 3]).stride([1, 2, 2]).padding([0, 1, 1]), true),
                [1, 8, 1, 4, 1100],
            ),
            (
                Layer::Pooling(
                    Pooling::average([1, 2, 3]).stride([1; 3]).padding([0, 1, 1]),
                    false,
                ),
                [1, 2, 1, 2, 600],
            ),
            (
                Layer::Pooling(
                    Pooling::average([1, 12, 12]).stride([1; 3]).padding([0, 3, 3]),
                    false,
                ),
                [1, 2, 1, 18, 18],
            ),
            (
                Layer::Response(ResponseNormalization::within_channel(4).alpha(2.0)),
                [1, 1, 1, 2, 520],
            ),
        ] {
            check(layer, shape, [order; 2]);
        }
    }
    for arrangements in [[planar, channels_last], [channels_last, planar]] {
        check(Layer::Add(0.5, 1.0), [2, 24, 1, 8, 9], arrangements);
    }
}

#[test]
fn pooling_takes_packs_of_channels() {
    let arrangements = [Arrangement::packed([1, 4, 3, 2, 0]); 2];
    let window = [1, 6, 5];
    for pooling in [Pooling::max([1, 3, 3]), Pooling::max(window), Pooling::padded_average(window)]
    {
        let pooling = pooling.stride([1, 2, 1]).padding([0, 1, 3]).dilation([1, 1, 2]);
        let case =
            Case { layer: Layer::Pooling(pooling, false), shape: [2, 16, 1, 9, 11], arrangements };
        let ([x, _], expected) = (case.inputs(), case.expected());
        for dnn in testkit::streams().iter().map(dnn_on) {
            let (stream, layout) = (dnn.stream(), arrangements[0].of(case.shape));
            let x =
                Specimen::from_values(stream, layout, x.iter().map(|&x| f16::from_f64(x))).unwrap();
            let mut y = testkit::poisoned(stream, arrangements[1].of(case.output_shape()));
            dnn.pool(&pooling, x.view().unwrap(), y.view_mut().unwrap()).unwrap();
            let mut pairs = y.values().unwrap().into_iter().map(f16::to_f64).zip(&expected[0]);
            assert!(pairs.all(|(a, &b)| a == b || (a - b).abs() < 1e-3));
        }
    }
}

#[test]
fn a_half_precision_average_over_a_big_window_is_not_zero() {
    for dnn in testkit::streams().iter().map(dnn_on).take(2) {
        let (stream, shape) = (dnn.stream(), [1, 1, 41, 40, 70]);
        let (mut x, mut y) = (
            stream.upload(&vec![f16::from_f32(0.5); 41 * 40 * 70]).unwrap(),
            stream.zeros(1).unwrap(),
        );
        let pooling = Pooling::average(&shape[2..]);
        dnn.pool(&pooling, x.view(shape).unwrap(), y.view_mut([1; 5]).unwrap()).unwrap();
        assert_eq!(stream.download(&y).unwrap(), [f16::from_f32(0.5)]);
        dnn.scale(4096.0, y.view_mut([1]).unwrap()).unwrap();
        dnn.pool_backward(&pooling, y.view([1; 5]).unwrap(), None, x.view_mut(shape).unwrap())
            .unwrap();
        assert!(
            stream.download(&x).unwrap().iter().all(|&dx| dx == f16::from_f64(2048.0 / 114_800.0))
        );
    }
}

#[test]
fn a_variance_survives_a_large_mean_and_new_lengths_compile_nothing() {
    for device in testkit::devices().iter().take(2) {
        let (stream, cache) = (device.stream().unwrap(), Cache::builder().build());
        let dnn = Dnn::with_options(&stream, Options::new().cache(cache.clone())).unwrap();
        for length in [2, 30, 998, 5000] {
            let x =
                stream.upload(&Vec::from_iter((0..length).map(|i| 1e5 + (i % 2) as f32))).unwrap();
            let [mut mean, mut variance] = [(); 2].map(|()| stream.zeros(1).unwrap());
            dnn.batch_statistics(x.view([1, 1, length]).unwrap(), &mut mean, &mut variance, None)
                .unwrap();
            let [mean, variance] =
                [mean, variance].map(|result| stream.download(&result).unwrap()[0]);
            assert!(
                (mean - 100_000.5).abs() < 0.02 && (variance - 0.25).abs() < 0.005,
                "{mean} {variance}"
            );
        }
        // One kernel reads packs, and one single elements.
        assert_eq!(cache.stats().compiled, if device.is_cpu() { 0 } else { 2 });
    }
}

#[test]
fn a_chain_runs_in_any_order() {
    for dnn in testkit::streams().iter().map(dnn_on).take(2) {
        let stream = dnn.stream();
        let [x, w, bias, ones] = [&[1.0f32, -2.0][..], &[1.0, -1.0], &[10.0, 20.0], &[1.0; 2]]
            .map(|values| stream.upload(values).unwrap());
        let (x, w, ones) =
            (x.view([1, 1, 2]).unwrap(), w.view([2, 1, 1]).unwrap(), ones.as_slice());
        let normalization = Step::Normalization(Normalization {
            scale: ones,
            shift: ones,
            mean: bias.as_slice(),
            variance: ones,
            epsilon: 3.0,
        });
        let (bias, relu) = (Step::Bias(bias.as_slice()), Step::Activation(Activation::Relu));
        let mut y = stream.zeros(4).unwrap();
        let mut run = |steps: &[Step<'_, f32, 3>]| {
            let outcome =
                dnn.forward_chain(&Convolution::new(), x, w, y.view_mut([1, 2, 2]).unwrap(), steps);
            (outcome.is_ok(), stream.download(&y).unwrap())
        };
        assert_eq!(
            run(&[Step::Scale(4.0), bias, normalization, relu]),
            (true, vec![3.0, 0.0, 0.0, 5.0])
        );
        let unfused = [relu, bias, normalization, Step::Residual(x), Step::Scale(2.0)];
        assert_eq!(run(&unfused), (true, vec![5.0, -2.0, 4.0, 0.0]));
        assert_eq!(
            run(&[relu, Step::Bias(ones.slice(..1).unwrap())]),
            (false, vec![5.0, -2.0, 4.0, 0.0])
        );
    }
}

#[test]
fn an_impossible_layer_names_its_field() {
    let (dnn, stream) = (cpu(), Device::cpu().stream().unwrap());
    let (x, mut y) = (stream.zeros::<f32>(8).unwrap(), stream.zeros::<f32>(8).unwrap());
    let (x, layout) = (x.view([1, 2, 4]).unwrap(), Layout::from([1, 2, 4]));
    let field = |outcome: Result<()>| match outcome {
        Err(Error::Invalid { field, .. }) => field,
        other => panic!("{other:?}"),
    };
    assert_eq!(field(dnn.pool(&Pooling::max([5]), x, y.view_mut(layout).unwrap())), "window");
    assert_eq!(field(dnn.pool(&Pooling::max([2, 2]), x, y.view_mut(layout).unwrap())), "window");
    assert_eq!(
        field(dnn.pool(&Pooling::max([2]).stride([0]), x, y.view_mut(layout).unwrap())),
        "stride"
    );
    assert_eq!(field(dnn.pool(&Pooling::max([2]), x, y.view_mut(layout).unwrap())), "y");
    assert_eq!(
        field(dnn.pool_backward(&Pooling::max([1]), x, None, y.view_mut(layout).unwrap())),
        "indices"
    );
    assert_eq!(field(dnn.softmax(Softmax::along(3), x, y.view_mut(layout).unwrap())), "axis");
    assert_eq!(
        field(dnn.lrn(&ResponseNormalization::across_channels(0), x, y.view_mut(layout).unwrap())),
        "size"
    );
    assert_eq!(field(dnn.add(x, y.view_mut([1, 4, 2]).unwrap(), Blend::ACCUMULATE)), "x");
    assert_eq!(
        dnn.copy(x, y.view_mut([1, 4, 2]).unwrap()).unwrap_err().to_string(),
        "invalid y: in copy, it has the shape [1, 4, 2], and [1, 2, 4] is needed"
    );
}
