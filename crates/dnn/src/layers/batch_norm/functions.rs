//! The twins of batch_norm.hip. Each channel is one line, and its number is the channel's.

use std::hint::select_unpredictable;

use wavelane_hal::DevicePtr;
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::{DeviceFunction, Elementary, LineFunction, Reduction, Total};

static SOURCE: Source = embed!("batch_norm.hip");
pub(crate) static STATISTICS: DeviceFunction =
    DeviceFunction::reduce(&SOURCE, "wl::BatchStatistics", 1, Reduction::Moments)
        .with_params::<BatchStatistics<f32>, BatchStatistics<f64>>();
pub(crate) static NORMALIZE: DeviceFunction =
    DeviceFunction::map_lines(&SOURCE, "wl::Normalize", 1)
        .with_params::<Normalize<f32>, Normalize<f64>>();
pub(crate) static GRADIENT: DeviceFunction =
    DeviceFunction::reduce_and_map(&SOURCE, "wl::NormalizeGradient", 2, Reduction::TwoSums)
        .with_params::<NormalizeGradient<f32>, NormalizeGradient<f64>>();

/// # Safety
/// The vector is the host's, and has this channel.
unsafe fn of_channel<S>(vector: DevicePtr, channel: isize) -> *mut S {
    // SAFETY: the caller's promise.
    unsafe { vector.as_ptr::<S>().offset(channel) }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Channels<S> {
    pub scale: DevicePtr,
    pub shift: DevicePtr,
    pub mean: DevicePtr,
    pub variance: DevicePtr,
    pub epsilon: S,
}

impl<S: Elementary> Channels<S> {
    /// A channel's scale, shift and mean, and the inverse of its deviation.
    unsafe fn read(&self, channel: isize) -> [S; 4] {
        let vectors = [self.scale, self.shift, self.mean, self.variance];
        // SAFETY: the caller's promise.
        let [scale, shift, mean, variance]: [S; 4] =
            vectors.map(|vector| unsafe { *of_channel(vector, channel) });
        [scale, shift, mean, S::ONE / (variance + self.epsilon).sqrt()]
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct BatchStatistics<S> {
    pub mean: DevicePtr,
    pub variance: DevicePtr,
    pub running_mean: DevicePtr,
    pub running_variance: DevicePtr,
    pub momentum: S,
    pub correction: S,
}

impl<S: Elementary> LineFunction<S, 1> for BatchStatistics<S> {
    const DEVICE: &DeviceFunction = &STATISTICS;

    unsafe fn publish(
        &self,
        channel: isize,
        Total { count, pivot: mean, sums: [squares, _] }: Total<S>,
    ) {
        let variance = squares / S::of(count as f64);
        let results = [
            (self.mean, mean, self.running_mean, S::ONE),
            (self.variance, variance, self.running_variance, self.correction),
        ];
        for (vector, value, running, correction) in results {
            // SAFETY: the caller's promise.
            unsafe {
                *of_channel(vector, channel) = value;
                if running != DevicePtr::NULL {
                    let (running, value) =
                        (&mut *of_channel::<S>(running, channel), value * correction);
                    *running = if self.momentum == S::ONE {
                        value
                    } else {
                        *running + self.momentum * (value - *running)
                    };
                }
            }
        }
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Normalize<S> {
    pub channels: Channels<S>,
}

impl<S: Elementary> LineFunction<S, 1> for Normalize<S> {
    const DEVICE: &DeviceFunction = &NORMALIZE;

    unsafe fn constants(&self, channel: isize, _: Total<S>) -> [S; 4] {
        // SAFETY: the caller's promise.
        let [scale, shift, mean, inverse] = unsafe { self.channels.read(channel) };
        [mean, scale * inverse, shift, S::ZERO]
    }

    #[inline(always)]
    fn map(&self, [mean, gain, shift, _]: [S; 4], [x]: [S; 1]) -> S {
        (x - mean) * gain + shift
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct NormalizeGradient<S> {
    pub channels: Channels<S>,
    pub scale_gradient: DevicePtr,
    pub shift_gradient: DevicePtr,
    /// One over the elements of a channel, or zero if the statistics do not depend on x.
    pub weight: S,
}

impl<S: Elementary> LineFunction<S, 2> for NormalizeGradient<S> {
    const DEVICE: &DeviceFunction = &GRADIENT;

    unsafe fn centre(&self, channel: isize) -> S {
        // SAFETY: the caller's promise.
        unsafe { *of_channel(self.channels.mean, channel) }
    }

    #[inline(always)]
    fn terms(&self, mean: S, [x, dy]: [S; 2]) -> [S; 2] {
        [dy, dy * (x - mean)]
    }

    unsafe fn publish(&self, channel: isize, total: Total<S>) {
        // SAFETY: the caller's promise.
        unsafe {
            let [.., inverse] = self.channels.read(channel);
            *of_channel(self.shift_gradient, channel) = total.sums[0];
            *of_channel(self.scale_gradient, channel) = total.sums[1] * inverse;
        }
    }

    unsafe fn constants(
        &self,
        channel: isize,
        Total { sums: [first, second], .. }: Total<S>,
    ) -> [S; 4] {
        // SAFETY: the caller's promise.
        let [scale, _, mean, inverse] = unsafe { self.channels.read(channel) };
        [mean, scale * inverse, self.weight * first, self.weight * second * inverse * inverse]
    }

    #[inline(always)]
    fn map(&self, [mean, gain, through_mean, through_variance]: [S; 4], [x, dy]: [S; 2]) -> S {
        let through_statistics = (x - mean) * through_variance + through_mean;
        gain * select_unpredictable(self.weight == S::ZERO, dy, dy - through_statistics)
    }
}
