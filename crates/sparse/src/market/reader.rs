//! Reading a file's blocks on all threads, and making a matrix of them.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use wavelane_hal::Field;

use super::entries::Piece;
use super::header::{Header, Listing, Symmetry, Values};
use super::text::{Text, error_at};
use crate::host::{Triplet, assemble};
use crate::memory::{collected, host_bytes};
use crate::{HostCsr, Result, parallel};

const BLOCKS_PER_THREAD: usize = 4;
const MOST_BLOCKS_AT_ONCE: usize = 16;

/// A file whose header has been read, so that the element type can be chosen to suit it.
pub struct Reader<'a> {
    text: Text<'a>,
    header: Header,
}

impl<'a> Reader<'a> {
    /// Reads a file's header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(File::open(path)?)
    }

    /// Reads a header.
    pub fn new(reader: impl Read + 'a) -> Result<Self> {
        let mut text = Text::new(reader)?;
        let first_line = text.next_line(|line| !line.is_empty())?;
        Self::from_banner(&first_line.ok_or_else(|| text.error("the file is empty"))?, text)
    }

    pub(super) fn from_banner(line: &str, mut text: Text<'a>) -> Result<Self> {
        Ok(Self { header: Header::read(line, &mut text)?, text })
    }

    /// What the file says it holds.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Reads the entries. Symmetric halves are mirrored, duplicates summed, and a pattern's entries
    /// are one. A complex file needs a complex type.
    pub fn read<T: Field>(mut self) -> Result<HostCsr<T>> {
        let header @ Header { listing, values, symmetry, shape, entries, .. } = self.header;
        if values == Values::Complex && !T::TYPE.is_complex() {
            return Err(error_at(1, format!("the values are complex, and {} is real", T::TYPE)));
        }
        let bytes =
            entries.saturating_mul(size_of::<Triplet<T>>() + size_of::<u32>() + size_of::<T>());
        if bytes > host_bytes() {
            return Err(self.text.error(format!(
                "{entries} entries need {bytes} bytes, more than the limit of this machine's {}",
                host_bytes()
            )));
        }
        let mut pieces = self.pieces()?;
        if listing == Listing::Array {
            let (rows, columns) = (shape[0], 0..shape[1]);
            let positions =
                columns.flat_map(|j| (symmetry.first_row(j)..rows).map(move |i| (i, j)));
            for (triplet, (row, column)) in
                pieces.iter_mut().flat_map(|piece| &mut piece.triplets).zip(positions)
            {
                (triplet.0, triplet.1) = (row as u32, column as u32);
            }
        }
        if symmetry != Symmetry::General {
            check_triangle(&pieces, &header)?;
        }
        let mut pieces: Vec<_> = pieces.into_iter().map(|piece| piece.triplets).collect();
        if (listing, symmetry) == (Listing::Array, Symmetry::SkewSymmetric) {
            pieces.push(collected((0..shape[0] as u32).map(|row| (row, row, T::ZERO)))?);
        }
        assemble(shape, pieces, symmetry.mirror())
    }

    /// This thread reads the next batch of blocks while the pool parses the last.
    fn pieces<T: Field>(&mut self) -> Result<Vec<Piece<T>>> {
        let Self { text, header } = self;
        let batch = (BLOCKS_PER_THREAD * rayon::current_num_threads()).min(MOST_BLOCKS_AT_ONCE);
        let (mut current, mut next) = (vec![Vec::new(); batch], vec![Vec::new(); batch]);
        let (mut pieces, mut lines, mut found) = (Vec::new(), text.lines, 0);
        let mut fill = |blocks: &mut [Vec<u8>]| {
            blocks.iter_mut().map_while(|block| text.next_block(block).then_some(())).count()
        };
        let mut filled = fill(&mut current);
        while filled > 0 {
            let (mut parsed, blocks) = (Ok(Vec::new()), &current[..filled]);
            let mut parse = || {
                parsed = parallel::try_map(blocks.len(), &|i| Ok(Piece::parse(&blocks[i], header)));
            };
            filled = parallel::beside(&mut parse, &mut || fill(&mut next));
            for mut piece in parsed? {
                piece.lines_before = lines;
                let allowed = header.entries - found;
                if piece.triplets.len() > allowed {
                    let reason = format!(
                        "the header promises {} entries, and there are more",
                        header.entries
                    );
                    return Err(error_at(piece.line_of(allowed), reason));
                }
                if let Some(reason) = &piece.failure {
                    return Err(error_at(piece.last_line() + 1, reason));
                }
                (lines, found) = (piece.last_line(), found + piece.triplets.len());
                pieces.push(piece);
            }
            std::mem::swap(&mut current, &mut next);
        }
        text.expect_whole(lines)?;
        if found < header.entries {
            let reason = format!(
                "the header promises {} entries, and the file ends after {found}",
                header.entries
            );
            return Err(error_at(lines, reason));
        }
        Ok(pieces)
    }
}

/// Checks the diagonal, and that no entry is listed beside its mirror image. Mirroring such a pair
/// would double it, which its writer is unlikely to have meant.
fn check_triangle<T: Field>(pieces: &[Piece<T>], header: &Header) -> Result<()> {
    let (mut has_lower, mut has_upper) = (false, false);
    for piece in pieces {
        for (entry, &(row, column, value)) in piece.triplets.iter().enumerate() {
            (has_lower, has_upper) = (has_lower | (row > column), has_upper | (row < column));
            let needed = match header.symmetry {
                _ if row != column => continue,
                Symmetry::SkewSymmetric if value != T::ZERO => "zeros",
                Symmetry::Hermitian if value.to_c64().im != 0.0 => "real numbers",
                _ => continue,
            };
            let reason = format!("a {} matrix has only {needed} on its diagonal", header.symmetry);
            return Err(error_at(piece.line_of(entry), reason));
        }
    }
    let mut lines = HashMap::new();
    for piece in pieces.iter().filter(|_| has_lower && has_upper) {
        for (entry, &(i, j, _)) in piece.triplets.iter().enumerate().filter(|(_, (i, j, _))| i != j)
        {
            let (row, column) = (i + 1, j + 1);
            if let Some(earlier) = lines.get(&(column, row)) {
                let reason = format!(
                    "({row}, {column}) mirrors ({column}, {row}) of line {earlier}: keep one triangle, or say 'general'"
                );
                return Err(error_at(piece.line_of(entry), reason));
            }
            lines.insert((row, column), piece.line_of(entry));
        }
    }
    Ok(())
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reader").field(&self.header).finish_non_exhaustive()
    }
}
