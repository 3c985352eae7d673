//! Reading tensors of any type, and writing results through the epilogue.

use std::ops::Range;

use wavelane_hal::{DevicePtr, Element, ElementType, Real, bf16, f16};

use super::kernel::{Line, prefetch};
use crate::epilogue::PlacedFinishing;
use crate::form::Ending;
use crate::recipe::Running;
use crate::tensor::{CHANNEL, GROUP, Tensor};

/// The side of the squares that a panel is transposed in.
const SQUARE: usize = 4;

/// A tensor in the host's memory. Offsets count elements from index zero.
#[derive(Clone, Copy)]
pub(super) struct Host {
    pub tensor: Tensor,
    address: DevicePtr,
}

impl Host {
    pub fn new(running: &Running<'_>, tensor: Tensor) -> Self {
        Self { tensor, address: running.address(&tensor) }
    }

    #[inline]
    pub fn at<T>(&self, offset: isize) -> *mut T {
        self.address.as_ptr::<T>().wrapping_offset(offset)
    }

    /// Reads evenly spaced elements.
    ///
    /// # Safety
    /// They are within the tensor.
    #[inline]
    pub unsafe fn read<S: Real>(&self, offset: isize, stride: isize, into: &mut [S]) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.tensor.element {
                ElementType::F16 => convert::<f16, S>(self.at(offset), stride, into),
                ElementType::Bf16 => convert::<bf16, S>(self.at(offset), stride, into),
                ElementType::F32 => convert::<f32, S>(self.at(offset), stride, into),
                ElementType::I8 => convert::<i8, S>(self.at(offset), stride, into),
                _ => convert::<f64, S>(self.at(offset), stride, into),
            }
        }
    }

    /// Fills some columns of a panel, one line for each of `depths`. The columns are `stride` apart.
    ///
    /// # Safety
    /// The elements are within the tensor.
    pub unsafe fn gather<S: Real>(
        &self,
        offset: isize,
        depths: &[isize],
        stride: isize,
        panel: &mut [Line<S>],
        columns: Range<usize>,
    ) {
        const COLUMNS_AT_ONCE: usize = 8;
        let are_squares = self.tensor.element == S::TYPE
            && stride != 1
            && columns.len().is_multiple_of(SQUARE)
            && depths.len().is_multiple_of(SQUARE)
            && depths.windows(2).all(|pair| pair[1] == pair[0] + 1);
        if let Some(first) = depths.first().filter(|_| are_squares) {
            let lines = &mut panel[..depths.len()];
            // SAFETY: the caller's promise.
            return unsafe { transpose(self.at::<S>(offset + first), stride, lines, columns) };
        }
        // Columns far apart would evict each other, so only a few are read side by side.
        let width = if stride.abs() > 16 { COLUMNS_AT_ONCE } else { columns.len() };
        for first in columns.clone().step_by(width) {
            let start = offset + (first - columns.start) as isize * stride;
            let part = first..columns.end.min(first + width);
            let is_quick =
                self.tensor.element == S::TYPE && stride != 1 && part.len() == COLUMNS_AT_ONCE;
            for (line, &depth) in panel.iter_mut().zip(depths) {
                // SAFETY: the caller's promise.
                unsafe {
                    match is_quick {
                        true => convert::<S, S>(
                            self.at(start + depth),
                            stride,
                            &mut line.0[first..][..COLUMNS_AT_ONCE],
                        ),
                        false => self.read(start + depth, stride, &mut line.0[part.clone()]),
                    }
                }
            }
        }
    }
}

/// Fills columns from runs that are `stride` apart, and asks for what follows each run.
unsafe fn transpose<S: Real>(
    first: *const S,
    stride: isize,
    lines: &mut [Line<S>],
    columns: Range<usize>,
) {
    let length = lines.len();
    for column in columns.clone().step_by(SQUARE) {
        let runs: [_; SQUARE] = std::array::from_fn(|i| {
            first.wrapping_offset((column + i - columns.start) as isize * stride)
        });
        for (square, lines) in lines.as_chunks_mut::<SQUARE>().0.iter_mut().enumerate() {
            let depth = square * SQUARE;
            prefetch(runs[square % SQUARE].wrapping_add(length + depth).cast());
            // SAFETY: the caller's promise.
            let read = runs.map(|run| unsafe { run.add(depth).cast::<[S; SQUARE]>().read() });
            for (line, values) in lines.iter_mut().zip(transposed(read)) {
                line.0[column..column + SQUARE].copy_from_slice(&values);
            }
        }
    }
}

#[inline(always)]
fn transposed<S: Real>(square: [[S; SQUARE]; SQUARE]) -> [[S; SQUARE]; SQUARE] {
    // The compiler would move the elements one by one.
    #[cfg(target_arch = "x86_64")]
    if let Ok([mut a, mut b, mut c, mut d]) = bytemuck::try_cast::<_, [_; SQUARE]>(square) {
        // SAFETY: every x86-64 processor has SSE.
        unsafe { std::arch::x86_64::_MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d) };
        return bytemuck::cast([a, b, c, d]);
    }
    std::array::from_fn(|i| square.map(|run| run[i]))
}

#[inline(always)]
unsafe fn convert<T: Element, S: Real>(first: *const T, stride: isize, into: &mut [S]) {
    // SAFETY: the caller's promise.
    unsafe {
        if T::TYPE == S::TYPE && stride == 1 {
            return into.as_mut_ptr().copy_from_nonoverlapping(first.cast(), into.len());
        }
        for (step, value) in (0..).zip(into) {
            *value = S::from_f64(real(*first.offset(step * stride)));
        }
    }
}

/// Evenly spaced outputs, and their channels.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub offset: isize,
    pub stride: isize,
    pub channel: isize,
    pub channel_step: isize,
}

impl Run {
    pub fn along(tensor: &Tensor, first: [usize; 6], axis: usize) -> Self {
        let channel = first[GROUP] * tensor.shape[CHANNEL] + first[CHANNEL];
        let (offset, stride) = (tensor.position(first), tensor.strides[axis]);
        Self { offset, stride, channel: channel as isize, channel_step: tensor.channel_step(axis) }
    }
}

/// A result in the host's memory, and what is to be done with its sums.
#[derive(Clone, Copy)]
pub(super) struct Results {
    host: Host,
    finishing: PlacedFinishing,
    is_bare: bool,
}

impl Results {
    pub fn new(running: &Running<'_>, tensor: Tensor, ending: Ending) -> Self {
        let finishing = running.finishing(ending);
        Self { host: Host::new(running, tensor), finishing, is_bare: finishing.is_bare() }
    }

    /// The result, if it takes sums of this type as they are.
    pub fn taking<S: Real>(&self) -> Option<&Host> {
        (self.is_bare && self.host.tensor.element == S::TYPE).then_some(&self.host)
    }

    /// # Safety
    /// The outputs are within the result, and no other thread writes them.
    #[inline]
    pub unsafe fn write<S: Real>(&self, run: Run, sums: &[S]) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.host.tensor.element {
                _ if self.taking::<S>().is_some() && run.stride == 1 => {
                    self.host
                        .at::<S>(run.offset)
                        .copy_from_nonoverlapping(sums.as_ptr(), sums.len());
                }
                ElementType::F16 => self.finish::<f16, S>(run, sums),
                ElementType::Bf16 => self.finish::<bf16, S>(run, sums),
                ElementType::F32 => self.finish::<f32, S>(run, sums),
                ElementType::I32 => self.finish::<i32, S>(run, sums),
                _ => self.finish::<f64, S>(run, sums),
            }
        }
    }

    #[inline(never)]
    unsafe fn finish<T: Element, S: Real>(&self, run: Run, sums: &[S]) {
        let PlacedFinishing { blend, residual_distance, activation, .. } = self.finishing;
        let [alpha, beta] =
            [blend.alpha, blend.beta].map(|factor| real(T::Compute::from_f64(factor)));
        let Run { offset, stride, mut channel, channel_step } = run;
        let mut output = self.host.at::<T>(offset);
        let mut affine = (1.0, 0.0);
        for (step, &sum) in sums.iter().enumerate() {
            let mut value = real(sum);
            // SAFETY: the caller's promise, and the epilogue was checked against the result.
            unsafe {
                if !self.is_bare {
                    if step == 0 || channel_step > 0 {
                        affine = self.affine::<T>(channel as usize);
                    }
                    value = if alpha == 0.0 { 0.0 } else { alpha * value };
                    value += if beta == 0.0 { 0.0 } else { beta * real(*output) };
                    value = value * affine.0 + affine.1;
                    if let Some(distance) = residual_distance {
                        let residual = output.expose_provenance().wrapping_add_signed(distance);
                        value += real(*std::ptr::with_exposed_provenance::<T>(residual));
                    }
                    value = activation.apply(value);
                }
                *output = T::narrow(T::Compute::from_f64(value));
            }
            (output, channel) = (output.wrapping_offset(stride), channel + channel_step);
        }
    }

    /// The bias and the normalisation of a channel, as a factor and an offset.
    #[inline]
    unsafe fn affine<T: Element>(&self, channel: usize) -> (f64, f64) {
        let PlacedFinishing { bias, statistics, epsilon, .. } = self.finishing;
        // SAFETY: the vectors have one value for each channel.
        let bias = bias.map_or(0.0, |bias| real(unsafe { *bias.as_ptr::<T>().add(channel) }));
        let Some(statistics) = statistics else { return (1.0, bias) };
        // SAFETY: as above.
        let read = |vector: DevicePtr| real(unsafe { *vector.as_ptr::<T::Compute>().add(channel) });
        let [scale, shift, mean, variance] = statistics.map(read);
        let factor = scale / (variance + epsilon).sqrt();
        (factor, (bias - mean) * factor + shift)
    }
}

#[inline]
fn real(value: impl Element) -> f64 {
    value.widen().to_c64().re
}
