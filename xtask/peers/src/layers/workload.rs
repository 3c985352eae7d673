//! The layers that are timed.

use std::fmt;

use serde::Serialize;
use wavelane_dnn::{Layout, Pooling};

/// A window's side, its stride and its padding.
type Window = [usize; 3];

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Layer {
    Relu,
    Add,
    Copy,
    ChangeLayout,
    Softmax { axis: usize },
    BatchNorm { is_training: bool },
    MaxPool(Window),
    AveragePool(Window),
}

#[derive(Clone, Copy, Serialize)]
pub struct Problem {
    pub layer: Layer,
    pub shape: [usize; 4],
    pub nhwc: bool,
    pub is_backward: bool,
}

impl Layer {
    pub fn pooling(self) -> Option<Pooling> {
        let (pooling, [_, stride, padding]) = match self {
            Self::MaxPool(window) => (Pooling::max([window[0]; 2]), window),
            Self::AveragePool(window) => (Pooling::padded_average([window[0]; 2]), window),
            _ => return None,
        };
        Some(pooling.stride([stride; 2]).padding([padding; 2]))
    }

    /// For a layer that only moves memory, its bytes over those of a copy.
    pub fn traffic(self) -> Option<f64> {
        match self {
            Self::Relu | Self::Copy | Self::ChangeLayout => Some(1.0),
            Self::Add => Some(1.5),
            _ => None,
        }
    }
}

impl Problem {
    pub fn set(&self) -> String {
        let family = match self.layer {
            Layer::Softmax { .. } => "softmax",
            Layer::BatchNorm { .. } => "batch-norm",
            Layer::MaxPool(_) | Layer::AveragePool(_) => "pooling",
            _ => return "moves".to_owned(),
        };
        format!("{family}-{}", if self.is_backward { "backward" } else { "forward" })
    }

    pub fn x(&self) -> Layout<4> {
        layout(self.shape, self.nhwc)
    }

    pub fn y(&self) -> Layout<4> {
        let pooled = self.layer.pooling().and_then(|pooling| pooling.output_shape(self.shape).ok());
        layout(pooled.unwrap_or(self.shape), self.nhwc != (self.layer == Layer::ChangeLayout))
    }

    pub fn result(&self) -> Layout<4> {
        if self.is_backward { self.x() } else { self.y() }
    }
}

fn layout(shape: [usize; 4], nhwc: bool) -> Layout<4> {
    if nhwc { Layout::channels_last(shape) } else { Layout::row_major(shape) }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([n, c, h, w], layout) = (self.shape, if self.nhwc { "NHWC" } else { "NCHW" });
        match self.layer {
            Layer::Softmax { axis: 3 } => return write!(f, "{h} rows of {w}"),
            Layer::Softmax { .. } => write!(f, "channels"),
            Layer::Relu => write!(f, "relu"),
            Layer::Add => write!(f, "add"),
            Layer::Copy => write!(f, "copy"),
            Layer::ChangeLayout => write!(f, "layout of"),
            Layer::BatchNorm { is_training } => {
                write!(f, "{}", if is_training { "train" } else { "infer" })
            }
            Layer::MaxPool([side, stride, _]) => write!(f, "max {side}/{stride}"),
            Layer::AveragePool([side, stride, _]) => write!(f, "mean {side}/{stride}"),
        }?;
        write!(f, " {n}x{c}x{h}x{w} {layout}")
    }
}

/// In the order of their sets. The moves are of 100 MB, and the others' batches are divided by `shrink`.
pub fn problems(element_bytes: usize, shrink: usize) -> Vec<Problem> {
    use Layer::*;
    let image = |images: usize, channels, side| [images / shrink, channels, side, side];
    let stages = [(64, 112), (256, 56), (512, 28), (1024, 14), (2048, 7)];
    let mut images = vec![
        (Softmax { axis: 1 }, image(16, 21, 256)),
        (Softmax { axis: 1 }, image(32, 160, 64)),
        (MaxPool([3, 2, 1]), image(64, 64, 112)),
        (MaxPool([2, 2, 0]), image(32, 128, 112)),
        (AveragePool([3, 1, 1]), image(64, 256, 35)),
        (AveragePool([2, 2, 0]), image(64, 256, 56)),
        (AveragePool([7, 7, 0]), image(256, 2048, 7)),
    ];
    for is_training in [true, false] {
        images.extend(
            stages.map(|(channels, side)| (BatchNorm { is_training }, image(64, channels, side))),
        );
    }
    let large = [128 / element_bytes, 256, 56, 56];
    let rows = [64, 256, 1000, 4096, 32_000, 50_257, 151_936]
        .map(|length| (Softmax { axis: 3 }, [1, 1, (32 << 20) / shrink / length, length]));
    let in_one_layout = [Relu, Add, Copy].map(|layer| (layer, large)).into_iter().chain(rows);
    let in_both = images.into_iter().chain([(ChangeLayout, large)]);
    let laid_out = in_one_layout
        .map(|case| (case, false))
        .chain(in_both.flat_map(|case| [(case, false), (case, true)]));
    let mut problems = Vec::from_iter(laid_out.flat_map(|((layer, shape), nhwc)| {
        let has_gradient = layer.traffic().is_none() && layer != BatchNorm { is_training: false };
        [false, true]
            .into_iter()
            .take(1 + usize::from(has_gradient))
            .map(move |is_backward| Problem { layer, shape, nhwc, is_backward })
    }));
    problems.sort_by_key(Problem::set);
    problems
}
