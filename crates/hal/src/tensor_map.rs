//! Descriptors for TMA, the unit that moves whole tiles to and from shared memory.

use std::ffi::c_int;

use crate::{Device, DevicePtr, ElementType, Error, Result};

const NO_INTERLEAVE: c_int = 0;
const SWIZZLE_128_BYTES: c_int = 3;
const FETCH_128_BYTES: c_int = 2;
const FILL_WITH_ZEROS: c_int = 0;

/// A kernel argument that describes an array and the tiles to copy from or to it.
///
/// Tiles lie in shared memory with the 128-byte swizzle. Elements outside the array read as zero.
/// They are not written, except that a store rounds the first axis up to a multiple of 16 bytes.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct TensorMap([u64; 16]);

/// The array behind a [`TensorMap`], with its contiguous axis first.
#[derive(Debug, Clone, Copy)]
pub struct TensorMapSource<const N: usize> {
    /// The first element, on a multiple of 16 bytes.
    pub address: DevicePtr,
    /// The elements' type.
    pub element: ElementType,
    /// The extent of each axis.
    pub shape: [usize; N],
    /// Elements between neighbours: one for the first axis, and multiples of 16 bytes after it.
    pub strides: [usize; N],
}

/// How windows slide over an image whose axes are channel, width, height, perhaps depth, and
/// batch. Each array below starts with the width, and a flat image ignores its last entry.
#[derive(Debug, Clone, Copy)]
pub struct Im2col {
    /// The first window's corner, relative to the first pixel.
    pub lower_corner: [i32; 3],
    /// The furthest that a window's corner may lie, relative to the last pixel.
    pub upper_corner: [i32; 3],
    /// Pixels between windows.
    pub step: [u32; 3],
    /// Channels in a tile.
    pub channels: u32,
    /// Windows in a tile.
    pub windows: u32,
}

impl<const N: usize> TensorMapSource<N> {
    fn data_type(&self) -> c_int {
        match self.element {
            ElementType::U32 => 2,
            ElementType::I32 => 3,
            ElementType::I64 => 5,
            ElementType::F16 => 6,
            ElementType::F32 => 7,
            ElementType::F64 | ElementType::C32 => 8,
            // No type is this wide, so the driver refuses the map.
            ElementType::C64 => -1,
            ElementType::Bf16 => 9,
            // The rest are bytes.
            _ => 0,
        }
    }

    fn extents(&self) -> [u64; N] {
        self.shape.map(|extent| extent as u64)
    }

    fn byte_strides(&self) -> [u64; N] {
        const { assert!(N >= 1 && N <= 5, "a tensor map has one to five axes") };
        self.strides.map(|stride| stride.saturating_mul(self.element.size()) as u64)
    }
}

impl TensorMap {
    /// A map for rectangular tiles of this shape.
    pub fn tiled<const N: usize>(
        device: &Device,
        source: &TensorMapSource<N>,
        tile: [u32; N],
    ) -> Result<Self> {
        let context = capable(device)?;
        let encode = context.require(context.table().encode_tiled, "tensor maps")?;
        let (extents, strides, mut map) =
            (source.extents(), source.byte_strides(), Self::default());
        let _current = context.enter()?;
        // SAFETY: each array is as long as the rank asks, and the driver checks their values.
        let status = unsafe {
            encode(
                &mut map,
                source.data_type(),
                N as u32,
                source.address,
                extents.as_ptr(),
                strides[1..].as_ptr(),
                tile.as_ptr(),
                [1; N].as_ptr(),
                NO_INTERLEAVE,
                SWIZZLE_128_BYTES,
                FETCH_128_BYTES,
                FILL_WITH_ZEROS,
            )
        };
        context.check("encode_tiled", status).map(|()| map)
    }

    /// A map for tiles that hold one pixel from each of several consecutive windows.
    pub fn im2col<const N: usize>(
        device: &Device,
        source: &TensorMapSource<N>,
        windows: &Im2col,
    ) -> Result<Self> {
        const { assert!(N >= 4, "an image has two or three spatial axes") };
        let context = capable(device)?;
        let encode = context.require(context.table().encode_im2col, "im2col tensor maps")?;
        let (extents, strides, mut map) =
            (source.extents(), source.byte_strides(), Self::default());
        let mut steps = [1; N];
        steps[1..N - 1].copy_from_slice(&windows.step[..N - 2]);
        let _current = context.enter()?;
        // SAFETY: each array is as long as the rank asks, and the driver checks their values.
        let status = unsafe {
            encode(
                &mut map,
                source.data_type(),
                N as u32,
                source.address,
                extents.as_ptr(),
                strides[1..].as_ptr(),
                windows.lower_corner.as_ptr(),
                windows.upper_corner.as_ptr(),
                windows.channels,
                windows.windows,
                steps.as_ptr(),
                NO_INTERLEAVE,
                SWIZZLE_128_BYTES,
                FETCH_128_BYTES,
                FILL_WITH_ZEROS,
            )
        };
        context.check("encode_im2col", status).map(|()| map)
    }
}

fn capable(device: &Device) -> Result<&'static crate::driver::Context> {
    let context = device.context().filter(|_| device.properties().tensor_maps);
    context.ok_or(Error::Unsupported { device: device.id(), feature: "tensor maps" })
}
