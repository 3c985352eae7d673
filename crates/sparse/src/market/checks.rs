//! What must hold across a file's blocks.

use std::collections::HashMap;

use wavelane_hal::Field;

use super::entries::Piece;
use super::header::{Header, Symmetry};
use super::text::{Text, error_at};
use crate::Result;
use crate::memory::exhausted;

/// What the blocks so far have held.
pub(super) struct Seen {
    pub lines: u64,
    pub entries: usize,
}

impl Seen {
    /// Tells the next block where it is in the file, and reports its first fault.
    pub fn admit<T>(&mut self, piece: &mut Piece<T>, header: &Header) -> Result<()> {
        (piece.lines_before, piece.entries_before) = (self.lines, self.entries);
        let allowed = header.entries - self.entries;
        if piece.triplets.len() > allowed {
            let reason =
                format!("the header promises {} entries, and there are more", header.entries);
            return Err(error_at(piece.line_of(allowed), reason));
        }
        if let Some(reason) = &piece.failure {
            return Err(error_at(piece.last_line() + 1, reason));
        }
        (self.lines, self.entries) = (piece.last_line(), self.entries + piece.triplets.len());
        Ok(())
    }

    pub fn expect_complete(&self, text: &Text<'_>, header: &Header) -> Result<()> {
        text.expect_whole(self.lines)?;
        let (promised, found) = (header.entries, self.entries);
        let reason =
            || format!("the header promises {promised} entries, and the file ends after {found}");
        if found < promised { Err(error_at(self.lines, reason())) } else { Ok(()) }
    }
}

/// Checks the diagonal against the symmetry. Says whether there are entries below it, and above.
pub(super) fn check_diagonal<T: Field>(pieces: &[Piece<T>], header: &Header) -> Result<[bool; 2]> {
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
    Ok([has_lower, has_upper])
}

/// The row, column and line of each entry off the diagonal.
pub(super) fn off_diagonal<T>(pieces: &[Piece<T>]) -> impl Iterator<Item = [u64; 3]> {
    pieces.iter().flat_map(|piece| {
        let entries = piece.triplets.iter().enumerate().filter(|(_, (i, j, _))| i != j);
        entries.map(|(entry, &(i, j, _))| [i.into(), j.into(), piece.line_of(entry)])
    })
}

/// Checks that no entry is listed beside its mirror image. Mirroring such a pair would double it,
/// which its writer is unlikely to have meant.
pub(super) fn check_mirrors(entries: impl IntoIterator<Item = [u64; 3]>) -> Result<()> {
    let mut lines = HashMap::new();
    for [i, j, line] in entries {
        let (row, column) = (i + 1, j + 1);
        if let Some(earlier) = lines.get(&(column, row)) {
            let reason = format!(
                "({row}, {column}) mirrors ({column}, {row}) of line {earlier}: keep one triangle, or say 'general'"
            );
            return Err(error_at(line, reason));
        }
        lines.try_reserve(1).map_err(|_| exhausted::<[u64; 3]>(2 * lines.len()))?;
        lines.insert((row, column), line);
    }
    Ok(())
}
