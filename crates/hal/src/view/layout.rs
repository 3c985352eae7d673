use crate::{Error, Result};

/// Where the elements of an array of `N` axes lie in a slice. Everything counts in elements.
///
/// Index `i` is at `offset + Σ i[axis] · strides[axis]`. A stride may be negative, and zero
/// broadcasts an input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout<const N: usize> {
    /// The position of the element whose indices are all zero.
    pub offset: usize,
    /// The extent of each axis.
    pub shape: [usize; N],
    /// The distance between neighbours along each axis.
    pub strides: [isize; N],
}

impl<const N: usize> Layout<N> {
    /// Packed, with the last axis contiguous.
    pub fn row_major(shape: [usize; N]) -> Self {
        Self::packed(shape, (0..N).rev())
    }

    /// Packed, with the first axis contiguous.
    pub fn column_major(shape: [usize; N]) -> Self {
        Self::packed(shape, 0..N)
    }

    /// Packed, for a shape (batch, channels, …) with the channels contiguous.
    pub fn channels_last(shape: [usize; N]) -> Self {
        const { assert!(N >= 2, "the shape needs a batch axis and a channel axis") };
        Self::packed(shape, [1].into_iter().chain((2..N).rev()).chain([0]))
    }

    /// Any strides, placed so that the lowest element is the slice's first. As in BLAS, an axis
    /// with a negative stride therefore starts from the far end.
    pub fn strided(shape: [usize; N], strides: [isize; N]) -> Self {
        let layout = Self { offset: 0, shape, strides };
        let (lowest, _) = layout.bounds();
        Self { offset: usize::try_from(lowest.unsigned_abs()).unwrap_or(usize::MAX), ..layout }
    }

    /// Sizes that overflow saturate here, and are refused when a view is made.
    fn packed(shape: [usize; N], fastest_first: impl Iterator<Item = usize>) -> Self {
        let (mut strides, mut stride) = ([0; N], 1usize);
        for axis in fastest_first {
            strides[axis] = isize::try_from(stride).unwrap_or(isize::MAX);
            stride = stride.saturating_mul(shape[axis].max(1));
        }
        Self { offset: 0, shape, strides }
    }

    /// The same layout, this many elements further into the slice.
    pub fn shifted(self, elements: usize) -> Self {
        Self { offset: self.offset.saturating_add(elements), ..self }
    }

    /// The number of indices, saturating at `usize::MAX`.
    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |len, &extent| len.saturating_mul(extent))
    }

    /// Whether some axis has no extent.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The length of the shortest slice that holds the layout, saturating at `usize::MAX`.
    pub fn span(&self) -> usize {
        usize::try_from(self.bounds().1).unwrap_or(usize::MAX)
    }

    /// The position of an index, which must be within the shape to mean anything.
    pub fn position(&self, index: [usize; N]) -> usize {
        (0..N).fold(self.offset, |position, axis| {
            position.wrapping_add_signed((index[axis] as isize).wrapping_mul(self.strides[axis]))
        })
    }

    /// The index that comes `rank`th in row-major order.
    pub fn nth_index(&self, mut rank: usize) -> [usize; N] {
        let mut index = [0; N];
        for axis in (0..N).rev() {
            let extent = self.shape[axis].max(1);
            (index[axis], rank) = (rank % extent, rank / extent);
        }
        index
    }

    /// Every index, in row-major order.
    pub fn indices(&self) -> impl Iterator<Item = [usize; N]> + use<N> {
        let layout = *self;
        (0..self.len()).map(move |rank| layout.nth_index(rank))
    }

    /// The lowest position, and one past the highest.
    fn bounds(&self) -> (i128, i128) {
        if self.is_empty() {
            return (0, 0);
        }
        let (mut start, mut end) = (self.offset as i128, self.offset as i128 + 1);
        for (&extent, &stride) in self.shape.iter().zip(&self.strides) {
            let reach = (extent as i128 - 1).saturating_mul(stride as i128);
            start = start.saturating_add(reach.min(0));
            end = end.saturating_add(reach.max(0));
        }
        (start, end)
    }

    pub(crate) fn check_within(&self, len: usize) -> Result<()> {
        // Empty axes are left out, so that the product of any of the extents fits.
        let volume =
            self.shape.iter().fold(1usize, |len, &extent| len.saturating_mul(extent.max(1)));
        if volume > isize::MAX as usize {
            return Err(Error::Overflow { what: format!("the shape {:?}", self.shape) });
        }
        let (start, end) = self.bounds();
        if start < 0 || end > len as i128 {
            return Err(Error::OutOfBounds { what: "the view", start, end, len });
        }
        Ok(())
    }

    /// Exact for up to two axes longer than one. With more, each axis must step over all that
    /// the finer ones cover.
    pub(crate) fn check_disjoint(&self) -> Result<()> {
        let mut axes: [(usize, usize); N] =
            std::array::from_fn(|axis| (self.strides[axis].unsigned_abs(), self.shape[axis]));
        axes.sort_unstable_by_key(|&(stride, extent)| (extent <= 1, stride));
        let long_axes = &axes[..axes.partition_point(|&(_, extent)| extent > 1)];
        let nested = || {
            let cover = |covered: usize, &(stride, extent): &(usize, usize)| {
                (stride > covered).then(|| covered + stride * (extent - 1))
            };
            long_axes.iter().try_fold(0, cover).is_some()
        };
        let interleaved = || match *long_axes {
            [(fine, fine_extent), (coarse, coarse_extent)] if fine > 0 => {
                let divisor = greatest_common_divisor(fine, coarse);
                coarse / divisor >= fine_extent || fine / divisor >= coarse_extent
            }
            _ => false,
        };
        if self.is_empty() || nested() || interleaved() {
            return Ok(());
        }
        Err(Error::OverlappingOutput { shape: self.shape.into(), strides: self.strides.into() })
    }
}

impl<const N: usize> From<[usize; N]> for Layout<N> {
    fn from(shape: [usize; N]) -> Self {
        Self::row_major(shape)
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
