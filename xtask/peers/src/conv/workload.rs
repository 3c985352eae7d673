//! The lists of convolutions.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use wavelane_dnn::{Convolution, Layout};

fn one<T: From<u8>>() -> T {
    1.into()
}

/// A row of our list, or of DeepBench's, which has a stride and a padding for each axis.
#[derive(Clone, PartialEq, Deserialize)]
pub struct Workload {
    pub set: String,
    n: usize,
    c: usize,
    h: usize,
    w: usize,
    k: usize,
    r: usize,
    s: usize,
    #[serde(alias = "stride_h")]
    stride: usize,
    stride_w: Option<usize>,
    #[serde(alias = "pad_h")]
    pad: usize,
    pad_w: Option<usize>,
    #[serde(default = "one")]
    pub dilation: usize,
    #[serde(default = "one")]
    groups: usize,
    /// How often the layer occurs in its network.
    #[serde(default = "one")]
    pub count: u32,
    /// How many earlier rows of its set are the same.
    #[serde(skip)]
    repeats: usize,
}

impl Workload {
    /// Without a path, our own list.
    pub fn list(path: Option<&Path>) -> Result<Vec<Self>> {
        let text = match path {
            Some(path) => std::fs::read(path).with_context(|| format!("{}", path.display()))?,
            None => include_bytes!("../../workloads/conv.csv").into(),
        };
        let mut list: Vec<Self> = Vec::new();
        for row in csv::Reader::from_reader(&text[..]).deserialize::<Self>() {
            let row = row?;
            let repeats =
                list.iter().filter(|other| Self { repeats: 0, ..(*other).clone() } == row);
            list.push(Self { repeats: repeats.count(), ..row });
        }
        Ok(list)
    }

    pub fn name(&self) -> String {
        let Self { n, c, h, w, k, r, s, stride, pad, groups, .. } = self;
        let primes = "'".repeat(self.repeats);
        format!("{n}x{c}x{h}x{w} k{k} {r}x{s}/{stride} p{pad} g{groups}{primes}")
    }

    pub fn strides(&self) -> [usize; 2] {
        [self.stride, self.stride_w.unwrap_or(self.stride)]
    }

    pub fn paddings(&self) -> [usize; 2] {
        [self.pad, self.pad_w.unwrap_or(self.pad)]
    }

    pub fn convolution(&self) -> Convolution {
        let sliding = Convolution::new().stride(self.strides()).padding(self.paddings());
        sliding.dilation([self.dilation; 2]).groups(self.groups)
    }

    /// Those of x, w and y.
    pub fn layouts<T>(&self) -> Result<[Layout<4>; 3]> {
        let (x, w) =
            ([self.n, self.c, self.h, self.w], [self.k, self.c / self.groups, self.r, self.s]);
        Ok([x, w, self.convolution().output_shape(x, w)?].map(layout::<T>))
    }
}

/// NHWC for 16-bit elements, and NCHW for others.
pub fn layout<T>(shape: [usize; 4]) -> Layout<4> {
    if size_of::<T>() == 2 { Layout::channels_last(shape) } else { Layout::row_major(shape) }
}
