//! What a matrix on a device keeps in every format.

use std::sync::OnceLock;

use wavelane_hal::{Stream, threads};

use super::partition::{Cuts, Partition};
use crate::device::DevicePattern;
use crate::device::survey::Measures;
use crate::host::HostPattern;
use crate::memory::zeroed;
use crate::{Result, Sparse, parallel};

/// The largest blocks that a matrix is searched for. Mirrors `largest_block` in survey.hip.
const LARGEST_NATURAL_BLOCK: usize = 8;

/// The positions of the entries in row order. Conversions and new values go through it, which is
/// how padding stays apart from stored zeros.
#[derive(Debug)]
pub(crate) struct Pattern {
    pub structure: Structure,
    pub csr: DevicePattern,
    pub partition: Partition,
    fingerprint: OnceLock<[u32; 2]>,
}

impl Pattern {
    pub fn upload(stream: &Stream, host: &HostPattern) -> Result<Self> {
        let (csr, mut cuts) =
            (DevicePattern::upload(stream, host)?, Cuts::new(stream, &host.offsets));
        let structure = Structure::new(host, csr.longest_row, &mut cuts)?;
        Ok(Self { structure, csr, partition: cuts.upload(stream)?, fingerprint: OnceLock::new() })
    }

    /// For a pattern that was made on a GPU.
    pub fn survey(sparse: &Sparse, csr: DevicePattern) -> Result<Self> {
        let (rows, entries) = (csr.rows(), csr.entries());
        let Measures { overflow, longest_row, unfit_sides } =
            csr.measure(sparse, entries.div_ceil(rows.max(1)))?;
        let (diagonals, (partition, near_entries)) =
            (csr.diagonals(sparse)?, csr.partition(sparse)?);
        let structure = Structure {
            shape: [rows, csr.width],
            entries,
            longest_row,
            overflow,
            diagonals: diagonals.count(),
            on_main_diagonal: diagonals.on_main,
            block: natural_block(entries, |side| unfit_sides >> side & 1 == 0),
            near_entries,
            partials: partition.partials,
        };
        let csr = DevicePattern { longest_row, ..csr };
        Ok(Self { structure, csr, partition, fingerprint: OnceLock::new() })
    }

    /// On a GPU.
    pub fn fingerprint(&self, sparse: &Sparse) -> Result<[u32; 2]> {
        let known = self.fingerprint.get().copied();
        let found = known.map_or_else(|| self.csr.fingerprint(sparse), Ok)?;
        Ok(*self.fingerprint.get_or_init(|| found))
    }
}

/// The figures that formats are chosen and refused by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Structure {
    pub shape: [usize; 2],
    pub entries: usize,
    pub longest_row: usize,
    /// The entries that come after the first [`mean_row`](Self::mean_row) of their row.
    pub overflow: usize,
    pub diagonals: usize,
    pub on_main_diagonal: usize,
    /// The side of the dense, aligned blocks that the matrix consists of.
    pub block: usize,
    /// The entries whose columns fit 16 bits, counted from their tile's first.
    pub near_entries: usize,
    pub partials: usize,
}

impl Structure {
    fn new(host: &HostPattern, longest_row: usize, cuts: &mut Cuts) -> Result<Self> {
        let (shape @ [rows, _], entries) = (host.shape(), host.columns.len());
        let lengths = || host.offsets.windows(2).map(|row| (row[1] - row[0]) as usize);
        let (diagonals, mean_row) = (Diagonals::of(host)?, entries.div_ceil(rows.max(1)));
        Ok(Self {
            shape,
            entries,
            longest_row,
            overflow: lengths().map(|length| length.saturating_sub(mean_row)).sum(),
            diagonals: diagonals.count(),
            on_main_diagonal: diagonals.on_main,
            block: natural_block(entries, |side| consists_of_blocks(host, side)),
            near_entries: cuts.find_near_columns(host),
            partials: cuts.partials,
        })
    }

    /// Rounded up.
    pub fn mean_row(&self) -> usize {
        self.entries.div_ceil(self.shape[0].max(1))
    }
}

fn natural_block(entries: usize, fits: impl Fn(usize) -> bool) -> usize {
    (2..=LARGEST_NATURAL_BLOCK).rfind(|&side| entries > 0 && fits(side)).unwrap_or(1)
}

fn consists_of_blocks(host: &HostPattern, side: usize) -> bool {
    let is_whole = |run: &[u32]| {
        let first = run[0] as usize;
        first.is_multiple_of(side) && run.get(side - 1) == Some(&((first + side - 1) as u32))
    };
    (0..host.shape()[0]).step_by(side).all(|top| {
        let columns = host.row(top);
        columns.chunks(side).all(is_whole) && (1..side).all(|i| host.row(top + i) == columns)
    })
}

/// The diagonals that hold entries, numbered from the bottom left corner.
pub(crate) struct Diagonals {
    pub occupied: Vec<u64>,
    pub on_main: usize,
}

impl Diagonals {
    pub fn of(host: &HostPattern) -> Result<Self> {
        let [rows, width] = host.shape();
        let words = (rows + width).div_ceil(64);
        // Each task has bits of its own, and enough entries to be worth merging them.
        let tasks =
            (host.columns.len() / (4 * words).max(4 * parallel::GRAIN)).clamp(1, threads::count());
        let mut shares = parallel::try_map(tasks, &|task| {
            let mut own = Self { occupied: zeroed(words)?, on_main: 0 };
            let (mut above, mut on_main) = (&[][..], 0);
            for row in rows * task / tasks..rows * (task + 1) / tasks {
                let columns = host.row(row);
                // Most rows of a stencil lie on the same diagonals as the one above.
                if !columns.iter().copied().eq(above.iter().map(|&column: &u32| column + 1)) {
                    on_main = 0;
                    for &column in columns {
                        let diagonal = column as usize + (rows - 1 - row);
                        own.occupied[diagonal / 64] |= 1 << (diagonal % 64);
                        on_main += usize::from(column as usize == row);
                    }
                }
                (above, own.on_main) = (columns, own.on_main + on_main);
            }
            Ok(own)
        })?;
        let mut all = shares.swap_remove(0);
        for share in shares {
            all.occupied.iter_mut().zip(share.occupied).for_each(|(word, own)| *word |= own);
            all.on_main += share.on_main;
        }
        Ok(all)
    }

    fn count(&self) -> usize {
        self.occupied.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn numbers(&self) -> Vec<u32> {
        let words = self.occupied.iter().enumerate().filter(|(_, word)| **word != 0);
        let numbers = words.flat_map(|(index, word)| {
            (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| index as u32 * 64 + bit)
        });
        numbers.collect()
    }
}
