//! What becomes of a convolution's sums before they are stored.

use wavelane_hal::{Access, Element, ElementType, Slice, View};
use wavelane_primitives::{Epilogue as Checked, Factor};

use crate::error::require;
use crate::{Activation, Result};

/// `output = alpha · sum + beta · output`. A zero factor ignores what it multiplies, even NaN.
/// Integer convolutions truncate both factors.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Blend {
    pub(crate) alpha: f64,
    pub(crate) beta: f64,
}

impl Blend {
    /// Stores the sums, and never reads the output.
    pub const OVERWRITE: Self = Self::new(1.0, 0.0);
    /// Adds the sums to the output.
    pub const ACCUMULATE: Self = Self::new(1.0, 1.0);

    /// These two factors.
    pub const fn new(alpha: f64, beta: f64) -> Self {
        Self { alpha, beta }
    }
}

/// Batch normalisation with known statistics, one of each for each channel:
/// `scale · (x − mean) / √(variance + epsilon) + shift`.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "the formula explains them")]
pub struct Normalization<'a, S> {
    pub scale: Slice<'a, S>,
    pub shift: Slice<'a, S>,
    pub mean: Slice<'a, S>,
    pub variance: Slice<'a, S>,
    pub epsilon: f64,
}

impl<'a, S: Element> Normalization<'a, S> {
    /// The scale, shift, mean and variance, if each has this many channels.
    pub(crate) fn checked(&self, channels: usize) -> Result<[Access<'a>; 4]> {
        let Self { scale, shift, mean, variance, epsilon } = *self;
        require(epsilon >= 0.0, "epsilon", || format!("it is {epsilon}"))?;
        let vectors = [("scale", scale), ("shift", shift), ("mean", mean), ("variance", variance)];
        vectors
            .iter()
            .try_for_each(|(field, vector)| per_channel(field, vector.len(), channels))?;
        Ok(vectors.map(|(_, vector)| vector.access()))
    }
}

pub(crate) fn per_channel(field: &'static str, len: usize, channels: usize) -> Result<()> {
    require(len == channels, field, || format!("it has {len} values, for {channels} channels"))
}

/// `y = activation(normalization(alpha · sum + beta · y + bias) + residual)`, computed before the
/// one rounding to `T`, by the kernel that writes `y`.
#[derive(Debug, Clone, Copy)]
pub struct Epilogue<'a, T: Element, const N: usize> {
    pub(crate) blend: Blend,
    pub(crate) bias: Option<Slice<'a, T>>,
    pub(crate) normalization: Option<Normalization<'a, T::Compute>>,
    pub(crate) residual: Option<View<'a, T, N>>,
    pub(crate) activation: Activation,
}

impl<T: Element, const N: usize> Default for Epilogue<'_, T, N> {
    fn default() -> Self {
        let (blend, activation) = (Blend::OVERWRITE, Activation::Identity);
        Self { blend, bias: None, normalization: None, residual: None, activation }
    }
}

impl<'a, T: Element, const N: usize> Epilogue<'a, T, N> {
    /// Stores the sums as they are.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets alpha and beta.
    pub fn blend(self, blend: Blend) -> Self {
        Self { blend, ..self }
    }

    /// Adds one value to each output channel.
    pub fn bias(self, bias: impl Into<Slice<'a, T>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Normalises each output channel. Not for integers.
    pub fn normalization(self, normalization: Normalization<'a, T::Compute>) -> Self {
        Self { normalization: Some(normalization), ..self }
    }

    /// Adds a tensor that has the output's shape and strides.
    pub fn residual(self, residual: View<'a, T, N>) -> Self {
        Self { residual: Some(residual), ..self }
    }

    /// Applies this function last. Integers have only [`Activation::Relu`].
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    pub(crate) fn checked(self, output: View<'_, T, N>) -> Result<Checked<'a>> {
        let (shape, is_integer) = (output.shape(), T::TYPE == ElementType::I32);
        let mut checked = Checked { activation: self.activation, ..self.blend.into() };
        let is_known = matches!(self.activation, Activation::Identity | Activation::Relu);
        require(is_known || !is_integer, "activation", || "integers have only ReLU".to_owned())?;
        if let Some(bias) = self.bias {
            per_channel("bias", bias.len(), shape[1])?;
            checked.bias = Some(bias.access());
        }
        if let Some(normalization) = self.normalization {
            require(!is_integer, "normalization", || "integers have none".to_owned())?;
            checked.statistics = Some(normalization.checked(shape[1])?);
            checked.epsilon = normalization.epsilon;
        }
        if let Some(residual) = self.residual {
            let steps_alike = |axis: usize| {
                shape[axis] == 1 || residual.strides()[axis] == output.strides()[axis]
            };
            let is_alike = residual.shape() == shape && (0..N).all(steps_alike);
            require(is_alike, "residual", || {
                format!(
                    "it has shape {:?} and strides {:?}, and the output {shape:?} and {:?}",
                    residual.shape(),
                    residual.strides(),
                    output.strides()
                )
            })?;
            let byte = |view: View<'_, T, N>| view.access().address().as_ptr::<u8>() as isize;
            checked.residual = Some((residual.access(), byte(residual).wrapping_sub(byte(output))));
        }
        Ok(checked)
    }
}

impl From<Blend> for Checked<'_> {
    fn from(Blend { alpha, beta }: Blend) -> Self {
        Self::blending([alpha, beta].map(Factor::real))
    }
}
