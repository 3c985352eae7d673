//! The host's side of convolution.h, which the implicit-GEMM kernels share.

use wavelane_blas::tiling::{Divisor, Extents};
use wavelane_hal::{Access, DevicePtr};
use wavelane_kcache::select::Declined;
use wavelane_kcache::{Scaling, Source, embed};

use crate::problem::Problem;

pub(super) static HEADER: Source = embed!("convolution.h");

/// Pixels, depths and coordinates have 31 bits, with room for a tile to reach past the end.
pub(super) const LARGEST_INDEX: usize = Divisor::LIMIT - 1024;

#[derive(Clone, Copy)]
#[repr(C)]
struct Pixels {
    height: Divisor,
    width: Divisor,
}

impl Pixels {
    fn of(problem: &Problem) -> Self {
        Self { height: Divisor::new(problem.y.shape[2]), width: Divisor::new(problem.y.shape[3]) }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Windows {
    pixels: Pixels,
    step: [u32; 2],
    padding: [u32; 2],
    dilation: [u32; 2],
}

impl Windows {
    pub fn new(problem: &Problem) -> Result<Self, Declined> {
        let (Extents { rows, depth, .. }, convolution) = (problem.extents(), problem.convolution);
        let padded = [0, 1].map(|i| {
            problem.x.shape[2 + i] + convolution.padding_before[i] + convolution.padding_after[i]
        });
        let channels = [problem.x.shape[1], problem.y.shape[1]];
        let indices = [[rows, depth], channels, padded, convolution.stride, convolution.dilation];
        Declined::unless(
            indices.as_flattened().iter().all(|&index| index <= LARGEST_INDEX),
            "has 32-bit indices",
        )?;
        let narrow = |pair: [usize; 2]| pair.map(|value| value as u32);
        Ok(Self {
            pixels: Pixels::of(problem),
            step: narrow(convolution.stride),
            padding: narrow(convolution.padding_before),
            dilation: narrow(convolution.dilation),
        })
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct ImageOutput {
    scaling: Scaling,
    data: DevicePtr,
    group_stride: isize,
    strides: [isize; 4],
    pixels: Pixels,
}

impl ImageOutput {
    pub fn new(problem: &Problem, y: Access<'_>) -> Self {
        let strides = problem.y.strides;
        let group_stride = strides[1].wrapping_mul(problem.extents().columns as isize);
        Self {
            scaling: Scaling::new(problem.element, 1.0, 0.0),
            data: y.address(),
            group_stride,
            strides,
            pixels: Pixels::of(problem),
        }
    }
}
