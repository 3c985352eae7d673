//! Turning a call's addresses into operands, and running it.

use smallvec::SmallVec;
use wavelane_hal::{DevicePtr, ElementType, Exclusive, ForeignMemory, Layout, Shared};
use wavelane_kcache::select::Explanation;
use wavelane_primitives::Factor;

use super::{
    Batching, Call, Integers, Name, Number, Operand, Operation, Routine, Shape, Storage, Types,
    Variant,
};
use crate::array::{Array, Origin, Structure};
use crate::level1::reduction::{self, Format};
use crate::routine::Invocation;
use crate::{Blas, Error, Result};

/// Where a reduction puts its results, one for each member, and how wide an index is. Indices
/// count from one.
#[derive(Debug, Clone, Copy)]
pub struct Results(pub DevicePtr, pub Integers);

impl Call {
    /// The bytes of one of a reduction's results.
    pub fn result_size(&self, integers: Integers) -> usize {
        match self.result_format(integers) {
            Format::Ordinal32 => size_of::<i32>(),
            Format::Ordinal64 => size_of::<i64>(),
            _ => self.types.output.size(),
        }
    }

    fn result_format(&self, integers: Integers) -> Format {
        match (self.function.routine(), self.types.input, self.types.output) {
            (Routine::Iamax | Routine::Iamin, ..) if integers == Integers::Bits32 => {
                Format::Ordinal32
            }
            (Routine::Iamax | Routine::Iamin, ..) => Format::Ordinal64,
            (_, ElementType::F32, ElementType::F64) => Format::Double,
            (_, _, ElementType::F16 | ElementType::Bf16) => Format::Narrow,
            _ => Format::Usual,
        }
    }

    /// Writes the call to the handle's trace and profile, whether or not it is valid.
    pub fn trace(&self, blas: &Blas) {
        blas.log().inspect(|log| log.write_trace(self, blas));
    }

    /// Runs the call, and writes it to the handle's bench log.
    ///
    /// # Safety
    /// `memory` is of the handle's device. The addresses that the routine uses hold what the sizes
    /// say, as for [`ForeignMemory::slice`], and no output overlaps another array, unless rocBLAS
    /// lets the two be the same.
    pub unsafe fn run(&self, blas: &Blas, memory: &ForeignMemory, results: Results) -> Result<()> {
        // SAFETY: the caller's promise.
        let run = |blas| unsafe { self.run_unlogged(blas, memory, results) };
        let Some(log) = blas.log() else { return run(blas) };
        let unlogged = blas.without_log();
        let outcome = run(&unlogged);
        log.write_bench(self, blas, &outcome);
        outcome
    }

    unsafe fn run_unlogged(
        &self,
        blas: &Blas,
        memory: &ForeignMemory,
        results: Results,
    ) -> Result<()> {
        let function = self.function;
        let mut original;
        // SAFETY: the caller's promise.
        let mut operands = unsafe { self.arrays(memory) }?;
        if let Some([old, new]) = function.separate_output() {
            let from = operands.remove(operands.len() - 2);
            let scale = if old == Name::B { self.alpha } else { self.beta };
            if scale.value() != Some(0.0.into()) && self[old].address != self[new].address {
                // SAFETY: the two have one shape and one type.
                unsafe { blas.transfer(from, operands[operands.len() - 1]) }?;
            }
        }
        // Two lists may name the same matrices.
        let may_be_in_place =
            function.batching == Batching::Listed || self[Name::A].address == self[Name::B].address;
        if function.routine() == Routine::Trtri && may_be_in_place && blas.computes() {
            let Array { element, members, form, .. } = operands[0];
            let bytes =
                (form.shape.iter()).fold(members * element.size(), |a, &b| a.saturating_mul(b));
            // SAFETY: the copy fills it, and has the matrices' shape and type.
            unsafe {
                original = blas.stream().uninitialized::<u8>(bytes)?;
                let copy =
                    Array::packed(element, original.as_slice_mut().access(), members, form.shape);
                blas.transfer(std::mem::replace(&mut operands[0], copy), copy)?;
            }
        }

        let factor = |number: Number| match number {
            Number::Real(value) => Factor::real(value),
            Number::Complex(value) => Factor::known(value),
            // SAFETY: the caller's promise.
            Number::At(address, stored) => Factor::at(
                unsafe { memory.slice::<u8, Shared>(address, stored.size()) }.access(),
                stored,
            ),
        };
        let factors: SmallVec<[_; 5]> = if function.routine() == Routine::Rotm {
            self.rotation.map(Factor::real).into()
        } else {
            let count = function.has_factors().into_iter().filter(|&has| has).count();
            [self.alpha, self.beta].into_iter().take(count).map(factor).collect()
        };
        let is_flipped =
            function.routine().is_triangular() && self.shape(Name::A).operation != Operation::Plain;
        let is_mixed_gemv =
            function.routine() == Routine::Gemv && !ElementType::FIELDS.contains(&self.types.input);
        let routine = if is_mixed_gemv { Routine::Gemm } else { function.routine() };
        // SAFETY: the caller's promise.
        let rotations = self.rotations.map(|place| unsafe { self.rotations_at(place, memory) });
        let call = Invocation {
            side: self.side,
            triangle: if is_flipped { self.uplo.t() } else { self.uplo },
            diagonal: self.diag,
            semiring: self.semiring,
            rotations: rotations.as_ref(),
            ..routine.of(&factors, &operands)
        };
        if !function.routine().is_reduction() {
            return blas.perform(call);
        }
        // SAFETY: the caller's promise.
        let place = unsafe { memory.slice::<u8, Exclusive>(results.0, 0) }.access();
        let format = self.result_format(results.1);
        blas.measure(call, self.members(), reduction::Results::Device(place), format)
    }

    unsafe fn rotations_at<'a>(&self, place: Operand, memory: &'a ForeignMemory) -> Array<'a> {
        // SAFETY: the caller's promise.
        let first = unsafe { memory.slice::<u8, Shared>(place.address, 0) }.access();
        let origin = match self.function.batching {
            Batching::Listed => Origin::Listed { table: first, memory: &[], shift: 0 },
            _ => Origin::Spaced { first, step: place.stride as isize },
        };
        Array { origin, ..Array::packed(self.types.input, first, self.members(), [5, 1]) }
    }

    /// Which solver a GEMM takes, and why. Other routines have no choice to explain.
    pub fn explain(&self, blas: &Blas, memory: &ForeignMemory) -> Result<Option<Explanation>> {
        // SAFETY: the arrays are never read.
        let arrays = unsafe { self.arrays(memory) }?;
        let operands = || [0, 1, arrays.len() - 1].map(|index| arrays[index]);
        (self.function.routine() == Routine::Gemm)
            .then(|| blas.explain_product(operands()))
            .transpose()
    }

    unsafe fn arrays<'a>(&self, memory: &'a ForeignMemory) -> Result<SmallVec<[Array<'a>; 5]>> {
        let Self { function, types: Types { input: element, output, .. }, .. } = *self;
        if !function.takes(element, output) {
            let reason = format!("{function} does not take {element} to {output}");
            return Err(Error::Invalid { field: "types", reason });
        }
        // SAFETY: the caller's promise.
        self.shapes().map(|shape| unsafe { self.array(&shape, memory) }).collect()
    }

    unsafe fn array<'a>(&self, shape: &Shape, memory: &'a ForeignMemory) -> Result<Array<'a>> {
        let Layout { shape: [members, rows, columns], strides: [step, down, across], .. } =
            self.layout(shape);
        let (address, is_listed) =
            (self[shape.name].address, self.function.batching == Batching::Listed);
        let spaced = Layout::strided(
            [if is_listed { 1 } else { members }, rows, columns],
            [step, down, across],
        );
        let most = isize::MAX as usize / shape.element.size();
        // SAFETY: the caller's promise. The views only check the layout, and are never read.
        let (read, written) = unsafe {
            (
                memory.slice::<u8, Shared>(address, most),
                memory.slice::<u8, Exclusive>(address, most),
            )
        };
        let access = if shape.is_written { written.access() } else { read.access() };
        if shape.is_written {
            written.view(spaced).map(drop)
        } else {
            read.view(spaced).map(drop)
        }?;

        // An array that is not used may be null, and must then not be followed as a list.
        let origin = if is_listed && address != DevicePtr::NULL {
            Origin::Listed { table: access, memory: &[], shift: 0 }
        } else {
            Origin::Spaced { first: access, step }
        };
        let form = Structure::full([rows, columns], [down, across]);
        let stored = Array { element: shape.element, members, origin, form };
        let array = match shape.storage {
            Storage::Scalars => stored,
            Storage::Vector | Storage::Full => stored.shifted(self.first_element(shape) as isize),
            Storage::Band { above, .. } => stored.band(shape.extents[0], above),
            Storage::Packed => stored.unpacked(shape.extents[0], self.uplo),
        };
        let conjugated = if self.function.routine() == Routine::Dot { Name::X } else { Name::Y };
        Ok(match shape.operation {
            _ if self.function.variant() == Variant::Conjugated && shape.name == conjugated => {
                array.conjugated()
            }
            Operation::Plain => array,
            Operation::Transposed => array.transposed(),
            Operation::Adjoint => array.transposed().conjugated(),
        })
    }
}

impl Blas {
    /// Copies `runs` runs of `bytes` bytes on the device. Each address comes with the distance from
    /// one run to the next.
    ///
    /// # Safety
    /// As for [`Call::run`].
    pub unsafe fn copy_runs(
        &self,
        memory: &ForeignMemory,
        [bytes, runs]: [usize; 2],
        [from, to]: [(DevicePtr, usize); 2],
    ) -> Result<()> {
        let array = |first, pitch: usize| Array {
            form: Structure::full([bytes, runs], [1, pitch as isize]),
            ..Array::packed(ElementType::I8, first, 1, [bytes, runs])
        };
        // SAFETY: the caller's promise, and the two arrays have one shape.
        unsafe {
            let source = array(memory.slice::<u8, Shared>(from.0, 0).access(), from.1);
            self.transfer(source, array(memory.slice::<u8, Exclusive>(to.0, 0).access(), to.1))
        }
    }
}
