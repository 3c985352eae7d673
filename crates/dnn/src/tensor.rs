//! Images and filters as solvers see them: six axes, whatever the caller's rank.

use wavelane_primitives::Place;
use wavelane_primitives::counting::Counter;

pub(crate) const GROUP: usize = 0;
/// The images of a batch, or the filters of a group.
pub(crate) const OUTER: usize = 1;
/// The channels of a group.
pub(crate) const CHANNEL: usize = 2;
pub(crate) const Z: usize = 3;
pub(crate) const Y: usize = 4;
pub(crate) const X: usize = 5;
pub(crate) const SPATIAL: [usize; 3] = [Z, Y, X];
/// The axes that number an image's pixels, finest first.
pub(crate) const PIXELS: [usize; 4] = [X, Y, Z, OUTER];

/// Orders in memory, from the finest axis. An image has its groups beside its channels.
pub(crate) const CHANNELS_LAST: [usize; 6] = [CHANNEL, GROUP, X, Y, Z, OUTER];
pub(crate) const CHANNELS_LAST_BY_GROUP: [usize; 6] = [CHANNEL, X, Y, Z, OUTER, GROUP];

pub(crate) type Tensor = wavelane_primitives::Tensor<Place, 6>;
pub(crate) type Parts = wavelane_primitives::plan::Parts<6>;

/// What an image's axes mean.
pub(crate) trait Channels {
    /// How far a channel, counted over all groups, moves along an axis.
    fn channel_step(&self, axis: usize) -> isize;
    /// Whether the channels are finer in memory than the pixels.
    fn is_channels_last(&self) -> bool;
    /// Counts the pixels, or a filter's taps.
    fn counter(&self) -> Counter;
}

impl Channels for Tensor {
    fn channel_step(&self, axis: usize) -> isize {
        if axis == GROUP { self.shape[CHANNEL] as isize } else { (axis == CHANNEL).into() }
    }

    fn is_channels_last(&self) -> bool {
        let finest = |axes: &[usize]| {
            let long = axes.iter().filter(|&&axis| self.shape[axis] > 1);
            long.map(|&axis| self.strides[axis].unsigned_abs()).min().unwrap_or(usize::MAX)
        };
        finest(&[GROUP, CHANNEL]) < finest(&SPATIAL)
    }

    fn counter(&self) -> Counter {
        Counter::new([X, Y, Z].map(|axis| self.shape[axis]))
    }
}
