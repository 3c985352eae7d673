//! How a filter slides, and the shapes that follow from it.

use crate::Result;
use crate::error::require;

/// Keeps every sum and product of sizes along one axis within 64 bits.
const LARGEST_REACH: i128 = 1 << 61;
const AXIS_NAMES: [&str; 3] = ["depth", "height", "width"];

/// A setting's value along each spatial axis, outermost first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
struct PerAxis {
    values: [usize; 3],
    /// `None` until it is set.
    given: Option<usize>,
}

impl PerAxis {
    fn new(given: &[usize]) -> Self {
        let values = std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(0));
        Self { values, given: Some(given.len()) }
    }

    fn along(&self, axis: usize, default: usize) -> usize {
        self.given.map_or(default, |_| self.values[axis])
    }
}

/// A convolution's settings along one spatial axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct AxisSettings {
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
    pub output_padding: usize,
}

impl AxisSettings {
    /// Those of an axis that the tensors do not have.
    pub const UNIT: Self = Self { stride: 1, dilation: 1, before: 0, after: 0, output_padding: 0 };
}

/// How a filter slides over an image. A setting takes one value for each spatial axis, outermost
/// first.
///
/// ```
/// # use wavelane_dnn::Convolution;
/// let halving = Convolution::new().stride([2, 2]).padding([1, 1]);
/// assert_eq!(halving.output_shape([8, 3, 32, 32], [16, 3, 3, 3])?, [8, 16, 16, 16]);
/// let doubling = halving.transposed().output_padding([1, 1]);
/// assert_eq!(doubling.output_shape([8, 16, 16, 16], [16, 3, 3, 3])?, [8, 3, 32, 32]);
/// # Ok::<(), wavelane_dnn::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Convolution {
    stride: PerAxis,
    dilation: PerAxis,
    padding_before: PerAxis,
    padding_after: PerAxis,
    output_padding: PerAxis,
    pub(crate) groups: usize,
    pub(crate) is_transposed: bool,
}

impl Default for Convolution {
    fn default() -> Self {
        let unset = PerAxis::default();
        Self {
            stride: unset,
            dilation: unset,
            padding_before: unset,
            padding_after: unset,
            output_padding: unset,
            groups: 1,
            is_transposed: false,
        }
    }
}

impl Convolution {
    /// Stride and dilation one, no padding, and one group.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the distance between windows.
    pub fn stride(self, stride: impl AsRef<[usize]>) -> Self {
        Self { stride: PerAxis::new(stride.as_ref()), ..self }
    }

    /// Sets the distance between a filter's taps.
    pub fn dilation(self, dilation: impl AsRef<[usize]>) -> Self {
        Self { dilation: PerAxis::new(dilation.as_ref()), ..self }
    }

    /// Pads both ends of each axis with this many zeros.
    pub fn padding(self, padding: impl AsRef<[usize]>) -> Self {
        self.asymmetric_padding(padding.as_ref(), padding.as_ref())
    }

    /// Pads the start of each axis with `before` zeros, and its end with `after`.
    pub fn asymmetric_padding(
        self,
        before: impl AsRef<[usize]>,
        after: impl AsRef<[usize]>,
    ) -> Self {
        let [padding_before, padding_after] = [before.as_ref(), after.as_ref()].map(PerAxis::new);
        Self { padding_before, padding_after, ..self }
    }

    /// Splits the input and output channels into this many independent groups.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Makes each input pixel spread over a window of the output, which the padding then crops.
    /// Filters have the shape (C, K / groups, …).
    pub fn transposed(self) -> Self {
        Self { is_transposed: true, ..self }
    }

    /// Adds this many pixels to the end of each axis of a transposed convolution's output.
    pub fn output_padding(self, padding: impl AsRef<[usize]>) -> Self {
        Self { output_padding: PerAxis::new(padding.as_ref()), ..self }
    }

    /// The shape (N, K, …) of the result for images `x` and filters `w`.
    pub fn output_shape<const N: usize>(&self, x: [usize; N], w: [usize; N]) -> Result<[usize; N]> {
        const { assert!(N >= 3 && N <= 5, "a tensor has one to three spatial axes") };
        let mut y = x;
        self.fill_output_shape(&x, &w, &mut y).map(|()| y)
    }

    /// The three shapes have one length, from three to five.
    pub(crate) fn fill_output_shape(
        &self,
        x: &[usize],
        w: &[usize],
        y: &mut [usize],
    ) -> Result<()> {
        let axes = x.len() - 2;
        for (field, setting) in [
            ("stride", self.stride),
            ("dilation", self.dilation),
            ("padding", self.padding_before),
            ("padding", self.padding_after),
            ("output_padding", self.output_padding),
        ] {
            let given = setting.given.unwrap_or(axes);
            require(given == axes, field, || {
                format!("it has {given} values, for {axes} spatial axes")
            })?;
        }
        (y[0], y[1]) = (x[0], self.output_channels(x[1], [w[0], w[1]])?);
        for axis in 0..axes {
            let name = AXIS_NAMES[3 - axes + axis];
            y[2 + axis] = self.output_length(self.along(axis), name, x[2 + axis], w[2 + axis])?;
        }
        Ok(())
    }

    pub(crate) fn along(&self, axis: usize) -> AxisSettings {
        AxisSettings {
            stride: self.stride.along(axis, 1),
            dilation: self.dilation.along(axis, 1),
            before: self.padding_before.along(axis, 0),
            after: self.padding_after.along(axis, 0),
            output_padding: self.output_padding.along(axis, 0),
        }
    }

    fn output_channels(&self, channels: usize, [filters, per_group]: [usize; 2]) -> Result<usize> {
        let groups = self.groups;
        require(groups > 0, "groups", || "there must be at least one".to_owned())?;
        let divide = |count: usize, side: &str| {
            require(count.is_multiple_of(groups), "groups", || {
                format!("{count} {side} channels do not divide into {groups}")
            })
        };
        divide(channels, "input")?;
        if self.is_transposed {
            require(filters == channels, "filter", || {
                format!("it is for {filters} input channels, and the input has {channels}")
            })?;
            return Ok(per_group.saturating_mul(groups));
        }
        divide(filters, "output")?;
        let wanted = channels / groups;
        require(per_group == wanted, "filter", || {
            format!("it has {per_group} channels, and each group of the input has {wanted}")
        })?;
        Ok(filters)
    }

    fn output_length(
        &self,
        AxisSettings { stride, dilation, before, after, output_padding }: AxisSettings,
        name: &str,
        pixels: usize,
        taps: usize,
    ) -> Result<usize> {
        let [stride, dilation, before, after, extra, pixels, taps] =
            [stride, dilation, before, after, output_padding, pixels, taps].map(|n| n as i128);
        for (field, value, least) in [
            ("stride", stride, 1),
            ("dilation", dilation, 1),
            ("filter", taps, 1),
            ("padding", before + after, 0),
            ("output_padding", extra, 0),
            ("input", pixels, 0),
        ] {
            require((least..LARGEST_REACH).contains(&value), field, || {
                format!("it is {value} along the {name}")
            })?;
        }
        let reach = (taps - 1) * dilation + 1;
        if !self.is_transposed {
            let padded = pixels + before + after;
            require(extra == 0, "output_padding", || {
                "only a transposed convolution has it".to_owned()
            })?;
            require(reach <= padded, "filter", || {
                format!("it spans {reach} along the {name}, and the padded input only {padded}")
            })?;
            return Ok(((padded - reach) / stride + 1) as usize);
        }
        require(pixels > 0, "input", || format!("it has no {name}"))?;
        let spread = (pixels - 1) * stride + reach + extra;
        require(spread < LARGEST_REACH, "output", || format!("its {name} would be {spread}"))?;
        require(before + after < spread, "padding", || {
            format!("it crops {} of the {spread} pixels along the {name}", before + after)
        })?;
        Ok((spread - before - after) as usize)
    }
}
