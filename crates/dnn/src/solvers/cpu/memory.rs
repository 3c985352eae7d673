//! Reading tensors of any type, and writing results through the epilogue.

use wavelane_hal::{DevicePtr, Element, ElementType, Real, bf16, f16};

use crate::epilogue::PlacedFinishing;
use crate::form::Ending;
use crate::recipe::Running;
use crate::tensor::{CHANNEL, GROUP, Tensor};

/// A tensor in the host's memory. Its methods need indices to be within its shape.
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
    pub fn at<T>(&self, index: [usize; 6]) -> *mut T {
        self.address.as_ptr::<T>().wrapping_offset(self.tensor.position(index))
    }

    /// Reads along `axis`, from `first` on.
    pub unsafe fn read<S: Real>(&self, first: [usize; 6], axis: usize, into: &mut [S]) {
        unsafe fn convert<T: Element, S: Real>(first: *const T, stride: isize, into: &mut [S]) {
            for (step, value) in (0..).zip(into) {
                // SAFETY: the caller's promise.
                *value = S::from_c64(unsafe { *first.offset(step * stride) }.widen().to_c64());
            }
        }

        let stride = self.tensor.strides[axis];
        // SAFETY: the caller's promise.
        unsafe {
            match self.tensor.element {
                ElementType::F16 => convert::<f16, S>(self.at(first), stride, into),
                ElementType::Bf16 => convert::<bf16, S>(self.at(first), stride, into),
                ElementType::F32 => convert::<f32, S>(self.at(first), stride, into),
                ElementType::I8 => convert::<i8, S>(self.at(first), stride, into),
                _ => convert::<f64, S>(self.at(first), stride, into),
            }
        }
    }
}

/// A result in the host's memory, and what is to be done with its sums.
#[derive(Clone, Copy)]
pub(super) struct Results {
    pub host: Host,
    finishing: PlacedFinishing,
    is_bare: bool,
}

impl Results {
    pub fn new(running: &Running<'_>, tensor: Tensor, ending: Ending) -> Self {
        let finishing = running.finishing(ending);
        Self { host: Host::new(running, tensor), finishing, is_bare: finishing.is_bare() }
    }

    /// Writes along `axis`, from `first` on.
    ///
    /// # Safety
    /// The indices are within the result, and no other thread writes them.
    #[inline]
    pub unsafe fn write<S: Real>(&self, first: [usize; 6], axis: usize, sums: &[S]) {
        let Tensor { element, strides, .. } = self.host.tensor;
        // SAFETY: the caller's promise.
        unsafe {
            match element {
                _ if self.is_bare && element == S::TYPE && strides[axis] == 1 => {
                    self.host.at::<S>(first).copy_from_nonoverlapping(sums.as_ptr(), sums.len());
                }
                ElementType::F16 => self.finish::<f16, S>(first, axis, sums),
                ElementType::Bf16 => self.finish::<bf16, S>(first, axis, sums),
                ElementType::F32 => self.finish::<f32, S>(first, axis, sums),
                ElementType::I32 => self.finish::<i32, S>(first, axis, sums),
                _ => self.finish::<f64, S>(first, axis, sums),
            }
        }
    }

    #[inline(never)]
    unsafe fn finish<T: Element, S: Real>(&self, first: [usize; 6], axis: usize, sums: &[S]) {
        let Tensor { shape, strides, .. } = self.host.tensor;
        let PlacedFinishing { blend, residual_distance, activation, .. } = self.finishing;
        let [alpha, beta] =
            [blend.alpha, blend.beta].map(|factor| real(T::Compute::from_f64(factor)));
        let channel_step = match axis {
            GROUP => shape[CHANNEL],
            CHANNEL => 1,
            _ => 0,
        };
        let (mut output, mut channel) =
            (self.host.at::<T>(first), first[GROUP] * shape[CHANNEL] + first[CHANNEL]);
        let mut affine = (1.0, 0.0);
        for (step, &sum) in sums.iter().enumerate() {
            let mut value = real(sum);
            // SAFETY: the caller's promise, and the epilogue was checked against the result.
            unsafe {
                if !self.is_bare {
                    if step == 0 || channel_step > 0 {
                        affine = self.affine::<T>(channel);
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
            (output, channel) = (output.wrapping_offset(strides[axis]), channel + channel_step);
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
