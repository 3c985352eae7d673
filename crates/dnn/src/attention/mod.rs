//! Attention that never stores its scores, its gradients, and the cache of keys and values.

mod cache;
mod cpu;
mod gpu;
mod hopper;
mod problem;

pub(crate) use gpu::AttentionKernel;

use std::marker::PhantomData;

use wavelane_hal::{Architecture, Float, Matrix, Slice, View, ViewMut};
use wavelane_kcache::Kernel;
use wavelane_primitives::Tensor;

use crate::error::naming;
use crate::operations::Operand;
use crate::{Dnn, Result, TensorView};
use problem::Call;

/// The settings of `o = softmax(scale · q kᵀ + mask) v`.
///
/// `q` and `o` are (batch, heads, queries, head size), and `k` and `v` are (batch, key heads, keys,
/// head size), at any strides. Neighbouring heads share a key head. The heads of `v` and `o` may have
/// another size than those of `q` and `k`, and neither is over 256. A query that sees no key gives zeros.
#[derive(Debug, Clone, Copy)]
pub struct Attention<'a, T> {
    pub(crate) settings: Settings<'a>,
    marker: PhantomData<T>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Settings<'a> {
    pub scale: Option<f64>,
    pub is_causal: bool,
    pub window: Option<usize>,
    pub mask: Option<Operand<'a>>,
    pub query_lengths: Option<Slice<'a, u32>>,
    pub key_lengths: Option<Slice<'a, u32>>,
    pub pages: Option<Matrix<'a, u32>>,
}

impl<T: Float> Default for Attention<'_, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a, T: Float> Attention<'a, T> {
    /// Every query sees every key, and the scale is 1 / √(head size).
    pub fn new() -> Self {
        Self { settings: Settings::default(), marker: PhantomData }
    }

    /// Sets the factor of the scores.
    pub fn scale(mut self, scale: f64) -> Self {
        self.settings.scale = Some(scale);
        self
    }

    /// The last query sees all the keys, and each earlier one sees one fewer.
    pub fn causal(mut self) -> Self {
        self.settings.is_causal = true;
        self
    }

    /// As [`causal`](Self::causal), but each query sees only its last `keys` keys.
    pub fn window(mut self, keys: usize) -> Self {
        self.settings.window = Some(keys);
        self.causal()
    }

    /// Adds this to the scores. It is broadcast to (batch, heads, queries, keys), and −∞ hides a key.
    pub fn mask(mut self, mask: impl Into<TensorView<'a, T>>) -> Self {
        self.settings.mask = Some(mask.into().tensor);
        self
    }

    /// How many of its queries each member of the batch has. The rest give zeros.
    pub fn query_lengths(mut self, lengths: impl Into<Slice<'a, u32>>) -> Self {
        self.settings.query_lengths = Some(lengths.into());
        self
    }

    /// How many of its keys each member has. The rest are never read.
    ///
    /// Lengths lie on the device, so a graph can be replayed as they grow. One that is too large
    /// counts as all there is room for.
    pub fn key_lengths(mut self, lengths: impl Into<Slice<'a, u32>>) -> Self {
        self.settings.key_lengths = Some(lengths.into());
        self
    }

    /// Takes `k` and `v` as (pages, key heads, page size, head size). Each member's row of the table
    /// lists its pages in order. A page that does not exist reads as the last one, and is not written.
    pub fn pages(mut self, table: Matrix<'a, u32>) -> Self {
        self.settings.pages = Some(table);
        self
    }
}

/// What [`Dnn::attention_for_training`] wrote.
#[derive(Debug, Clone, Copy)]
pub struct AttentionOutcome<'a, T> {
    /// The result.
    pub o: View<'a, T, 4>,
    /// The logarithm of each softmax's denominator.
    pub log_sums: View<'a, f32, 3>,
}

/// Where [`Dnn::attention_backward`] writes.
#[derive(Debug)]
pub struct AttentionGradients<'a, T> {
    /// The gradient of the queries.
    pub q: ViewMut<'a, T, 4>,
    /// The gradient of the keys.
    pub k: ViewMut<'a, T, 4>,
    /// The gradient of the values.
    pub v: ViewMut<'a, T, 4>,
}

impl Dnn {
    /// `o = softmax(scale · q kᵀ + mask) v`, in `f16`, `bf16` or `f32`.
    pub fn attention<T: Float>(
        &self,
        attention: &Attention<'_, T>,
        [q, k, v]: [View<'_, T, 4>; 3],
        o: ViewMut<'_, T, 4>,
    ) -> Result<()> {
        let inputs = [Tensor::of(q), Tensor::of(k), Tensor::of(v)];
        naming("attention", || self.attend(&attention.settings, inputs, Tensor::of(o), None))
    }

    /// The same, and each query's `ln Σ e^score` for the backward pass, as (batch, heads, queries).
    pub fn attention_for_training<T: Float>(
        &self,
        attention: &Attention<'_, T>,
        [q, k, v]: [View<'_, T, 4>; 3],
        o: ViewMut<'_, T, 4>,
        log_sums: ViewMut<'_, f32, 3>,
    ) -> Result<()> {
        let (inputs, log_sums) =
            ([Tensor::of(q), Tensor::of(k), Tensor::of(v)], Some(Tensor::of(log_sums)));
        naming("attention_for_training", || {
            self.attend(&attention.settings, inputs, Tensor::of(o), log_sums)
        })
    }

    /// The gradients of `q`, `k` and `v`, from the gradient `d_o` of the result. They repeat bit for
    /// bit. It takes no pages.
    pub fn attention_backward<T: Float>(
        &self,
        attention: &Attention<'_, T>,
        [q, k, v]: [View<'_, T, 4>; 3],
        outcome: AttentionOutcome<'_, T>,
        d_o: View<'_, T, 4>,
        gradients: AttentionGradients<'_, T>,
    ) -> Result<()> {
        let inputs = [Tensor::of(q), Tensor::of(k), Tensor::of(v)];
        let known = [Tensor::of(outcome.o), Tensor::of(d_o), Tensor::of(outcome.log_sums)];
        let gradients = [Tensor::of(gradients.q), Tensor::of(gradients.k), Tensor::of(gradients.v)];
        naming("attention_backward", || {
            self.differentiate(&attention.settings, inputs, known, gradients)
        })
    }

    /// The kind of kernel that attention takes for these inputs, if its outputs are as aligned as
    /// they are: `cpu`, `hopper`, `matrix` or `portable`.
    pub fn attention_solver<T: Float>(
        &self,
        attention: &Attention<'_, T>,
        [q, k, v]: [View<'_, T, 4>; 3],
    ) -> Result<&'static str> {
        let call = Call::new(&attention.settings, [Tensor::of(q), Tensor::of(k), Tensor::of(v)])?;
        Ok(match gpu::matrix_unit(self, &call, &[]) {
            _ if self.stream().device().is_cpu() => "cpu",
            _ if hopper::Mapped::new(self, &call, &[]).is_some() => "hopper",
            Some(_) => "matrix",
            None => "portable",
        })
    }

    fn attend<'a>(
        &self,
        settings: &Settings<'a>,
        inputs: [Operand<'a>; 3],
        o: Operand<'a>,
        log_sums: Option<Operand<'a>>,
    ) -> Result<()> {
        let mut call = Call::new(settings, inputs)?;
        let forward = call.forward(o, log_sums)?;
        self.stream().check_operands(&call.accesses)?;
        if call.problem.all_rows() == 0 {
            return Ok(());
        }
        // SAFETY: the operands have been checked against each other.
        unsafe {
            if self.stream().device().is_cpu() {
                return Ok(self
                    .context
                    .on_host(&call.accesses, || cpu::forward(call.element, &forward))?);
            }
            gpu::forward(self, &call, forward)
        }
    }

    fn differentiate<'a>(
        &self,
        settings: &Settings<'a>,
        inputs: [Operand<'a>; 3],
        known: [Operand<'a>; 3],
        gradients: [Operand<'a>; 3],
    ) -> Result<()> {
        let mut call = Call::new(settings, inputs)?;
        let backward = call.backward(known, gradients)?;
        self.stream().check_operands(&call.accesses)?;
        // SAFETY: the operands have been checked against each other.
        unsafe {
            if self.stream().device().is_cpu() {
                return Ok(self
                    .context
                    .on_host(&call.accesses, || cpu::backward(call.element, &backward))?);
            }
            gpu::backward(self, &call, backward)
        }
    }
}

pub(crate) fn kernels(target: &Architecture) -> impl Iterator<Item = Kernel> {
    gpu::kernels(target).chain(cache::APPEND.kernels())
}
