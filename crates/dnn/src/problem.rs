//! A checked convolution, as solvers see it.

use wavelane_blas::tiling::Extents;
use wavelane_hal::{Access, ElementType, Float, Layout, View};
use wavelane_kcache::Handle;
use wavelane_kcache::select::{self, Signature};

use crate::error::require;
use crate::{Convolution, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Tensor {
    pub shape: [usize; 4],
    pub strides: [isize; 4],
    /// Whether it starts on a multiple of 16 bytes.
    pub is_aligned: bool,
}

impl Tensor {
    fn of<T: Float>(view: View<'_, T, 4>) -> Self {
        Self {
            shape: view.shape(),
            strides: view.strides(),
            is_aligned: view.access().address().is_aligned_to(16),
        }
    }

    /// Whether the channels are finer in memory than the pixels.
    pub fn is_channels_last(&self) -> bool {
        let pixel_axes = [2, 3].into_iter().filter(|&axis| self.shape[axis] > 1);
        let finest_pixel = pixel_axes.map(|axis| self.strides[axis].unsigned_abs()).min();
        self.shape[1] > 1
            && finest_pixel.is_none_or(|stride| self.strides[1].unsigned_abs() < stride)
    }

    /// Elements from the lowest address to the highest.
    pub fn span(&self) -> usize {
        Layout::strided(self.shape, self.strides).span()
    }

    /// The distance in elements from index zero.
    #[inline]
    pub fn offset(&self, index: [usize; 4]) -> isize {
        (0..4).map(|axis| index[axis] as isize * self.strides[axis]).sum()
    }

    fn class(&self) -> &'static str {
        let is = |layout: Layout<4>| {
            (0..4).all(|axis| self.shape[axis] == 1 || self.strides[axis] == layout.strides[axis])
        };
        match self.is_aligned {
            true if is(Layout::channels_last(self.shape)) => "nhwc",
            true if is(Layout::row_major(self.shape)) => "nchw",
            _ if self.is_channels_last() => "strided-nhwc",
            _ => "strided-nchw",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Problem {
    pub element: ElementType,
    pub convolution: Convolution,
    pub x: Tensor,
    pub w: Tensor,
    pub y: Tensor,
}

impl Problem {
    pub fn new<T: Float>(
        convolution: &Convolution,
        x: View<'_, T, 4>,
        w: View<'_, T, 4>,
        y: View<'_, T, 4>,
    ) -> Result<Self> {
        let shape = convolution.output_shape(x.shape(), w.shape())?;
        require(y.shape() == shape, "output", || {
            format!("its shape is {:?}, and the result's is {shape:?}", y.shape())
        })?;
        let [x, w, y] = [x, w, y].map(Tensor::of);
        Ok(Self { element: T::TYPE, convolution: *convolution, x, w, y })
    }

    /// The convolution as a batch of products, in the terms of convolution.h.
    pub fn extents(&self) -> Extents {
        let ([images, outputs, height, width], groups) = (self.y.shape, self.convolution.groups);
        let depth = self.w.shape[1..].iter().product();
        Extents { batch: groups, rows: images * height * width, columns: outputs / groups, depth }
    }

    pub fn multiply_adds(&self) -> f64 {
        let Extents { batch, rows, columns, depth } = self.extents();
        (batch * rows * columns) as f64 * depth as f64
    }
}

impl select::Problem for Problem {
    type Plan = dyn Plan;

    fn signature(&self) -> Signature {
        let Convolution { stride: [u, v], dilation: [l, j], groups, .. } = self.convolution;
        let ([n, k, p, q], [_, c, r, s]) = (self.y.shape, self.w.shape);
        let [x, w, y] = [self.x, self.w, self.y].map(|tensor| tensor.class());
        let class = format!(
            "conv-forward {} x={x} w={w} y={y} filter={r}x{s} stride={u}x{v} dilation={l}x{j}",
            self.element
        );
        Signature::new(class, [n, p, q, groups, c, k / groups])
    }
}

pub(crate) struct Call<'a> {
    pub x: Access<'a>,
    pub w: Access<'a>,
    pub y: Access<'a>,
}

impl<'a> Call<'a> {
    pub fn accesses(&self) -> [Access<'a>; 3] {
        [self.x, self.w, self.y]
    }
}

pub(crate) trait Plan: Send + Sync + 'static {
    /// # Safety
    /// The tensors are laid out as in the plan's problem, whose output is not empty.
    unsafe fn run(&self, handle: &Handle, call: &Call<'_>) -> wavelane_kcache::Result<()>;
}
