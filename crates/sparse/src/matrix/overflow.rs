//! The entries that HYB keeps outside its padded slots. Their work is planned when a pattern is
//! uploaded, in a few bytes for each tile, so that a later conversion needs nothing from the host.

use wavelane_hal::{Buffer, DevicePtr, Stream};
use wavelane_kcache::{apply, mirrored};

use super::Pattern;
use super::partition::{Cuts, Partition};
use crate::kernels::{Uses, Variant};
use crate::memory::with_room;
use crate::{Result, Sparse};

/// The row offsets of what is left when each row loses up to `apart` entries.
pub(super) fn offsets_of_the_rest(offsets: &[u32], apart: usize) -> Result<Vec<u32>> {
    let mut rest = with_room(offsets.len())?;
    rest.push(0);
    for (row, bounds) in offsets.windows(2).enumerate() {
        rest.push(rest[row] + (bounds[1] - bounds[0]).saturating_sub(apart as u32));
    }
    Ok(rest)
}

#[derive(Debug)]
pub(crate) struct Overflow {
    /// The overflow before the first row of each of the pattern's tiles.
    tile_starts: Buffer<u32>,
    pub partition: Partition,
}

/// Mirrors `Params` in overflow.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Params {
    tiles: DevicePtr,
    tile_starts: DevicePtr,
    pattern_offsets: DevicePtr,
    offsets: DevicePtr,
    row_count: u32,
    width: u32,
}

impl Overflow {
    /// `cuts` are the pattern's own.
    pub(super) fn plan(
        stream: &Stream,
        offsets: &[u32],
        cuts: &Cuts,
        width: usize,
    ) -> Result<Self> {
        let rest = if stream.device().is_cpu() {
            Vec::new()
        } else {
            offsets_of_the_rest(offsets, width)?
        };
        let tile_starts: Vec<_> = cuts.first_rows(offsets).map(|row| rest[row]).collect();
        let partition = Cuts::new(stream, &rest).without_empty_tiles().upload(stream)?;
        Ok(Self { tile_starts: stream.upload(&tile_starts)?, partition })
    }

    /// Where each row's overflow starts.
    pub(super) fn offsets(sparse: &Sparse, pattern: &Pattern) -> Result<Buffer<u32>> {
        let (rows, width) = (pattern.structure.shape[0], pattern.structure.mean_row());
        if sparse.is_cpu() {
            let rest = offsets_of_the_rest(pattern.offsets.as_slice().into_host()?, width)?;
            return Ok(sparse.stream().upload(&rest)?);
        }
        let (mut offsets, tiles) = (sparse.stream().zeros(rows)?, &pattern.partition.tiles);
        let mut uses = Uses::default();
        let params = Params {
            tiles: uses.read(tiles),
            tile_starts: uses.read(&pattern.overflow.tile_starts),
            pattern_offsets: uses.read(&pattern.offsets),
            offsets: uses.write(&mut offsets),
            row_count: rows as u32,
            width: width as u32,
        };
        // SAFETY: there is a block and a start for each tile, and an offset for each row.
        unsafe { sparse.launch(Variant::OVERFLOW, tiles.len(), &params, &uses) }?;
        drop(uses);
        Ok(offsets)
    }
}
