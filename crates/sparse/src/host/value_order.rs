//! The orders that values come in: a matrix's own, and the one that an assembler lists them in.

use std::fmt;
use std::ops::Deref;

use wavelane_hal::Field;

use super::{HostCsr, HostPattern};
use crate::error::{expect_size, invalid};
use crate::long_sum::sum_in_runs;
use crate::memory::{collected, filled, try_push, zeroed};
use crate::{Result, parallel};

/// Whether a matrix's maker may hold its values in another order than the matrix does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BareValues {
    /// They were given in row order, or duplicates make the maker's array longer.
    InRowOrder,
    Ambiguous,
}

impl BareValues {
    pub fn expect_in_row_order(self, way_out: &str) -> Result<()> {
        let reason = || {
            format!(
                "the matrix's entries were sorted when it was built, so bare values could be in \
                 either order: {way_out}, or sort them with an EntryOrder"
            )
        };
        if self == Self::InRowOrder { Ok(()) } else { Err(invalid("values", reason())) }
    }
}

/// A slice of values that are known to be row by row, with rising columns and no duplicates.
#[derive(PartialEq)]
#[repr(transparent)]
pub struct RowOrder<T>([T]);

impl<T> RowOrder<T> {
    /// Vouches for the order of these values.
    pub fn new(values: &[T]) -> &Self {
        // SAFETY: the type is a transparent wrapper.
        unsafe { &*(std::ptr::from_ref(values) as *const Self) }
    }
}

impl<T> Deref for RowOrder<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'a, T> IntoIterator for &'a RowOrder<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

impl<T: fmt::Debug> fmt::Debug for RowOrder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The comparisons that a slice has.
macro_rules! compare_with {
    ($([$($generics:tt)*] $own:ty, $other:ty;)*) => {$(
        impl<T: PartialEq, $($generics)*> PartialEq<$other> for $own {
            fn eq(&self, other: &$other) -> bool {
                self[..] == other[..]
            }
        }

        impl<T: PartialEq, $($generics)*> PartialEq<$own> for $other {
            fn eq(&self, other: &$own) -> bool {
                self[..] == other[..]
            }
        }
    )*};
}

compare_with! {
    [] RowOrder<T>, [T];
    [] RowOrder<T>, Vec<T>;
    [] &RowOrder<T>, Vec<T>;
    [const N: usize] RowOrder<T>, [T; N];
    [const N: usize] &RowOrder<T>, [T; N];
}

/// What [`write_values`](crate::Sparse::write_values) takes: a [`RowOrder`], or a bare slice, array
/// or vector.
pub trait HostValues<T> {
    /// The values.
    fn as_values(&self) -> &[T];

    /// Whether they are known to be in row order.
    fn is_in_row_order(&self) -> bool {
        false
    }
}

impl<T, V: AsRef<[T]> + ?Sized> HostValues<T> for V {
    fn as_values(&self) -> &[T] {
        self.as_ref()
    }
}

impl<T> HostValues<T> for RowOrder<T> {
    fn as_values(&self) -> &[T] {
        self
    }

    fn is_in_row_order(&self) -> bool {
        true
    }
}

/// The order in which an assembler lists its entries, duplicates included. It sorts them once, and
/// then takes any number of value arrays in that order.
///
/// ```
/// # use wavelane_sparse::*;
/// # let sparse = Sparse::new(&Device::cpu().stream()?)?;
/// let order = EntryOrder::from_positions([2, 2], [(1, 1), (0, 0), (1, 1)])?;
/// let mut host = order.assemble(&[1.0, 4.0, 2.0])?;
/// let mut a = sparse.upload(&host)?;
///
/// order.refill(&mut host, &[2.0, 8.0, 4.0])?;
/// sparse.write_values(&mut a, host.values())?;
/// assert_eq!(sparse.download(&a)?.values(), [8.0, 6.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct EntryOrder {
    pattern: HostPattern,
    /// A row for each entry of the pattern, whose columns are its places in the list.
    sources: HostPattern,
}

impl EntryOrder {
    /// From the (row, column) of each value.
    pub fn from_positions(
        shape: [usize; 2],
        positions: impl IntoIterator<Item = (usize, usize)>,
    ) -> Result<Self> {
        let mut listed = Vec::new();
        positions.into_iter().try_for_each(|position| try_push(&mut listed, position))?;
        let outline = listed.iter().map(|&(row, column)| (row, column, 0f32));
        let pattern = HostCsr::from_triplets(shape, outline)?.pattern;
        Self::new(pattern, listed.len(), &mut listed.into_iter())
    }

    /// From CSR arrays, as [`HostCsr::from_arrays`] takes them.
    pub fn from_arrays<O, C>(shape: [usize; 2], offsets: &[O], columns: &[C]) -> Result<Self>
    where
        O: Copy + TryInto<usize>,
        C: Copy + TryInto<usize>,
    {
        let listed = HostPattern::from_arrays(shape, offsets, columns)?;
        let mut outline = HostCsr::<f32>::new(listed.try_clone()?, zeroed(columns.len())?);
        outline.sort_and_merge();
        let of_row = |row| listed.row(row).iter().map(move |&column| (row, column as usize));
        Self::new(outline.pattern, columns.len(), &mut (0..shape[0]).flat_map(of_row))
    }

    fn new(
        pattern: HostPattern,
        count: usize,
        positions: &mut dyn Iterator<Item = (usize, usize)>,
    ) -> Result<Self> {
        let mut entries = zeroed::<u32>(count)?;
        let found = positions.filter_map(|(row, column)| pattern.find(row, column));
        entries.iter_mut().zip(found).for_each(|(place, entry)| *place = entry as u32);
        let offsets = collected(0..count as u32 + 1)?;
        let targets = HostPattern { width: pattern.columns.len(), offsets, columns: entries };
        Ok(Self { sources: targets.transposed()?.0, pattern })
    }

    /// The matrix with these values, one for each listed entry.
    pub fn assemble<T: Field>(&self, values: &[T]) -> Result<HostCsr<T>> {
        let mut host = HostCsr::new(self.pattern.try_clone()?, zeroed(self.pattern.columns.len())?);
        self.refill(&mut host, values)?;
        Ok(host.listed_as(values.len(), self.sources.columns.is_sorted()))
    }

    /// Gives a matrix with this pattern new values, one for each listed entry.
    pub fn refill<T: Field>(&self, host: &mut HostCsr<T>, values: &[T]) -> Result<()> {
        expect_size("the number of values", values.len(), self.sources.width)?;
        if host.pattern != self.pattern {
            return Err(invalid("matrix", "it has another pattern than the entry order"));
        }
        parallel::for_chunks(&mut host.values, parallel::GRAIN, &|first, merged| {
            for (entry, value) in (first..).zip(merged) {
                *value = sum_in_runs(self.sources.entries(entry), |run| {
                    let terms = self.sources.columns[run].iter().map(|&at| values[at as usize]);
                    terms.fold(T::ZERO, |sum, term| sum + term)
                });
            }
        });
        Ok(())
    }

    /// For an assembler on the device: the matrix whose product with the listed values is what
    /// [`set_sorted_values`](crate::Sparse::set_sorted_values) takes.
    pub fn sorting_matrix<T: Field>(&self) -> Result<HostCsr<T>> {
        super::check_size(self.sources.shape().map(|side| side as u128), 0)?;
        Ok(HostCsr::new(self.sources.try_clone()?, filled(self.sources.width, T::ONE)?))
    }
}

impl<T: Field> HostCsr<T> {
    /// Notes how many entries its maker listed, and whether they were in row order.
    pub(super) fn listed_as(self, count: usize, was_sorted: bool) -> Self {
        let is_clear = was_sorted || count != self.nnz();
        Self {
            bare_values: if is_clear { BareValues::InRowOrder } else { BareValues::Ambiguous },
            ..self
        }
    }
}
