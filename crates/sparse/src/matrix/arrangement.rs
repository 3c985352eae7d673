//! A format together with its kernel, and the room that it takes.

use wavelane_hal::ElementType;
use wavelane_kcache::{apply, mirrored};

use super::{Format, Structure};
use crate::error::invalid;
use crate::host::MOST_ENTRIES;
use crate::kernels::Family;
use crate::{Error, Result};

pub(crate) const LARGEST_BLOCK: usize = 16;
/// A format may always have this many slots for each entry.
const SLOTS_PER_ENTRY: usize = 5;
/// So few slots do no harm, however many of them are padding.
const HARMLESS_SLOTS: usize = 1 << 20;
/// Whoever asks for a dense matrix expects padding.
const HARMLESS_DENSE_SLOTS: usize = 1 << 24;

/// Mirrors `Format` in product.h.
#[apply(mirrored!)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Kind {
    Csr,
    Coo,
    Ell,
    Hyb,
    Dia,
    Mcsr,
    Bcsr,
    Dense,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Arrangement {
    pub kind: Kind,
    /// The padded slots of each row, or for BCSR the side of a block.
    pub width: usize,
    /// Whether CSR also keeps its columns in 16 bits, for the tiles where they fit.
    pub is_compact: bool,
}

impl Arrangement {
    pub const CSR: Self = Self { kind: Kind::Csr, width: 0, is_compact: false };

    /// Fails if the format cannot hold a matrix of this structure. `Auto` is CSR here.
    pub fn new(format: Format, structure: &Structure, element: ElementType) -> Result<Self> {
        let &Structure { shape: [rows, columns], on_main_diagonal, block, .. } = structure;
        let unsuitable = |reason| Err(Error::Unsuitable { format, reason });
        let (kind, width) = match format {
            Format::Auto | Format::Csr => (Kind::Csr, 0),
            Format::Coo => (Kind::Coo, 0),
            Format::Ell => (Kind::Ell, structure.longest_row),
            Format::Hyb => (Kind::Hyb, structure.mean_row()),
            Format::Dia => (Kind::Dia, structure.diagonals),
            Format::Dense => (Kind::Dense, columns),
            Format::Mcsr if rows != columns => {
                return unsuitable(format!("it is {rows} × {columns}, and not square"));
            }
            Format::Mcsr if on_main_diagonal < rows => {
                let absent = rows - on_main_diagonal;
                return unsuitable(format!("{absent} of its {rows} diagonal entries are absent"));
            }
            Format::Mcsr => (Kind::Mcsr, 0),
            Format::Bcsr(None) => (Kind::Bcsr, block.max(2)),
            Format::Bcsr(Some(side @ 1..=LARGEST_BLOCK)) => (Kind::Bcsr, side),
            Format::Bcsr(Some(side)) => {
                return Err(invalid("block size", format!("{side} is not 1 to {LARGEST_BLOCK}")));
            }
        };
        let arrangement = Self { kind, width, is_compact: false };
        arrangement.check_slots(arrangement.slots(structure), structure, element)?;
        Ok(arrangement)
    }

    pub fn format(self) -> Format {
        match self.kind {
            Kind::Bcsr => Format::Bcsr(Some(self.width)),
            kind => Format::STORED[kind as usize],
        }
    }

    /// The kernel of the product, or of its first part.
    pub fn family(self) -> Family {
        match self.kind {
            Kind::Csr | Kind::Mcsr => Family::TiledByOffsets,
            Kind::Coo => Family::TiledByRows,
            Kind::Ell | Kind::Hyb | Kind::Dia | Kind::Dense => Family::Padded,
            Kind::Bcsr => Family::Blocked,
        }
    }

    /// Whether the product works through tiles, and so needs scratch memory for long rows.
    pub fn has_tiles(self) -> bool {
        matches!(self.kind, Kind::Csr | Kind::Coo | Kind::Mcsr | Kind::Hyb)
    }

    /// Whether the slots are the entries, in row order.
    pub fn is_in_row_order(self) -> bool {
        matches!(self.kind, Kind::Csr | Kind::Coo)
    }

    /// The values that it stores. For BCSR that is the least, until the blocks are counted.
    pub fn slots(self, structure: &Structure) -> u128 {
        let padded = self.width as u128 * structure.shape[0] as u128;
        match self.kind {
            Kind::Csr | Kind::Coo | Kind::Mcsr | Kind::Bcsr => structure.entries as u128,
            Kind::Ell | Kind::Dia | Kind::Dense => padded,
            Kind::Hyb => padded + structure.overflow as u128,
        }
    }

    pub fn check_slots(
        self,
        slots: u128,
        &Structure { shape: [rows, _], entries, .. }: &Structure,
        element: ElementType,
    ) -> Result<usize> {
        let harmless = if self.kind == Kind::Dense { HARMLESS_DENSE_SLOTS } else { HARMLESS_SLOTS };
        let limit = entries.max(rows).saturating_mul(SLOTS_PER_ENTRY).clamp(harmless, MOST_ENTRIES);
        if slots <= limit as u128 {
            return Ok(slots as usize);
        }
        let (format, width) = (self.format(), self.width);
        let cause = match self.kind {
            Kind::Dia => format!("{width} diagonals have a slot in each of {rows} rows"),
            Kind::Bcsr => format!("the entries lie in {} blocks", slots / (width * width) as u128),
            _ => format!("each of {rows} rows is padded to {width}"),
        };
        let bytes = slots * element.size() as u128;
        Err(Error::TooMuchPadding { format, slots, bytes, entries, limit, cause })
    }
}
