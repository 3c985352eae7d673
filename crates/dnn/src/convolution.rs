use crate::Result;
use crate::error::require;

/// Keeps every sum and product of sizes along one axis within 64 bits.
const LARGEST_REACH: u128 = 1 << 62;

/// How a filter slides over an image. Each pair is for the height and then the width.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub(crate) stride: [usize; 2],
    pub(crate) dilation: [usize; 2],
    pub(crate) padding_before: [usize; 2],
    pub(crate) padding_after: [usize; 2],
    pub(crate) groups: usize,
}

impl Default for Convolution {
    fn default() -> Self {
        Self {
            stride: [1; 2],
            dilation: [1; 2],
            padding_before: [0; 2],
            padding_after: [0; 2],
            groups: 1,
        }
    }
}

impl Convolution {
    /// Stride and dilation one, no padding, and one group.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the distance between windows.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// Sets the distance between a filter's taps.
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// Pads both sides with this many zeros.
    pub fn padding(self, padding: [usize; 2]) -> Self {
        self.asymmetric_padding(padding, padding)
    }

    /// Pads the top and left with `before` zeros, and the bottom and right with `after`.
    pub fn asymmetric_padding(self, before: [usize; 2], after: [usize; 2]) -> Self {
        Self { padding_before: before, padding_after: after, ..self }
    }

    /// Splits the input and output channels into this many independent groups.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// The shape (N, K, P, Q) of the result for images `x` and filters `w`.
    pub fn output_shape(&self, x: [usize; 4], w: [usize; 4]) -> Result<[usize; 4]> {
        let ([images, channels, ..], [outputs, per_group, ..], groups) = (x, w, self.groups);
        require(groups > 0, "groups", || "there must be at least one".to_owned())?;
        for (count, side) in [(channels, "input"), (outputs, "output")] {
            require(count % groups == 0, "groups", || {
                format!("{count} {side} channels do not divide into {groups}")
            })?;
        }
        require(per_group == channels / groups, "filter", || {
            format!(
                "it has {per_group} channels, and each group of the input has {}",
                channels / groups
            )
        })?;
        Ok([images, outputs, self.windows(0, x[2], w[2])?, self.windows(1, x[3], w[3])?])
    }

    fn windows(&self, axis: usize, pixels: usize, taps: usize) -> Result<usize> {
        let name = ["height", "width"][axis];
        let (stride, dilation) = (self.stride[axis] as u128, self.dilation[axis] as u128);
        for (field, value) in [("stride", stride), ("dilation", dilation), ("filter", taps as u128)]
        {
            require((1..LARGEST_REACH).contains(&value), field, || {
                format!("it is {value} along the {name}")
            })?;
        }
        let padded =
            pixels as u128 + self.padding_before[axis] as u128 + self.padding_after[axis] as u128;
        require(padded < LARGEST_REACH, "padding", || format!("it makes the {name} {padded}"))?;
        let reach = (taps as u128 - 1) * dilation + 1;
        require(reach <= padded, "filter", || {
            format!("it spans {reach} along the {name}, and the padded input only {padded}")
        })?;
        Ok(((padded - reach) / stride + 1) as usize)
    }

    /// The input coordinate under a tap of a window, unless that is in the padding.
    #[inline]
    pub(crate) fn source(
        &self,
        axis: usize,
        window: usize,
        tap: usize,
        pixels: usize,
    ) -> Option<usize> {
        let padded = window * self.stride[axis] + tap * self.dilation[axis];
        padded.checked_sub(self.padding_before[axis]).filter(|&pixel| pixel < pixels)
    }
}
