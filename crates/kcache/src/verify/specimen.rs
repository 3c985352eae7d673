use foldhash::HashMap;
use wavelane_hal::{Buffer, Element, Error, Layout, Slice, SliceMut, Stream, View, ViewMut};

use super::{Comparison, Coverage, Expected, random};
use crate::Result;

/// An array on a device, and a copy on the host of what it held at first.
#[derive(Debug)]
pub struct Specimen<T, const N: usize> {
    stream: Stream,
    layout: Layout<N>,
    initial: Vec<T>,
    buffer: Buffer<T>,
}

impl<T: Element, const N: usize> Specimen<T, N> {
    /// Seeded values in this layout, and in its gaps too.
    pub fn random(stream: &Stream, layout: Layout<N>, seed: u64) -> Result<Self> {
        Self::filled(stream, layout, random(seed))
    }

    /// Seeded values with the shape, strides and alignment of a view.
    pub fn like(stream: &Stream, view: View<'_, T, N>, seed: u64) -> Result<Self> {
        let (layout, per_line) = (view.layout(), 16 / size_of::<T>());
        let misalignment = view.access().address().as_ptr::<T>().addr() % 16 / size_of::<T>();
        let shift = (misalignment + per_line - layout.offset % per_line) % per_line;
        Self::random(stream, layout.shifted(shift), seed)
    }

    /// These values in row-major order, with NaN in the gaps and wherever they run out.
    pub fn from_values(
        stream: &Stream,
        layout: Layout<N>,
        values: impl IntoIterator<Item = T>,
    ) -> Result<Self> {
        let mut specimen = Self::filled(stream, layout, std::iter::repeat(T::from_f64(f64::NAN)))?;
        for (index, value) in layout.indices().zip(values) {
            specimen.initial[layout.position(index)] = value;
        }
        specimen.restore()?;
        Ok(specimen)
    }

    fn filled(stream: &Stream, layout: Layout<N>, memory: impl Iterator<Item = T>) -> Result<Self> {
        // The device goes first, since it refuses an absurd size without trying.
        let buffer = stream.zeros(layout.span())?;
        buffer.view(layout)?;
        let mut initial = Vec::new();
        initial
            .try_reserve_exact(buffer.len())
            .map_err(|_| Error::host_exhausted::<T>(buffer.len()))?;
        initial.extend(memory.take(buffer.len()));
        let mut specimen = Self { stream: stream.clone(), layout, initial, buffer };
        specimen.restore()?;
        Ok(specimen)
    }

    /// Where the elements lie in the [memory](Self::memory).
    pub fn layout(&self) -> Layout<N> {
        self.layout
    }

    /// The memory on the device.
    pub fn memory(&self) -> Slice<'_, T> {
        self.buffer.as_slice()
    }

    /// The memory on the device, to write.
    pub fn memory_mut(&mut self) -> SliceMut<'_, T> {
        self.buffer.as_slice_mut()
    }

    /// The array on the device.
    pub fn view(&self) -> Result<View<'_, T, N>> {
        Ok(self.buffer.view(self.layout)?)
    }

    /// The array on the device, to write.
    pub fn view_mut(&mut self) -> Result<ViewMut<'_, T, N>> {
        Ok(self.buffer.view_mut(self.layout)?)
    }

    /// The first contents, on the host.
    pub fn initial(&self) -> Result<View<'_, T, N>> {
        Ok(Slice::from(&self.initial[..]).view(self.layout)?)
    }

    /// Puts the first contents back on the device.
    pub fn restore(&mut self) -> Result<()> {
        Ok(self.stream.write(&self.initial, &mut self.buffer)?)
    }

    /// The present contents, in row-major order.
    pub fn values(&self) -> Result<Vec<T>> {
        let memory = self.stream.download(&self.buffer)?;
        Ok(self.layout.indices().map(|index| memory[self.layout.position(index)]).collect())
    }

    /// Compares the present contents with a reference.
    pub fn compare(
        &self,
        coverage: Coverage,
        expected: impl FnMut([usize; N]) -> Expected,
    ) -> Result<Comparison> {
        let memory = self.stream.download(&self.buffer)?;
        Ok(Comparison::of(Slice::from(&memory[..]).view(self.layout)?, coverage, expected))
    }
}

/// A reference's values at the outputs of [`Coverage::Sample`], for checking many results.
#[derive(Debug, Clone)]
pub struct Sample<const N: usize>(HashMap<[usize; N], Expected>);

impl<const N: usize> Sample<N> {
    /// Evaluates the reference for an output of this shape.
    pub fn new(shape: [usize; N], mut reference: impl FnMut([usize; N]) -> Expected) -> Self {
        Self(Coverage::Sample.indices(shape).map(|index| (index, reference(index))).collect())
    }

    /// Compares the present contents of an output of that shape.
    pub fn compare<T: Element>(&self, output: &Specimen<T, N>) -> Result<Comparison> {
        output.compare(Coverage::Sample, |index| self.0.get(&index).copied().unwrap_or_default())
    }
}
