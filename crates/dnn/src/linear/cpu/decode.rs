//! Turns stored weights into `f32`, a group at a time. weights.h is the GPU's twin.

use std::ops::Range;
use std::sync::LazyLock;

use pulp::{Simd, WithSimd};
use wavelane_hal::{DevicePtr, ElementType, f16};

use super::Rows;
use crate::linear::planes::{GROUP, Planes};
use crate::linear::{BlockFormat, Stored, Weights};
use crate::simd::{dispatch, widen_halves};

/// Weights on the host.
pub struct Source {
    pub(super) planes: Planes,
    pub(super) storage: Storage,
}

#[derive(Clone, Copy)]
pub(super) enum Storage {
    Blocks(BlockFormat),
    /// Contiguous rows of whole groups.
    Grouped(ElementType),
    /// Floats that no decoder takes.
    Other(Rows),
}

/// Evaluates `$body` with the weights' decoder, or else `$other`.
macro_rules! with_decoder {
    ($source:expr, |$decoder:ident| $body:expr, $other:expr) => {{
        use wavelane_hal::ElementType::*;
        use $crate::linear::BlockFormat::*;
        use $crate::linear::cpu::decode::{self, Storage::*};
        match $source.storage {
            Blocks(Q8_0) => {
                let $decoder = decode::Eight;
                $body
            }
            Blocks(Q4_0) => {
                let $decoder = decode::Four;
                $body
            }
            Blocks(Q4_K) => {
                let $decoder = decode::FourWithMinimum;
                $body
            }
            Blocks(Q6_K) => {
                let $decoder = decode::Six;
                $body
            }
            Grouped(F16) => {
                let $decoder = decode::Half;
                $body
            }
            Grouped(Bf16) => {
                let $decoder = decode::Brain;
                $body
            }
            Grouped(_) => {
                let $decoder = decode::Plain;
                $body
            }
            Other(_) => $other,
        }
    }};
}
pub(super) use with_decoder;

impl Source {
    pub fn of(weights: Weights<'_>) -> Self {
        let storage = match weights.0 {
            Stored::Quantized(matrix) => Storage::Blocks(matrix.format()),
            Stored::Plain { matrix, .. } => {
                let is_grouped = matrix.strides[1] == 1 && matrix.shape[1].is_multiple_of(GROUP);
                match is_grouped && matrix.element.size() > 1 {
                    true => Storage::Grouped(matrix.element),
                    false => Storage::Other(Rows::of(&matrix)),
                }
            }
        };
        Self { planes: Planes::of(weights), storage }
    }

    pub(super) fn rows(&self) -> usize {
        self.planes.rows as usize
    }

    pub(super) fn depth(&self) -> usize {
        self.planes.depth as usize
    }

    pub(super) fn needs_staging(&self) -> bool {
        matches!(self.storage, Storage::Other(_))
    }

    /// # Safety
    /// The weights have this row.
    #[inline]
    pub(super) unsafe fn scale(&self, row: usize) -> f32 {
        match self.planes.row_scales {
            DevicePtr::NULL => 1.0,
            // SAFETY: the caller's promise.
            scales => unsafe {
                *scales.as_ptr::<f32>().offset(row as isize * self.planes.row_scale_stride)
            },
        }
    }

    /// Decodes a part of some rows, without their scales, into equal parts of `values`.
    ///
    /// # Safety
    /// The weights have that part, which starts on a group and ends on one or with the row.
    pub(super) unsafe fn read(&self, rows: Range<usize>, part: Range<usize>, values: &mut [f32]) {
        let pitch = (values.len() / rows.len()).max(1);
        if let Storage::Other(matrix) = self.storage {
            for (row, values) in rows.zip(values.chunks_mut(pitch)) {
                // SAFETY: the caller's promise.
                unsafe { matrix.at(row, part.start).read(&mut values[..part.len()]) };
            }
            return;
        }
        let planes = self.planes.rows_from(rows.start, rows.len());
        with_decoder!(
            self,
            |decoder| dispatch(Decoding { decoder, planes, part, values, pitch }),
            ()
        )
    }
}

struct Decoding<'a, D> {
    decoder: D,
    planes: Planes,
    part: Range<usize>,
    values: &'a mut [f32],
    pitch: usize,
}

impl<D: Decode> WithSimd for Decoding<'_, D> {
    type Output = ();

    #[inline(always)]
    fn with_simd<V: Simd>(self, _: V) {
        let halves = Halves::table();
        for (row, values) in self.values.chunks_mut(self.pitch).enumerate() {
            let (row, groups) =
                (self.planes.rows_from(row, 1), self.part.start / GROUP..self.part.end / GROUP);
            for (values, group) in values.as_chunks_mut().0.iter_mut().zip(groups) {
                // SAFETY: `read` has been promised that the row has this group.
                *values = unsafe { self.decoder.group::<V>(&row, group, halves) };
            }
        }
    }
}

/// Every `f16` as an `f32`. Looking a scale up leaves the vector units to the codes.
#[derive(Clone, Copy)]
pub(super) struct Halves(&'static [f32; 1 << 16]);

impl Halves {
    pub fn table() -> Self {
        static TABLE: LazyLock<Vec<f32>> =
            LazyLock::new(|| (0..=u16::MAX).map(|bits| f16::from_bits(bits).to_f32()).collect());
        Self(&TABLE.as_chunks().0[0])
    }

    #[inline(always)]
    fn get(self, bits: u16) -> f32 {
        self.0[usize::from(bits)]
    }
}

pub(super) trait Decode: Copy {
    /// # Safety
    /// The first row of the planes has this group, and the call is inside [`dispatch`].
    unsafe fn group<V: Simd>(self, row: &Planes, group: usize, halves: Halves) -> [f32; GROUP];
}

/// The `index`th `T` of a plane.
#[inline(always)]
unsafe fn at<T>(plane: DevicePtr, index: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { plane.as_ptr::<T>().add(index).read_unaligned() }
}

/// The `index`th run of `N` bytes in a plane.
#[inline(always)]
unsafe fn bytes<'a, const N: usize>(plane: DevicePtr, index: usize) -> &'a [u8; N] {
    // SAFETY: the caller's promise.
    unsafe { &*plane.as_ptr::<[u8; N]>().add(index) }
}

/// A group from `weight(half, i)`. As two loops it is vectorised, and as one it is not.
#[inline(always)]
fn each(weight: impl Fn(usize, usize) -> f32) -> [f32; GROUP] {
    let mut weights = [0.0; GROUP];
    for (i, place) in weights[..16].iter_mut().enumerate() {
        *place = weight(0, i);
    }
    for (i, place) in weights[16..].iter_mut().enumerate() {
        *place = weight(1, i);
    }
    weights
}

#[inline(always)]
fn nibble(codes: &[u8; 16], half: usize, i: usize) -> i32 {
    i32::from(codes[i]) >> (4 * half) & 0xf
}

macro_rules! decoders {
    ($($name:ident: |$row:ident, $group:ident, $halves:pat_param| $body:block)*) => {$(
        #[derive(Clone, Copy)]
        pub(super) struct $name;

        impl Decode for $name {
            #[inline(always)]
            unsafe fn group<V: Simd>(self, $row: &Planes, $group: usize, $halves: Halves) -> [f32; GROUP] {
                // SAFETY: the caller's promise.
                unsafe { $body }
            }
        }
    )*};
}

decoders! {
    Plain: |row, group, _| { at(row.codes, group) }
    Half: |row, group, _| {
        let [low, high]: [[f16; 16]; 2] = at(row.codes, group);
        bytemuck::cast([widen_halves::<V>(low), widen_halves::<V>(high)])
    }
    Brain: |row, group, _| {
        let bits: [u16; GROUP] = at(row.codes, group);
        each(#[inline(always)] |half, i| f32::from_bits(u32::from(bits[16 * half + i]) << 16))
    }
    Eight: |row, group, halves| {
        let (codes, scale) = (bytes::<GROUP>(row.codes, group), halves.get(at(row.group_scales, group)));
        each(#[inline(always)] |half, i| scale * f32::from(codes[16 * half + i].cast_signed()))
    }
    Four: |row, group, halves| {
        let (codes, scale) = (bytes(row.codes, group), halves.get(at(row.group_scales, group)));
        each(#[inline(always)] |half, i| scale * (nibble(codes, half, i) - 8) as f32)
    }
    FourWithMinimum: |row, group, halves| {
        let (codes, own) = (bytes(row.codes, group), bytes::<2>(row.group_scales, group));
        let shared: [u16; 2] = at(row.block_scales, group / 8);
        let scale = halves.get(shared[0]) * f32::from(own[0]);
        let minimum = halves.get(shared[1]) * f32::from(own[1]);
        each(#[inline(always)] |half, i| scale * nibble(codes, half, i) as f32 - minimum)
    }
    Six: |row, group, halves| {
        let (codes, high_bits) = (bytes(row.codes, group), bytes::<8>(row.high_bits, group));
        let own: [i8; 2] = at(row.group_scales, group);
        let shared = halves.get(at(row.block_scales, group / 8 * 2));
        each(#[inline(always)] |half, i| {
            let high = i32::from(high_bits[i % 8]) >> (i / 8 * 2 + 4 * half) & 3;
            shared * f32::from(own[half]) * ((nibble(codes, half, i) | high << 4) - 32) as f32
        })
    }
}
