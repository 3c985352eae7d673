use wavelane_hal::{Buffer, Element, Error, Layout, Slice, SliceMut, Stream, View, ViewMut};

use super::{Comparison, Coverage, Expected, random};
use crate::Result;

/// Seeded values repeat after this many, since drawing them costs more than any kernel's run. It is
/// a prime, so that no stride or wrapped index meets the same values again.
const PERIOD: usize = 1_000_003;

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
        Self::filled(stream, layout, random(seed).take(PERIOD))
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

    /// Fills the memory with the values, of which there is at least one, over and over.
    fn filled(stream: &Stream, layout: Layout<N>, memory: impl Iterator<Item = T>) -> Result<Self> {
        // The device goes first, since it refuses an absurd size without trying.
        let buffer = stream.zeros(layout.span())?;
        buffer.view(layout)?;
        let mut initial = Vec::new();
        initial
            .try_reserve_exact(buffer.len())
            .map_err(|_| Error::host_exhausted::<T>(buffer.len()))?;
        initial.extend(memory.take(buffer.len()));
        while initial.len() < buffer.len() {
            initial.extend_from_within(..initial.len().min(buffer.len() - initial.len()));
        }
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

/// A reference's values at some outputs, for checking many results.
#[derive(Debug, Clone)]
pub struct Sample<const N: usize>(Vec<([usize; N], Expected)>);

impl<const N: usize> Sample<N> {
    /// Fetching one element from a device costs as much as this many bytes of a whole array.
    const BYTES_PER_FETCH: usize = 32 << 10;

    /// Evaluates the reference at the outputs of [`Coverage::Sample`].
    pub fn new(shape: [usize; N], mut reference: impl FnMut([usize; N]) -> Expected) -> Self {
        Self(Coverage::Sample.indices(shape).map(|index| (index, reference(index))).collect())
    }

    /// Evaluates it at the corners and at seeded outputs: 1,024, or fewer if their sums are long.
    pub(crate) fn brief(
        shape: [usize; N],
        mut reference: impl FnMut([usize; N]) -> Expected,
    ) -> Self {
        const FEWEST: usize = 48;
        const MOST: usize = 1024;
        const MOST_TERMS: usize = 1 << 22;
        let (mut outputs, mut terms) = (Vec::new(), 0);
        for index in Coverage::seeded(shape, MOST) {
            if outputs.len() >= FEWEST && terms > MOST_TERMS {
                break;
            }
            // Corners coincide along an axis of one.
            if outputs.iter().all(|(known, _)| *known != index) {
                let expected = reference(index);
                terms += expected.terms;
                outputs.push((index, expected));
            }
        }
        Self(outputs)
    }

    /// Compares the present contents of an output of that shape.
    pub fn compare<T: Element>(&self, output: &Specimen<T, N>) -> Result<Comparison> {
        let Specimen { stream, layout, buffer, .. } = output;
        let is_small = buffer.len() * size_of::<T>() <= self.0.len() * Self::BYTES_PER_FETCH;
        let whole = is_small.then(|| stream.download(buffer)).transpose()?;
        let mut comparison = Comparison::default();
        for &(index, expected) in &self.0 {
            let is_inside = (0..N).all(|axis| index[axis] < layout.shape[axis]);
            let found = match (is_inside.then(|| layout.position(index)), &whole) {
                (Some(at), Some(whole)) => whole[at],
                (Some(at), None) => stream.download(buffer.slice(at..=at)?)?[0],
                (None, _) => T::from_f64(f64::NAN),
            };
            comparison.add::<T>(&index, found.to_c64(), expected);
        }
        Ok(comparison)
    }
}
