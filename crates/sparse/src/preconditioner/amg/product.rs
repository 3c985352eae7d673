//! The products of a set-up. A preconditioner needs no compensated sums, but does need a bound.

use std::sync::atomic::{AtomicUsize, Ordering};

use wavelane_hal::Field;

use crate::memory::zeroed;
use crate::{Error, HostCsr, Result};

/// The entries that a task makes between two looks at the total.
const BATCH: usize = 1 << 12;

/// `a · b`, in which each entry of `a` counts as what `keep` makes of its row, column and value.
/// It ends with [`Error::TooLarge`] soon after it has passed `limit` entries.
pub(super) fn product<T: Field>(
    a: &HostCsr<T>,
    keep: &(impl Fn(usize, usize, T) -> Option<T> + Sync),
    b: &HostCsr<T>,
    limit: usize,
) -> Result<HostCsr<T>> {
    let (width, total) = (b.shape()[1], AtomicUsize::new(0));
    let count_in = |entries: usize| match total.fetch_add(entries, Ordering::Relaxed) + entries {
        count if count > limit => {
            Err(Error::TooLarge { what: "entries", count: count as u128, limit })
        }
        _ => Ok(()),
    };
    HostCsr::from_rows([a.shape()[0], width], &|rows, part| {
        let (mut sums, mut is_listed) = (zeroed::<T>(width)?, zeroed::<bool>(width)?);
        let (mut columns, mut uncounted) = (zeroed::<u32>(width + 1)?, 0);
        for row in rows {
            let mut length = 0;
            for (middle, value) in a.row(row) {
                let Some(left) = keep(row, middle, value) else { continue };
                // Whether a column is new cannot be predicted, so there is no branch on it.
                for (column, right) in b.row(middle) {
                    columns[length] = column as u32;
                    length += usize::from(!std::mem::replace(&mut is_listed[column], true));
                    sums[column] += left * right;
                }
            }
            part.push_row(columns[..length].iter().map(|&column| {
                is_listed[column as usize] = false;
                (column as usize, std::mem::replace(&mut sums[column as usize], T::ZERO))
            }))?;
            uncounted += length;
            if uncounted >= BATCH {
                count_in(std::mem::take(&mut uncounted))?;
            }
        }
        count_in(uncounted)
    })
}
