//! Reading a file on several ranks. All pass over its bytes, but each parses only every Nth block
//! of lines, and sends the entries to the ranks whose rows they are in.

use bytemuck::cast_slice_mut;
use wavelane_hal::Field;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::checks::{Seen, check_diagonal, check_mirrors, off_diagonal};
use super::entries::Piece;
use super::header::{Header, Listing, Symmetry};
use super::reader::Reader;
use crate::Result;
use crate::distributed::{Assembly, Entry, HostShare, Partition, Ranks};
use crate::error::expect_square;
use crate::memory::{try_push, zeroed};

impl Reader<'_> {
    /// As [`read`](Self::read), for one rank's rows of a square matrix. Every rank must have
    /// opened the same file. Collective.
    pub fn read_share<T: Field>(mut self, rows: &Partition) -> Result<HostShare<T>> {
        let (ranks, header) = (rows.ranks(), self.header);
        ranks.together(|| {
            rows.expect_rows(expect_square(header.shape)? as u64)?;
            self.expect_readable::<T>(header.entries / ranks.count())?;
            let (mut pieces, blocks) = self.own_pieces(ranks)?;
            header.place(&mut pieces);
            if header.symmetry != Symmetry::General {
                check_triangle(rows, &pieces, &header)?;
            }

            let (mut assembly, mut pieces) = (Assembly::new(rows, rows)?, pieces.into_iter());
            // A round takes one block from each rank, so duplicates are summed in the file's order.
            for _ in 0..blocks.div_ceil(ranks.count()) {
                assembly.route(entries(pieces.next(), header.symmetry)?)?;
            }
            if (header.listing, header.symmetry) == (Listing::Array, Symmetry::SkewSymmetric) {
                let zero = |row| Entry { row, column: row, value: T::ZERO };
                rows.own().try_for_each(|row| assembly.push(zero(row)))?;
            }
            assembly.finish()
        })
    }

    /// This rank's blocks, and the number of all.
    fn own_pieces<T: Field>(&mut self, ranks: &Ranks) -> Result<(Vec<Piece<T>>, usize)> {
        let Self { text, header } = self;
        let is_own = |block: usize| block % ranks.count() == ranks.rank();
        let (mut pieces, mut bytes, mut blocks) = (Vec::<Piece<T>>::new(), Vec::new(), 0);
        let mut fingerprint = xxh3_64_with_seed(format!("{header:?}").as_bytes(), text.lines);
        while text.next_block(&mut bytes) {
            fingerprint = xxh3_64_with_seed(&bytes, fingerprint);
            if is_own(blocks) {
                pieces.push(Piece::parse(&bytes, header)?);
            }
            blocks += 1;
        }
        ranks.expect_same("file", fingerprint)?;

        let mut counts = zeroed::<[f64; 3]>(blocks)?;
        for (block, piece) in (0..blocks).filter(|&block| is_own(block)).zip(&pieces) {
            let has_failed = u64::from(piece.failure.is_some());
            counts[block] =
                [piece.last_line(), piece.triplets.len() as u64, has_failed].map(|n| n as f64);
        }
        ranks.add_up(cast_slice_mut(&mut counts))?;
        let mut seen = Seen { lines: text.lines, entries: 0 };
        for (block, count) in counts.iter().enumerate() {
            let [lines, entries, has_failed] = count.map(|count| count as usize);
            if is_own(block) {
                seen.admit(&mut pieces[block / ranks.count()], header)?;
                continue;
            }
            seen = Seen { lines: seen.lines + lines as u64, entries: seen.entries + entries };
            // The first fault in the file is the one to report, and its rank does that.
            if has_failed != 0 || seen.entries > header.entries {
                break;
            }
        }
        ranks.barrier()?;
        seen.expect_complete(text, header).map(|()| (pieces, blocks))
    }
}

fn entries<T: Field>(piece: Option<Piece<T>>, symmetry: Symmetry) -> Result<Vec<Entry<T>>> {
    let mut entries = Vec::new();
    for (row, column, value) in piece.into_iter().flat_map(|piece| piece.triplets) {
        let (row, column) = (row.into(), column.into());
        try_push(&mut entries, Entry { row, column, value })?;
        if let Some(mirror) = symmetry.mirror().filter(|_| row != column) {
            try_push(&mut entries, Entry { row: column, column: row, value: mirror(value) })?;
        }
    }
    Ok(entries)
}

/// An entry and its mirror image meet on the rank that has the later of their rows.
fn check_triangle<T: Field>(rows: &Partition, pieces: &[Piece<T>], header: &Header) -> Result<()> {
    let mut triangles = check_diagonal(pieces, header)?.map(f64::from);
    rows.ranks().add_up(&mut triangles)?;
    if triangles.contains(&0.0) {
        return Ok(());
    }
    let mut listed = Vec::new();
    off_diagonal(pieces).try_for_each(|entry| try_push(&mut listed, entry))?;
    let mut listed = rows.route(listed, |&[row, column, _]| row.max(column))?;
    listed.sort_unstable_by_key(|&[.., line]| line);
    check_mirrors(listed)
}
