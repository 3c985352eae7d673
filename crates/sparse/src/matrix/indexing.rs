//! The index arrays that a format has beside the pattern.
//!
//! | Format | Slots | `offsets` | `rows` | `columns` |
//! |---|---|---|---|---|
//! | CSR | in row order | | | |
//! | COO | in row order | | of each slot | |
//! | ELL | rank × rows + row | | | of each slot plus one; zero is padding |
//! | HYB | ELL's, then the rest in row order | of the rest | of the rest | ELL's, then the rest's |
//! | DIA | diagonal × rows + row | | | of each diagonal: column − row + rows − 1 |
//! | MCSR | the diagonal, then the rest in row order | of the rest | | of each slot |
//! | BCSR | block by block, each column by column | of block rows | | of each block |
//! | dense | column × rows + row | | | |

use std::borrow::Cow;

use wavelane_hal::{Buffer, ElementType};

use super::partition::{Cuts, Partition};
use super::pattern::Diagonals;
use super::placement::{Listings, Placement};
use super::{Arrangement, Kind, Pattern};
use crate::device::survey::EmptyTiles;
use crate::host::HostPattern;
use crate::memory::{try_push, with_room};
use crate::{Result, Sparse};

#[derive(Debug)]
pub(crate) struct Indexing {
    pub arrangement: Arrangement,
    pub slots: usize,
    pub offsets: Option<Buffer<u32>>,
    pub rows: Option<Buffer<u32>>,
    pub columns: Option<Buffer<u32>>,
    /// For compact CSR, each column less its tile's first.
    pub near_columns: Option<Buffer<u16>>,
    /// For MCSR and HYB, of the rest.
    pub partition: Option<Partition>,
}

impl Indexing {
    /// Where `host` has the pattern, it plans from that. Else a GPU plans all but BCSR itself.
    pub fn new(
        sparse: &Sparse,
        pattern: &Pattern,
        host: Option<&HostPattern>,
        arrangement @ Arrangement { kind, width, is_compact }: Arrangement,
        element: ElementType,
    ) -> Result<Self> {
        let (stream, structure) = (sparse.stream(), &pattern.structure);
        let slots = arrangement.slots(structure) as usize;
        let (offsets, rows, columns, near_columns, partition) = Default::default();
        let mut own = Self { arrangement, slots, offsets, rows, columns, near_columns, partition };
        let whole = || match host {
            Some(host) => Ok(Cow::Borrowed(host)),
            None => pattern.csr.download(stream).map(Cow::Owned),
        };
        let plans_on_host = host.is_some() || sparse.is_cpu();
        match kind {
            Kind::Dia => {
                let diagonals = if plans_on_host {
                    Diagonals::of(&*whole()?)?
                } else {
                    pattern.csr.diagonals(sparse)?
                };
                own.columns = Some(stream.upload(&diagonals.numbers())?);
            }
            Kind::Bcsr => {
                let blocks = blocks_of(&*whole()?, width)?;
                let slots = blocks.columns.len() as u128 * (width * width) as u128;
                own.slots = arrangement.check_slots(slots, structure, element)?;
                own.offsets = Some(stream.upload(&blocks.offsets)?);
                own.columns = Some(stream.upload(&blocks.columns)?);
            }
            Kind::Mcsr | Kind::Hyb => {
                let (apart, empty_tiles) = if kind == Kind::Hyb {
                    (width, EmptyTiles::Skipped)
                } else {
                    (1, EmptyTiles::Kept)
                };
                let (offsets, partition) = if plans_on_host {
                    let rest = offsets_of_the_rest(&whole()?.offsets, apart)?;
                    (
                        stream.upload(&rest)?,
                        Cuts::new(stream, &rest).keeping(empty_tiles).upload(stream)?,
                    )
                } else {
                    let (rest, entries) = pattern.csr.rest(sparse, apart)?;
                    sparse.cut(&rest, entries, empty_tiles).map(|partition| (rest, partition))?
                };
                (own.offsets, own.partition) = (Some(offsets), Some(partition));
            }
            Kind::Csr | Kind::Coo | Kind::Ell | Kind::Dense => {}
        }

        let zeros_if = |is_needed: bool, len| is_needed.then(|| stream.zeros(len)).transpose();
        let listed = if kind == Kind::Hyb { structure.overflow } else { slots };
        let mut listings = Listings {
            rows: zeros_if(matches!(kind, Kind::Coo | Kind::Hyb), listed)?,
            columns: zeros_if(matches!(kind, Kind::Ell | Kind::Hyb | Kind::Mcsr), slots)?,
            near_columns: is_compact.then(|| stream.zeros(slots)).transpose()?,
        };
        Placement { pattern, indexing: &own }.list(sparse, &mut listings, element)?;
        let Listings { rows, columns, near_columns } = listings;
        Ok(Self { rows, columns: columns.or(own.columns), near_columns, ..own })
    }
}

/// The row offsets of what is left when each row loses up to `apart` entries.
fn offsets_of_the_rest(offsets: &[u32], apart: usize) -> Result<Vec<u32>> {
    let mut rest = with_room(offsets.len())?;
    rest.push(0);
    for (row, bounds) in offsets.windows(2).enumerate() {
        rest.push(rest[row] + (bounds[1] - bounds[0]).saturating_sub(apart as u32));
    }
    Ok(rest)
}

/// The pattern of the blocks that hold entries. The last ones may reach past the matrix.
fn blocks_of(host: &HostPattern, side: usize) -> Result<HostPattern> {
    let [rows, width] = host.shape();
    let mut blocks = HostPattern { width: width.div_ceil(side), offsets: vec![0], columns: vec![] };
    let mut own = Vec::new();
    for top in (0..rows).step_by(side) {
        for row in (top..top + side).filter(|&row| row == top || host.row(row) != host.row(top)) {
            own.extend(host.row(row).iter().map(|column| column / side as u32));
        }
        own.sort_unstable();
        own.dedup();
        own.drain(..).try_for_each(|block| try_push(&mut blocks.columns, block))?;
        try_push(&mut blocks.offsets, blocks.columns.len() as u32)?;
    }
    Ok(blocks)
}
