//! One engine for map and reduce, over up to eight axes at any strides.
//!
//! A call first becomes a [`Space`]: its axes sorted, merged, and divided into those along a line
//! and those across the lines. `gpu.rs` then plans launches of engine.h, or `cpu.rs` runs loops.
//! A function whose operands differ in type, or that has many, goes through `rows` instead.

mod cpu;
mod fold;
mod function;
mod gpu;
pub mod rows;
mod run;
mod space;
mod teams;
mod total;
mod transpose;
mod worker;

pub(crate) use function::EngineKernel;
pub use function::{DeviceFunction, LineFunction};
pub use run::{RUN, Run, Staging, vectorised};
pub use space::{Lines, Radix};
pub use teams::Teams;
pub use total::{Reduction, Total};
pub(crate) use transpose::transpositions;

use smallvec::SmallVec;
use wavelane_hal::Access;
use wavelane_kcache::Result;

use crate::{Context, Elementary, Tensor};
use space::Space;

type Accesses<'a> = SmallVec<[Access<'a>; 12]>;

impl Context {
    /// Sets each output from the inputs at its index: by `function` with these `params` on a GPU,
    /// and by `on_cpu` on the CPU. Both compute in `S`. Make that a `move` closure, so that its
    /// loop is vectorised.
    ///
    /// # Safety
    /// The tensors are views of one shape and one float type, whose compute type is `S`. The output
    /// is mutable, and may also be an input. `params` is laid out like the function's struct.
    pub unsafe fn map<'a, S: Elementary, const N: usize>(
        &self,
        function: &'static DeviceFunction,
        params: impl Copy,
        inputs: [Tensor<Access<'a>>; N],
        output: Tensor<Access<'a>>,
        on_cpu: impl Fn([S; N]) -> S + Copy + Sync,
    ) -> Result<()> {
        let (space, accesses) = self.enter(Lines::whole(), inputs, Some(output), &[])?;
        // SAFETY: the caller's promise.
        unsafe {
            if self.device().is_cpu() {
                let each =
                    |inputs: [&[S]; N], outputs: &mut [S]| cpu::map_run(inputs, outputs, on_cpu);
                return self.on_host(&accesses, || cpu::map(&space, &each));
            }
            gpu::run(self, function, params, space, accesses)
        }
    }

    /// Reduces each line of the inputs, maps it into the output, or does one and then the other.
    ///
    /// # Safety
    /// As for [`map`](Self::map). There is an output if the function maps. For the lines' numbers,
    /// its pointers reach only into the memory of `others`.
    pub unsafe fn run_lines<'a, S: Elementary, const N: usize, F: LineFunction<S, N>>(
        &self,
        function: F,
        lines: Lines,
        inputs: [Tensor<Access<'a>>; N],
        output: Option<Tensor<Access<'a>>>,
        others: &[Access<'a>],
    ) -> Result<()> {
        let (space, accesses) = self.enter(lines, inputs, output, others)?;
        // SAFETY: the caller's promise.
        unsafe {
            if self.device().is_cpu() {
                return self.on_host(&accesses, || cpu::run_lines(space, &function));
            }
            gpu::run(self, F::DEVICE, function, space, accesses)
        }
    }

    fn enter<'a, const N: usize>(
        &self,
        lines: Lines,
        inputs: [Tensor<Access<'a>>; N],
        output: Option<Tensor<Access<'a>>>,
        others: &[Access<'a>],
    ) -> Result<(Space<N>, Accesses<'a>)> {
        let mut accesses = Accesses::from_slice(others);
        accesses.extend(inputs.iter().chain(&output).map(|tensor| tensor.at));
        self.stream().check_operands(&accesses)?;
        Ok((Space::new(lines, &inputs, output.as_ref()), accesses))
    }
}
