//! Reading a file's blocks on all threads, and making a matrix of them.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use wavelane_hal::{Field, threads};

use super::checks::{Seen, check_diagonal, check_mirrors, off_diagonal};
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
    pub(super) text: Text<'a>,
    pub(super) header: Header,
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
        let header @ Header { listing, symmetry, shape, entries, .. } = self.header;
        self.expect_readable::<T>(entries)?;
        let mut pieces = self.pieces()?;
        header.place(&mut pieces);
        if symmetry != Symmetry::General && check_diagonal(&pieces, &header)? == [true; 2] {
            check_mirrors(off_diagonal(&pieces))?;
        }
        let mut pieces: Vec<_> = pieces.into_iter().map(|piece| piece.triplets).collect();
        if (listing, symmetry) == (Listing::Array, Symmetry::SkewSymmetric) {
            pieces.push(collected((0..shape[0] as u32).map(|row| (row, row, T::ZERO)))?);
        }
        assemble(shape, pieces, symmetry.mirror())
    }

    /// Whether the type can hold the values, and the host this many entries.
    pub(super) fn expect_readable<T: Field>(&self, entries: usize) -> Result<()> {
        if self.header.values == Values::Complex && !T::TYPE.is_complex() {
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
        Ok(())
    }

    /// This thread reads the next batch of blocks while the pool parses the last.
    fn pieces<T: Field>(&mut self) -> Result<Vec<Piece<T>>> {
        let Self { text, header } = self;
        let batch = (BLOCKS_PER_THREAD * threads::count()).min(MOST_BLOCKS_AT_ONCE);
        let (mut current, mut next) = (vec![Vec::new(); batch], vec![Vec::new(); batch]);
        let (mut pieces, mut seen) = (Vec::new(), Seen { lines: text.lines, entries: 0 });
        let mut fill = |blocks: &mut [Vec<u8>]| {
            blocks.iter_mut().map_while(|block| text.next_block(block).then_some(())).count()
        };
        let mut filled = fill(&mut current);
        while filled > 0 {
            let (mut parsed, blocks) = (Ok(Vec::new()), &current[..filled]);
            let mut parse = || {
                parsed = parallel::try_map(blocks.len(), &|i| Piece::parse(&blocks[i], header));
            };
            threads::beside(&mut parse, &mut || filled = fill(&mut next));
            for mut piece in parsed? {
                seen.admit(&mut piece, header)?;
                pieces.push(piece);
            }
            std::mem::swap(&mut current, &mut next);
        }
        seen.expect_complete(text, header).map(|()| pieces)
    }
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reader").field(&self.header).finish_non_exhaustive()
    }
}
