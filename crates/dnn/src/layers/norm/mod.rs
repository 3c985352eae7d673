//! Layer, RMS and group norm.

mod functions;

pub(super) use functions::{GRADIENT, NORMALIZE, PARAMETERS};

use std::marker::PhantomData;

use wavelane_hal::Float;
use wavelane_primitives::rows::{Row, Rows};
use wavelane_primitives::{Lines, MOST_AXES, Tensor, in_compute_type};

use crate::error::{naming, require};
use crate::operations::{Operand, broadcast, packed_like};
use crate::{Blend, Dnn, Result, TensorView, TensorViewMut};
use functions::{Settings, gradient, normalize, parameter_gradients};

/// `(x − mean) / √(variance + epsilon) · scale + shift`, with statistics from within each sample.
#[derive(Debug, Clone, Copy)]
pub struct Norm<'a, T> {
    untyped: Untyped<'a>,
    marker: PhantomData<T>,
}

#[derive(Debug, Clone, Copy)]
struct Untyped<'a> {
    span: Span,
    is_centred: bool,
    epsilon: f64,
    scale: Option<Operand<'a>>,
    shift: Option<Operand<'a>>,
}

/// What shares one mean.
#[derive(Debug, Clone, Copy)]
enum Span {
    LastAxes(usize),
    Groups(usize),
}

/// Where [`Dnn::normalize_backward`] writes.
#[derive(Debug)]
pub struct NormGradients<'a, T: Float> {
    /// The gradient of the input.
    pub x: TensorViewMut<'a, T>,
    /// The gradient of the scale, if it is wanted. It has the scale's full shape.
    pub scale: Option<TensorViewMut<'a, T::Compute>>,
    /// The same for the shift.
    pub shift: Option<TensorViewMut<'a, T::Compute>>,
}

impl<'a, T: Float> Norm<'a, T> {
    /// Layer norm over this many of the last axes, with an epsilon of 10⁻⁵.
    pub fn layer(axes: usize) -> Self {
        Self::new(Span::LastAxes(axes), true)
    }

    /// RMS norm: the same, with the mean taken as zero.
    pub fn rms(axes: usize) -> Self {
        Self::new(Span::LastAxes(axes), false)
    }

    /// Group norm of (batch, channels, …), whose channels fall into this many groups.
    pub fn group(groups: usize) -> Self {
        Self::new(Span::Groups(groups), true)
    }

    fn new(span: Span, is_centred: bool) -> Self {
        Self {
            untyped: Untyped { span, is_centred, epsilon: 1e-5, scale: None, shift: None },
            marker: PhantomData,
        }
    }

    /// Sets what is added to the variance.
    pub fn epsilon(mut self, epsilon: f64) -> Self {
        self.untyped.epsilon = epsilon;
        self
    }

    /// Sets the factors. They are broadcast to the last axes, or for groups to the channels.
    pub fn scale(mut self, scale: impl Into<TensorView<'a, T>>) -> Self {
        self.untyped.scale = Some(scale.into().tensor);
        self
    }

    /// Sets what is added last. It is shaped like the scale.
    pub fn shift(mut self, shift: impl Into<TensorView<'a, T>>) -> Self {
        self.untyped.shift = Some(shift.into().tensor);
        self
    }
}

/// A norm's view of a shape. For groups, the channels are cut into two axes.
struct Frame<'s> {
    span: Span,
    shape: &'s [usize],
    /// The first axis along a row, after any cut.
    first: usize,
    /// The axes that the scale has, before any cut.
    scaled: std::ops::Range<usize>,
}

impl<'s> Frame<'s> {
    fn new(norm: &Untyped<'_>, shape: &'s [usize]) -> Result<Self> {
        let (rank, epsilon) = (shape.len(), norm.epsilon);
        require(epsilon >= 0.0, "epsilon", || {
            format!("it is {epsilon}, and must be zero or more")
        })?;
        let (first, scaled) = match norm.span {
            Span::LastAxes(axes) => {
                require((1..=rank).contains(&axes), "axes", || {
                    format!("there are {axes}, and x has {rank}")
                })?;
                (rank - axes, rank - axes..rank)
            }
            Span::Groups(groups) => {
                require((2..MOST_AXES).contains(&rank), "x", || {
                    format!("it has {rank} axes, and groups need 2 to 7")
                })?;
                require(groups > 0 && shape[1].is_multiple_of(groups), "groups", || {
                    format!("{groups} do not divide {} channels", shape[1])
                })?;
                (2, 1..2)
            }
        };
        Ok(Self { span: norm.span, shape, first, scaled })
    }

    fn data<'a>(&self, name: &'static str, tensor: Operand<'a>) -> Result<Operand<'a>> {
        let tensor = tensor.shaped(name, self.shape)?;
        let Span::Groups(groups) = self.span else { return Ok(tensor) };
        let (size, stride) = (self.shape[1] / groups, tensor.strides[1]);
        let channels = [(groups, stride.wrapping_mul(size as isize)), (size, stride)];
        Ok(Tensor::new(
            tensor.at,
            tensor.element,
            tensor.axes().take(1).chain(channels).chain(tensor.axes().skip(2)),
        ))
    }

    fn parameter<'a>(&self, name: &'static str, tensor: Operand<'a>) -> Result<Operand<'a>> {
        let own = broadcast(name, tensor, &self.shape[self.scaled.clone()])?;
        let later = self.shape[self.scaled.end..].iter().map(|_| (1, 0));
        self.data(
            name,
            broadcast(name, Tensor::new(own.at, own.element, own.axes().chain(later)), self.shape)?,
        )
    }

    /// Whether the scale has this axis, after any cut.
    fn is_scaled(&self, axis: usize) -> bool {
        if let Span::Groups(_) = self.span { axis == 1 || axis == 2 } else { axis >= self.first }
    }
}

impl Dnn {
    /// `y = norm(x)`.
    pub fn normalize<'a, T: Float>(
        &self,
        norm: Norm<'a, T>,
        x: impl Into<TensorView<'a, T>>,
        y: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        naming("normalize", || self.norm_rows(norm.untyped, x.into().tensor, None, y.into().tensor))
    }

    /// `residual += x` and then `y = norm(residual)`, in one kernel.
    pub fn add_and_normalize<'a, T: Float>(
        &self,
        norm: Norm<'a, T>,
        x: impl Into<TensorView<'a, T>>,
        residual: impl Into<TensorViewMut<'a, T>>,
        y: impl Into<TensorViewMut<'a, T>>,
    ) -> Result<()> {
        let (x, residual) = (x.into().tensor, residual.into().tensor);
        naming("add_and_normalize", || {
            self.norm_rows(norm.untyped, x, Some(residual), y.into().tensor)
        })
    }

    /// The gradients of a norm, from its input and the gradient `dy` of its result. After
    /// [`add_and_normalize`](Self::add_and_normalize), the input is the new residual.
    pub fn normalize_backward<'a, T: Float>(
        &self,
        norm: Norm<'a, T>,
        x: impl Into<TensorView<'a, T>>,
        dy: impl Into<TensorView<'a, T>>,
        gradients: NormGradients<'a, T>,
    ) -> Result<()> {
        let operands = [gradients.x.tensor, x.into().tensor, dy.into().tensor];
        let parameters = [gradients.scale, gradients.shift].map(|it| Some(it?.tensor));
        naming("normalize_backward", || self.norm_gradients(norm.untyped, operands, parameters))
    }

    fn norm_rows<'a>(
        &self,
        norm: Untyped<'a>,
        x: Operand<'a>,
        residual: Option<Operand<'a>>,
        y: Operand<'a>,
    ) -> Result<()> {
        let frame = Frame::new(&norm, x.shape())?;
        let own = frame.data("x", x)?;
        let parameter =
            |name, it: Option<Operand<'a>>| it.map_or(Ok(own), |it| frame.parameter(name, it));
        let operands = [
            frame.data("y", y)?,
            own,
            frame.data("residual", residual.unwrap_or(x))?,
            parameter("scale", norm.scale)?,
            parameter("shift", norm.shift)?,
        ];
        let settings = Settings::new(&norm, residual.is_some());
        let rows = Rows::new(operands).along(|axis| axis >= frame.first);
        let on_cpu = |row: &Row<'_, 5>| in_compute_type!(x.element, normalize(&settings, row));
        // SAFETY: the views have one shape and one float type, and those written are mutable.
        Ok(unsafe { self.context.each_row((&NORMALIZE, x.element), settings, rows, &[], &on_cpu) }?)
    }

    fn norm_gradients<'a>(
        &self,
        norm: Untyped<'a>,
        [dx, x, dy]: [Operand<'a>; 3],
        parameters: [Option<Operand<'a>>; 2],
    ) -> Result<()> {
        let frame = Frame::new(&norm, x.shape())?;
        let (dx, x, dy) =
            (frame.data("gradients.x", dx)?, frame.data("x", x)?, frame.data("dy", dy)?);
        let scale = norm.scale.map_or(Ok(x), |scale| frame.parameter("scale", scale))?;
        let mut wanted = [None; 2];
        for (i, name) in ["gradients.scale", "gradients.shift"].into_iter().enumerate() {
            let Some(own) = parameters[i] else { continue };
            require(own.rank < MOST_AXES, name, || "it may have at most 7 axes".to_owned())?;
            self.stream().check_operands(&[own.at])?;
            wanted[i] =
                Some(frame.parameter(name, own.shaped(name, &frame.shape[frame.scaled.clone()])?)?);
        }

        let count = |holds: &dyn Fn(usize) -> bool| {
            (0..x.rank).filter(|&axis| holds(axis)).map(|axis| x.shape[axis]).product::<usize>()
        };
        let (rows, scales) =
            (count(&|axis| axis < frame.first), count(&|axis| frame.is_scaled(axis)));
        // Neighbouring scales share a block, so it takes several of them to keep one busy.
        let shares = self
            .context
            .shares_for(scales.div_ceil(32), 32 * count(&|axis| !frame.is_scaled(axis)));
        let (wide, settings) = (x.element.compute(), Settings::new(&norm, false));
        let values = rows.saturating_add(scales.saturating_mul(shares));
        self.context.with_scratch(values.saturating_mul(2 * wide.size()), |scratch| {
            let Some(scratch) = scratch.map(|scratch| scratch.access()) else { return Ok(()) };
            let at = |values: usize| (scratch.byte_offset((values * wide.size()) as isize), wide);
            let [mean, factor] =
                [0, rows].map(|start| packed_like(&x, at(start), 1, |axis| axis < frame.first));
            let partials = [0, scales * shares].map(|start| {
                packed_like(&x, at(2 * rows + start), 1, |axis| frame.is_scaled(axis))
            });
            let of_x =
                Rows::new([dx, x, dy, scale, mean, factor]).along(|axis| axis >= frame.first);
            let of_scales = Rows::new([x, dy, mean, factor, partials[0], partials[1]])
                .along(|axis| !frame.is_scaled(axis));
            let of_scales =
                of_scales.in_shares(shares, [0, 0, 0, 0, 1, 1].map(|step| step * scales as isize));
            // SAFETY: the views have one shape, and the scratch has each row's statistics and each
            // share's sums. A line of those is numbered by the offset of its gradient.
            unsafe {
                let on_cpu = |row: &Row<'_, 6>| in_compute_type!(wide, gradient(&settings, row));
                self.context.each_row((&GRADIENT, x.element), settings, of_x, &[], &on_cpu)?;
                if wanted.iter().any(Option::is_some) {
                    let on_cpu =
                        |row: &Row<'_, 6>| in_compute_type!(wide, parameter_gradients(row));
                    self.context.each_row(
                        (&PARAMETERS, x.element),
                        0u32,
                        of_scales,
                        &[],
                        &on_cpu,
                    )?;
                }
                for (partial, result) in partials.iter().zip(wanted) {
                    let Some(result) = result else { continue };
                    let axes = Vec::from_iter((0..x.rank).filter(|&axis| frame.is_scaled(axis)));
                    let own = axes.iter().map(|&axis| (x.shape[axis], partial.strides[axis]));
                    let partial =
                        Tensor::new(partial.at, wide, own.chain([(shares, scales as isize)]));
                    let lines = Lines::by_steps(|i| Some(result.strides[*axes.get(i)?]));
                    self.sum_lines(lines, partial, result, Blend::OVERWRITE)?;
                }
            }
            Ok(())
        })
    }
}
