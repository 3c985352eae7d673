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

use super::overflow::{Overflow, offsets_of_the_rest};
use super::partition::{Cuts, Partition};
use super::pattern::Diagonals;
use super::placement::{Listings, Placement};
use super::{Arrangement, Kind, Pattern};
use crate::host::HostPattern;
use crate::memory::try_push;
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
    /// For MCSR, of the entries off the diagonal.
    pub partition: Option<Partition>,
}

impl Indexing {
    /// For DIA, MCSR and BCSR it reads the pattern back from the device, unless `host` has it.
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
            None => pattern.download(stream).map(Cow::Owned),
        };
        match kind {
            Kind::Dia => own.columns = Some(stream.upload(&Diagonals::of(&*whole()?)?.numbers())?),
            Kind::Bcsr => {
                let blocks = blocks_of(&*whole()?, width)?;
                let slots = blocks.columns.len() as u128 * (width * width) as u128;
                own.slots = arrangement.check_slots(slots, structure, element)?;
                own.offsets = Some(stream.upload(&blocks.offsets)?);
                own.columns = Some(stream.upload(&blocks.columns)?);
            }
            Kind::Mcsr => {
                let rest = offsets_of_the_rest(&whole()?.offsets, 1)?;
                own.offsets = Some(stream.upload(&rest)?);
                own.partition = Some(Cuts::new(stream, &rest).upload(stream)?);
            }
            Kind::Hyb => own.offsets = Some(Overflow::offsets(sparse, pattern)?),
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
