//! What only a GEMM has, and only on typed views: tuning, a bias and an activation.

use anyhow::{Result, ensure};
use wavelane_blas::classic::{Batching, Call, Name, Operation, Routine};
use wavelane_blas::{
    Activation, Blas, Element, Epilogue, Problem, SummedInto, View, bf16, c32, c64, f8e4m3,
    f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f16,
};
use wavelane_hal::{DevicePtr, ElementType, Exclusive, ForeignMemory, Layout, Mutability, Shared};
use wavelane_kcache::verify::{Expected, Specimen, value_at};
use wavelane_primitives::{PACK_BYTES, stand_in_layout};

use crate::run::Run;

/// Calls a function that is generic over the types of a GEMM's inputs and output.
macro_rules! for_types {
    (@from $input:ty, $call:expr, $function:ident($($argument:expr),*)) => {
        match $call.types.output {
            ElementType::F16 => $function::<$input, f16>($($argument),*),
            ElementType::Bf16 => $function::<$input, bf16>($($argument),*),
            _ => $function::<$input, f32>($($argument),*),
        }
    };
    ($call:expr, $function:ident($($argument:expr),*)) => {{
        use ElementType::*;
        match ($call.types.input, $call.types.output) {
            (F16, F16) => $function::<f16, f16>($($argument),*),
            (F16, _) => $function::<f16, f32>($($argument),*),
            (Bf16, Bf16) => $function::<bf16, bf16>($($argument),*),
            (Bf16, _) => $function::<bf16, f32>($($argument),*),
            (F32, _) => $function::<f32, f32>($($argument),*),
            (F64, _) => $function::<f64, f64>($($argument),*),
            (C32, _) => $function::<c32, c32>($($argument),*),
            (C64, _) => $function::<c64, c64>($($argument),*),
            (F8E4M3, _) => for_types!(@from f8e4m3, $call, $function($($argument),*)),
            (F8E5M2, _) => for_types!(@from f8e5m2, $call, $function($($argument),*)),
            (F8E4M3Fnuz, _) => for_types!(@from f8e4m3fnuz, $call, $function($($argument),*)),
            (F8E5M2Fnuz, _) => for_types!(@from f8e5m2fnuz, $call, $function($($argument),*)),
            _ => $function::<i8, i32>($($argument),*),
        }
    }};
}

fn has_views(call: &Call) -> bool {
    call.function.routine() == Routine::Gemm && call.function.batching != Batching::Listed
}

/// # Safety
/// The array has been placed, and nothing else uses it while it is written.
unsafe fn view<'a, T: Element, M: Mutability>(
    call: &Call,
    memory: &'a ForeignMemory,
    name: Name,
) -> wavelane_blas::Result<View<'a, T, 3, M>> {
    let shape = call.shape(name);
    let layout = call.layout(&shape);
    let lowest = DevicePtr::from_ptr(call[name].address.as_ptr::<T>().wrapping_sub(layout.offset));
    // SAFETY: the caller's promise.
    let view = unsafe { memory.slice(lowest, layout.span()) }.view(layout)?;
    Ok(view.permute(if shape.operation == Operation::Plain { [0, 1, 2] } else { [0, 2, 1] })?)
}

/// A view's layout in a buffer of its own, where it is aligned as it is here.
fn layout_of<T: Element>(view: View<'_, T, 3>) -> Layout<3> {
    let is_aligned = view.access().address().is_aligned_to(PACK_BYTES);
    stand_in_layout(T::TYPE, view.shape(), view.strides(), is_aligned)
}

fn output(call: &Call) -> Name {
    call.function.separate_output().map_or(Name::C, |[_, new]| new)
}

/// Only GEMM has solvers to choose from, and its records are for strided operands.
pub fn problem(call: &Call, memory: &ForeignMemory) -> Result<Option<Problem>> {
    fn typed<T: SummedInto<U>, U: Element>(call: &Call, memory: &ForeignMemory) -> Result<Problem> {
        // SAFETY: only the views' layouts and alignment are looked at.
        let (a, b, c) = unsafe {
            let [a, b] = [Name::A, Name::B].map(|name| view::<T, Shared>(call, memory, name));
            (a?, b?, view::<U, Shared>(call, memory, output(call))?)
        };
        Ok(Problem::gemm::<T, U>(layout_of(a), layout_of(b), layout_of(c))?)
    }
    has_views(call).then(|| for_types!(call, typed(call, memory))).transpose()
}

/// hipblaslt-bench's epilogue.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Fusion {
    pub has_bias: bool,
    pub activation: Activation,
}

pub trait Fused {
    /// # Safety
    /// As for [`Call::run`].
    unsafe fn apply(
        &self,
        blas: &Blas,
        call: &Call,
        memory: &ForeignMemory,
    ) -> wavelane_blas::Result<()>;

    /// The right value of an output in this row, given that of the plain product.
    fn finished(&self, product: Expected, row: usize) -> Expected;
}

struct Typed<T, U> {
    bias: Option<Specimen<U, 1>>,
    activation: Activation,
    inputs: std::marker::PhantomData<T>,
}

impl Fusion {
    /// `None` for a plain call.
    pub fn prepare(self, run: &Run, call: &Call) -> Result<Option<Box<dyn Fused>>> {
        fn prepare_as<T: SummedInto<U>, U: Element>(
            fusion: Fusion,
            run: &Run,
            rows: usize,
        ) -> Result<Box<dyn Fused>> {
            let bias = fusion.has_bias.then(|| run.input("bias", Layout::from([rows]), &[rows]));
            let (bias, activation) = (bias.transpose()?, fusion.activation);
            Ok(Box::new(Typed::<T, U> { bias, activation, inputs: Default::default() }))
        }
        if self == Self::default() {
            return Ok(None);
        }
        ensure!(
            has_views(call) && !call.types.input.is_complex(),
            "a bias or an activation needs a real GEMM, single or strided, and this is {} in {}",
            call.function,
            call.types.input
        );
        ensure!(
            call.beta.value() == Some(c64::ZERO)
                || call[Name::C].address == call[output(call)].address,
            "with a bias or an activation, beta must be 0 or D must be C"
        );
        for_types!(call, prepare_as(self, run, call.m as usize)).map(Some)
    }
}

impl<T: SummedInto<U>, U: Element> Fused for Typed<T, U> {
    unsafe fn apply(
        &self,
        blas: &Blas,
        call: &Call,
        memory: &ForeignMemory,
    ) -> wavelane_blas::Result<()> {
        let [alpha, beta] = [call.alpha, call.beta].map(|it| it.value().unwrap_or_default());
        let mut epilogue = Epilogue::new().activation(self.activation);
        if let Some(bias) = &self.bias {
            epilogue = epilogue.bias_per_row(bias.view()?);
        }
        // SAFETY: the caller's promise.
        let (a, b, c) = unsafe {
            let [a, b] = [Name::A, Name::B].map(|name| view::<T, Shared>(call, memory, name));
            (a?, b?, view::<U, Exclusive>(call, memory, output(call))?)
        };
        let [alpha, beta] = [alpha, beta].map(T::Compute::from_c64);
        blas.gemm_ex::<T, U>(alpha, a, b, beta, c, epilogue)
    }

    fn finished(&self, mut sum: Expected, row: usize) -> Expected {
        if let Some(Ok(bias)) = self.bias.as_ref().map(Specimen::initial) {
            sum.add_product(1.0, value_at(&bias, [row]));
        }
        let gelu = |x: f64| {
            let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
            x / 2.0 * (1.0 + inner.tanh())
        };
        match self.activation {
            Activation::Relu => sum.map(|x| if x.re < 0.0 { c64::ZERO } else { x }),
            Activation::Gelu => sum.map(|x| gelu(x.re).into()),
            _ => sum,
        }
    }
}
