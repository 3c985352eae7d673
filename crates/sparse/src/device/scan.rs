//! Turning the lengths of rows into their offsets.

use wavelane_hal::{Buffer, DevicePtr};
use wavelane_kcache::{apply, mirrored};

use super::DevicePattern;
use crate::host::MOST_ENTRIES;
use crate::kernels::{Family, Uses};
use crate::{Error, Result, Sparse};

/// Mirrors `per_thread` in scan.hip.
const COUNTS_PER_THREAD: usize = 8;

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(u32)]
enum Task {
    AddUp,
    CountOn,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    counts: DevicePtr,
    summaries: DevicePtr,
    length: usize,
    run: usize,
    task: Task,
}

pub(crate) struct Totals {
    pub sum: usize,
    pub largest: usize,
}

impl Sparse {
    /// Replaces each count by the sum of those before it. Their total may not pass the limit.
    pub(crate) fn count_up(&self, counts: &mut Buffer<u32>, limit: usize) -> Result<Totals> {
        let (length, limit) = (counts.len(), limit.min(MOST_ENTRIES));
        let blocks = self.blocks_for(length.div_ceil(COUNTS_PER_THREAD));
        let mut summaries = self.stream().zeros::<[u64; 2]>(blocks)?;
        let mut launch = |summaries: &mut Buffer<_>, task| {
            let (mut uses, run) = (Uses::default(), length.div_ceil(blocks));
            let (counts, summaries) = (uses.write(&mut *counts), uses.write(summaries));
            let params = Params { counts, summaries, length, run, task };
            // SAFETY: each block has a summary, and stays within the length.
            unsafe { self.launch(Family::Scan.untyped(), blocks, &params, &uses) }
        };
        launch(&mut summaries, Task::AddUp)?;
        let found = self.stream().download(&summaries)?;
        let sum: u64 = found.iter().map(|summary| summary[0]).sum();
        if sum > limit as u64 {
            return Err(Error::TooLarge { what: "entries", count: sum.into(), limit });
        }
        launch(&mut summaries, Task::CountOn)?;
        let largest = found.iter().map(|summary| summary[1] as usize).max().unwrap_or(0);
        Ok(Totals { sum: sum as usize, largest })
    }

    /// A pattern whose columns are still zeros. `lengths` has a zero after the last row's.
    pub(crate) fn with_lengths(
        &self,
        mut lengths: Buffer<u32>,
        width: usize,
        limit: usize,
    ) -> Result<DevicePattern> {
        let Totals { sum, largest } = self.count_up(&mut lengths, limit)?;
        let columns = self.stream().zeros(sum)?;
        Ok(DevicePattern { width, offsets: lengths, columns, longest_row: largest })
    }
}
