//! Reading tensors of any type, and writing results through the epilogue.

use wavelane_hal::{Access, DevicePtr, Element, ElementType, Field, Real, bf16, c32, c64, f16};

use crate::plan::Running;
use crate::{Ending, Epilogue, Place, Tensor};

/// A tensor in the host's memory. Offsets count elements from index zero.
#[derive(Clone, Copy)]
pub struct Host<const N: usize> {
    /// Its layout.
    pub tensor: Tensor<Place, N>,
    address: DevicePtr,
}

impl<const N: usize> Host<N> {
    /// The tensor in a call.
    pub fn new(running: &Running<'_>, tensor: Tensor<Place, N>) -> Self {
        Self { tensor, address: running.address(&tensor) }
    }

    /// The address of an element.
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
pub struct Run {
    /// The elements from index zero to the first.
    pub offset: isize,
    /// The elements from each to the next.
    pub stride: isize,
    /// The channel of the first.
    pub channel: isize,
    /// How far the channel moves.
    pub channel_step: isize,
}

/// A result in the host's memory, and what is to be done with its sums.
#[derive(Clone, Copy)]
pub struct Results<'a> {
    address: DevicePtr,
    element: ElementType,
    epilogue: &'a Epilogue<'a>,
    is_bare: bool,
}

impl<'a> Results<'a> {
    /// The result of a step.
    pub fn new<const N: usize>(
        running: &Running<'a>,
        tensor: Tensor<Place, N>,
        ending: Ending,
    ) -> Self {
        Self::at(running.address(&tensor), tensor.element, running.epilogue(ending))
    }

    pub(super) fn at(address: DevicePtr, element: ElementType, epilogue: &'a Epilogue<'a>) -> Self {
        Self { address, element, epilogue, is_bare: epilogue.overwrites() && !epilogue.is_fused() }
    }

    /// Index zero of the result, if it takes sums of this type as they are.
    pub fn taking<S: Field>(&self) -> Option<*mut S> {
        (self.is_bare && self.element == S::TYPE).then_some(self.address.as_ptr())
    }

    /// Writes sums through the epilogue.
    ///
    /// # Safety
    /// The outputs are within the result, and no other thread writes them.
    #[inline]
    pub unsafe fn write<S: Field>(&self, run: Run, sums: &[S]) {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(first) = self.taking::<S>().filter(|_| run.stride == 1) {
                let first = first.wrapping_offset(run.offset);
                return first.copy_from_nonoverlapping(sums.as_ptr(), sums.len());
            }
            match self.element {
                ElementType::C32 if S::TYPE.is_complex() => self.finish::<c32, S, c64>(run, sums),
                _ if S::TYPE.is_complex() => self.finish::<c64, S, c64>(run, sums),
                ElementType::F16 => self.finish::<f16, S, f64>(run, sums),
                ElementType::Bf16 => self.finish::<bf16, S, f64>(run, sums),
                ElementType::F32 => self.finish::<f32, S, f64>(run, sums),
                ElementType::I32 => self.finish::<i32, S, f64>(run, sums),
                _ => self.finish::<f64, S, f64>(run, sums),
            }
        }
    }

    /// Works in the type `V`.
    #[inline(never)]
    unsafe fn finish<T: Element, S: Field, V: Field>(&self, run: Run, sums: &[S]) {
        let Epilogue { factors, residual, activation, .. } = *self.epilogue;
        let wide = |value: T| V::from_c64(value.widen().to_c64());
        // SAFETY: the call is on the host.
        let factors = factors.map(|factor| unsafe { factor.read(T::TYPE.compute()) });
        let [alpha, beta] =
            factors.map(|factor| V::from_c64(T::Compute::from_c64(factor).to_c64()));
        let Run { offset, stride, mut channel, channel_step } = run;
        let mut output = self.address.as_ptr::<T>().wrapping_offset(offset);
        let mut affine = (1.0, V::ZERO);
        for (step, &sum) in sums.iter().enumerate() {
            let mut value = V::from_c64(sum.to_c64());
            // SAFETY: the caller's promise, and the epilogue was checked against the result.
            unsafe {
                if !self.is_bare {
                    if step == 0 || channel_step != 0 {
                        affine = self.affine::<T, V>(channel);
                    }
                    value = if alpha == V::ZERO { V::ZERO } else { alpha * value };
                    value += if beta == V::ZERO { V::ZERO } else { beta * wide(*output) };
                    value = V::from_c64(value.to_c64().scale(affine.0)) + affine.1;
                    if let Some((_, distance)) = residual {
                        let residual = output.expose_provenance().wrapping_add_signed(distance);
                        value += wide(*std::ptr::with_exposed_provenance::<T>(residual));
                    }
                    let c64 { re, im } = value.to_c64();
                    value = V::from_c64(c64::new(activation.apply(re), im));
                }
                *output = T::narrow(T::Compute::from_c64(value.to_c64()));
            }
            (output, channel) = (output.wrapping_offset(stride), channel + channel_step);
        }
    }

    /// The bias and the normalisation of a channel, as a factor and an offset.
    #[inline]
    unsafe fn affine<T: Element, V: Field>(&self, channel: isize) -> (f64, V) {
        let Epilogue { bias, statistics, epsilon, .. } = self.epilogue;
        // SAFETY: the vectors have one value for each channel.
        let bias = bias.map(|bias| unsafe { *bias.address().as_ptr::<T>().offset(channel) });
        let bias = bias.map_or(c64::ZERO, |bias| bias.widen().to_c64());
        let Some(statistics) = statistics else { return (1.0, V::from_c64(bias)) };
        // SAFETY: as above.
        let read =
            |it: Access<'_>| real(unsafe { *it.address().as_ptr::<T::Compute>().offset(channel) });
        let [scale, shift, mean, variance] = statistics.map(read);
        let factor = scale / (variance + epsilon).sqrt();
        (factor, V::from_f64((bias.re - mean) * factor + shift))
    }
}

#[inline]
fn real(value: impl Element) -> f64 {
    value.widen().to_c64().re
}
