//! Problems from broad ranges, so that no list can be learnt.

use std::fmt;
use std::ops::RangeInclusive;

use fastrand::Rng;
use serde::Serialize;
use wavelane_dnn::{Convolution, Layout};

/// Of the three operands of a problem together.
pub const MOST_ELEMENTS: usize = 1 << 26;

pub struct Draw {
    rng: Rng,
    multiply_adds: RangeInclusive<f64>,
    elements: usize,
}

impl Draw {
    pub fn new(seed: u64, is_for_cpu: bool) -> Self {
        let (multiply_adds, elements) = match is_for_cpu {
            true => (1e6..=2e9, MOST_ELEMENTS / 8),
            false => (1e6..=2e11, MOST_ELEMENTS),
        };
        Self { rng: Rng::with_seed(seed), multiply_adds, elements }
    }

    fn chance(&mut self, share: f64) -> bool {
        self.rng.f64() < share
    }

    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.rng.usize(..among.len())]
    }

    /// Even in its logarithm.
    fn between(&mut self, least: usize, most: usize) -> usize {
        (least as f64 * ((most + 1) as f64 / least as f64).powf(self.rng.f64())) as usize
    }

    /// Round more often than not.
    fn size(&mut self, most: usize) -> usize {
        let (size, multiple) = (self.between(1, most), self.pick(&[1, 1, 8, 8, 64]));
        if size < multiple { size } else { size / multiple * multiple }
    }

    fn suits<const N: usize>(&self, multiply_adds: f64, layouts: &[Layout<N>; 3]) -> bool {
        self.multiply_adds.contains(&multiply_adds)
            && layouts.iter().map(Layout::span).sum::<usize>() <= self.elements
    }

    /// A batch of column-major products.
    pub fn product(&mut self) -> Product {
        loop {
            let [m, n, k] = [(); 3].map(|()| self.size(50_000));
            let batch = if self.chance(0.35) { self.between(2, 20_000) } else { 1 };
            let are_transposed = [self.rng.bool(), self.rng.bool()];
            let padding = if self.chance(0.15) { self.rng.usize(1..8) } else { 0 };
            let product = Product { sizes: [batch, m, n, k], are_transposed, padding };
            if self.suits(product.sizes.map(|it| it as f64).iter().product(), &product.layouts()) {
                return product;
            }
        }
    }

    /// One that PyTorch has a product of bytes for.
    pub fn product_of_bytes(&mut self) -> Product {
        loop {
            let product = self.product();
            if let [1, m, n @ (17..), k] = product.sizes {
                return Product::linear([m.next_multiple_of(8), n, k.next_multiple_of(8)]);
            }
        }
    }

    pub fn layer(&mut self) -> Layer {
        // Drawn first, since the limits would favour some.
        let (axes, is_channels_last) = (self.pick(&[1, 2, 2, 2, 2, 2, 3]), self.rng.bool());
        let (is_transposed, grouping) = (self.chance(0.12), self.rng.f64());
        loop {
            let (groups, channels) = match grouping {
                ..0.7 => (1, [self.size(2048), self.size(2048)]),
                ..0.85 => (self.size(2048), [1, 1]),
                _ => (self.pick(&[2, 4, 8, 32]), [self.size(128), self.size(128)]),
            };
            let taps = self.pick(&[1, 1, 1, 2, 3, 3, 3, 3, 3, 3, 4, 5, 5, 7, 7, 11, 16]);
            let stride = self.pick(&[1, 1, 1, 1, 2, 2, taps]);
            let is_dilated = stride == 1 && taps > 1 && self.chance(0.15);
            let dilation = if is_dilated { self.between(2, 12) } else { 1 };
            let is_padded = stride < taps && self.chance(0.8);
            let side = self.between(4, [50_000, 512, 96][axes - 1]);
            let other = if self.chance(0.7) { side } else { self.between(side / 2, side * 2) };
            let layer = Layer {
                axes,
                images: self.between(1, 128),
                groups,
                channels,
                pixels: [other, side],
                taps,
                stride,
                dilation,
                padding: if is_padded { (taps - 1) * dilation / 2 } else { 0 },
                is_transposed,
                is_channels_last,
            };
            let suits = |layouts @ [x, w, y]: [Layout<5>; 3]| {
                let windows = if is_transposed { x } else { y };
                self.suits((windows.len() / windows.shape[1]) as f64 * w.len() as f64, &layouts)
            };
            if layer.layouts().is_some_and(suits) {
                return layer;
            }
        }
    }
}

pub struct Product {
    /// The batch, m, n and k.
    sizes: [usize; 4],
    are_transposed: [bool; 2],
    /// What each leading dimension has beyond the least.
    padding: usize,
}

impl Product {
    /// As PyTorch's `linear` lays it out.
    pub fn linear([m, n, k]: [usize; 3]) -> Self {
        Self { sizes: [1, m, n, k], are_transposed: [true, false], padding: 0 }
    }

    /// Of A, B and C.
    pub fn layouts(&self) -> [Layout<3>; 3] {
        let ([batch, m, n, k], [a, b]) = (self.sizes, self.are_transposed);
        [(m, k, a), (k, n, b), (m, n, false)].map(|(rows, columns, is_transposed)| {
            let strides = match is_transposed {
                true => [rows * (columns + self.padding), columns + self.padding, 1],
                false => [columns * (rows + self.padding), 1, rows + self.padding],
            };
            Layout::strided([batch, rows, columns], strides.map(|stride| stride as isize))
        })
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [batch, m, n, k] = self.sizes;
        let [a, b] = self.are_transposed.map(|is_transposed| if is_transposed { 'T' } else { 'N' });
        write!(f, "{m}x{n}x{k} {a}{b} +{} batch {batch}", self.padding)
    }
}

#[derive(Serialize)]
pub struct Layer {
    /// The spatial ones.
    axes: usize,
    images: usize,
    groups: usize,
    /// Of x and of y, in a group.
    channels: [usize; 2],
    /// Along the other axes, and along the last.
    pixels: [usize; 2],
    taps: usize,
    stride: usize,
    dilation: usize,
    padding: usize,
    is_transposed: bool,
    is_channels_last: bool,
}

impl Layer {
    pub fn layout_name(&self) -> &'static str {
        if self.is_channels_last { "NHWC" } else { "NCHW" }
    }

    fn spatial(&self, value: usize, where_absent: usize) -> [usize; 3] {
        [3, 2, 1].map(|needed| if self.axes >= needed { value } else { where_absent })
    }

    pub fn convolution(&self) -> Convolution {
        let convolution = Convolution::new()
            .stride(self.spatial(self.stride, 1))
            .dilation(self.spatial(self.dilation, 1))
            .padding(self.spatial(self.padding, 0))
            .groups(self.groups);
        if self.is_transposed { convolution.transposed() } else { convolution }
    }

    /// Of x, w and y, if the filter fits.
    pub fn layouts(&self) -> Option<[Layout<5>; 3]> {
        let ([c, k], [t, r, s]) = (self.channels, self.spatial(self.taps, 1));
        let [d, h, _] = self.spatial(self.pixels[0], 1);
        let x = [self.images, self.groups * c, d, h, self.pixels[1]];
        let [outer, inner] = if self.is_transposed { [c, k] } else { [k, c] };
        let w = [self.groups * outer, inner, t, r, s];
        let layout = if self.is_channels_last { Layout::channels_last } else { Layout::row_major };
        Some([x, w, self.convolution().output_shape(x, w).ok()?].map(layout))
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            axes, images, groups, channels: [c, k], taps, stride, dilation, padding, ..
        } = self;
        write!(f, "{images}x{}x", self.pixels[1])?;
        (1..*axes).try_for_each(|_| write!(f, "{}x", self.pixels[0]))?;
        let arrow = if self.is_transposed { '<' } else { '>' };
        write!(f, "{groups}x{c}{arrow}{k} {taps}/{stride} d{dilation} p{padding}")
    }
}
