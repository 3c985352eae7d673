//! The memory of one of a call's arrays, whatever its element type.

use anyhow::{Context, Result};
use wavelane_blas::classic::{Batching, Call, Name, Routine, Shape};
use wavelane_blas::{
    Buffer, Element, Slice, bf16, c32, c64, f8e4m3, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f16,
};
use wavelane_hal::{DevicePtr, ElementType};
use wavelane_kcache::verify::{Comparison, Expected, Specimen, random, value_at};

use super::formula::logical_index;
use crate::run::Run;

/// The value at a member, a row and a column of the stored array.
pub type Lookup<'a> = Box<dyn Fn([usize; 3]) -> c64 + Sync + 'a>;
type Reference<'a> = &'a dyn Fn([usize; 3]) -> Expected;

trait Contents {
    fn before(&self) -> Result<Lookup<'_>>;
    fn now(&self) -> Result<Lookup<'_>>;
    fn collect(
        &self,
        run: &Run,
        file: &str,
        shape: &[usize],
        expected: Reference<'_>,
    ) -> Result<Option<Comparison>>;
}

impl<T: Element> Contents for Specimen<T, 3> {
    fn before(&self) -> Result<Lookup<'_>> {
        let view = self.initial()?;
        Ok(Box::new(move |index| value_at(&view, index)))
    }

    fn now(&self) -> Result<Lookup<'_>> {
        let (values, layout) =
            (self.values()?, wavelane_blas::Layout::row_major(self.layout().shape));
        Ok(Box::new(move |index| values[layout.position(index)].to_c64()))
    }

    fn collect(
        &self,
        run: &Run,
        file: &str,
        shape: &[usize],
        expected: Reference<'_>,
    ) -> Result<Option<Comparison>> {
        run.collect(file, self, shape, expected)
    }
}

pub struct Array {
    pub shape: Shape,
    /// `None` in a dry run.
    contents: Option<Box<dyn Contents>>,
    /// A dry run's memory, and a list's addresses.
    _held: (Option<Buffer<u8>>, Option<Buffer<DevicePtr>>),
}

/// The shape of a file, for one member's.
pub fn file_shape(call: &Call, member: &[usize]) -> Vec<usize> {
    let batch = (call.function.batching != Batching::Single).then_some(call.members());
    batch.into_iter().chain(member.iter().copied()).collect()
}

fn array_file_shape(call: &Call, shape: &Shape) -> Vec<usize> {
    file_shape(call, &shape.stored()[..if shape.has_columns() { 2 } else { 1 }])
}

impl Array {
    /// Makes the array, and gives the call its address.
    pub fn place(run: &Run, call: &mut Call, name: Name) -> Result<Self> {
        let shape = call.shape(name);
        let (layout, size) = (call.layout(&shape), shape.element.size());
        let (mut contents, mut placeholder) = (None, None);
        let lowest = if run.is_dry {
            // SAFETY: a dry run computes nothing.
            let memory = unsafe { run.placeholder(layout.span().saturating_mul(size)) }?;
            placeholder.insert(memory).as_slice().access().address()
        } else {
            let fill = match shape.element {
                ElementType::F16 => fill::<f16>,
                ElementType::Bf16 => fill::<bf16>,
                ElementType::F32 => fill::<f32>,
                ElementType::F64 => fill::<f64>,
                ElementType::C32 => fill::<c32>,
                ElementType::C64 => fill::<c64>,
                ElementType::I8 => fill::<i8>,
                ElementType::F8E4M3 => fill::<f8e4m3>,
                ElementType::F8E5M2 => fill::<f8e5m2>,
                ElementType::F8E4M3Fnuz => fill::<f8e4m3fnuz>,
                ElementType::F8E5M2Fnuz => fill::<f8e5m2fnuz>,
                _ => fill::<i32>,
            };
            let (filled, lowest) = fill(run, call, &shape)?;
            contents = Some(filled);
            lowest
        };

        let start = layout.offset.saturating_sub(call.first_element(&shape)) as isize;
        let member = |index: usize| {
            lowest.byte_offset((start + index as isize * layout.strides[0]) * size as isize)
        };
        let upload_addresses = || {
            let mut addresses = Vec::new();
            addresses.try_reserve_exact(call.members()).context("the batch's list does not fit")?;
            addresses.extend((0..call.members()).map(member));
            anyhow::Ok(run.stream.upload(&addresses)?)
        };
        let table =
            (call.function.batching == Batching::Listed).then(upload_addresses).transpose()?;
        call[name].address =
            table.as_ref().map_or(member(0), |table| Slice::from(table).access().address());
        Ok(Self { shape, contents, _held: (placeholder, table) })
    }

    fn contents(&self) -> Result<&dyn Contents> {
        self.contents.as_deref().context("a dry run has no data")
    }

    pub fn before(&self) -> Result<Lookup<'_>> {
        self.contents()?.before()
    }

    pub fn now(&self) -> Result<Lookup<'_>> {
        self.contents()?.now()
    }

    pub fn collect(
        &self,
        run: &Run,
        call: &Call,
        file: &str,
        expected: Reference<'_>,
    ) -> Result<Option<Comparison>> {
        self.contents()?.collect(run, file, &array_file_shape(call, &self.shape), expected)
    }
}

/// Also returns the memory's lowest address.
fn fill<T: Element>(
    run: &Run,
    call: &Call,
    shape: &Shape,
) -> Result<(Box<dyn Contents>, DevicePtr)> {
    let (routine, layout) = (call.function.routine(), call.layout(shape));
    let (name, file_shape) = (shape.name.letter().to_string(), array_file_shape(call, shape));
    let separate = call.function.separate_output();
    let [is_old_output, is_new_output] =
        separate.map_or([false; 2], |names| names.map(|name| name == shape.name));
    let is_inverted =
        matches!(routine, Routine::Trsv | Routine::Trsm | Routine::Trtri) && shape.name == Name::A;
    let mut specimen = if is_inverted && !run.loads_inputs() {
        // A random triangle's inverse overflows, so the diagonal is made to dominate.
        let values = layout.indices().zip(random::<T>(1)).map(|([_, row, column], value)| {
            let is_diagonal =
                logical_index(call, shape, [row, column]).is_some_and(|[i, j]| i == j);
            T::from_c64(if is_diagonal {
                value.to_c64() + 2.0
            } else {
                value.to_c64() / shape.extents[0] as f64
            })
        });
        Specimen::from_values(&run.stream, layout, values)?
    } else if shape.is_written || is_old_output {
        let has_zero_beta = call.function.has_factors()[1] && call.beta.value() == Some(c64::ZERO);
        let is_read = !routine.replaces_output() && !has_zero_beta && !is_new_output;
        run.output(&name, layout, &file_shape, is_read)?
    } else {
        run.input::<T, 3>(&name, layout, &file_shape)?
    };
    let lowest = specimen.memory_mut().access().address();
    Ok((Box::new(specimen), lowest))
}
