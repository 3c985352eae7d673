//! Lines of data. A quick path takes those that are plainly right, and a careful one either makes
//! sense of the others or says what is wrong with them.

use wavelane_hal::{Field, c64};

use super::header::{Header, Listing, Values};
use super::text::{after_line_end, is_data, is_spreadsheet_error, split_line};
use crate::host::Triplet;
use crate::memory::{try_push, with_room};
use crate::scalar::Scalar;

/// The entries of one block of lines, up to the first that is wrong.
pub(super) struct Piece<T> {
    /// In an array file, the positions are still to be filled in.
    pub triplets: Vec<Triplet<T>>,
    gaps: Vec<Gap>,
    pub failure: Option<String>,
    /// What the file holds before this block.
    pub lines_before: u64,
    pub entries_before: usize,
}

/// A run of blank lines and comments.
struct Gap {
    entries_before: u32,
    /// Its own, and those of the block's earlier gaps.
    lines: u32,
}

impl<T> Piece<T> {
    /// The number of the last line that was taken.
    pub fn last_line(&self) -> u64 {
        self.line_of(self.triplets.len()) - 1
    }

    pub fn line_of(&self, entry: usize) -> u64 {
        let gaps = self.gaps.partition_point(|gap| gap.entries_before as usize <= entry);
        let skipped = self.gaps[..gaps].last().map_or(0, |gap| gap.lines);
        self.lines_before + 1 + entry as u64 + u64::from(skipped)
    }

    fn skip_lines(&mut self, count: usize) -> crate::Result<()> {
        let entries_before = self.triplets.len() as u32;
        let lines = self.gaps.last().map_or(0, |gap| gap.lines) + count as u32;
        self.gaps.pop_if(|gap| gap.entries_before == entries_before);
        try_push(&mut self.gaps, Gap { entries_before, lines })
    }
}

impl<T: Field> Piece<T> {
    /// The result takes memory for its entries alone, however many other lines there are.
    pub fn parse(mut bytes: &[u8], header: &Header) -> crate::Result<Self> {
        let lines = memchr::memchr_iter(b'\n', bytes).count() + 1;
        let triplets = with_room(lines.min(header.entries))?;
        let mut piece =
            Self { triplets, gaps: Vec::new(), failure: None, lines_before: 0, entries_before: 0 };
        while !bytes.is_empty() && piece.failure.is_none() {
            if let Some((triplet, rest)) = quick(bytes, header) {
                try_push(&mut piece.triplets, triplet)?;
                bytes = rest;
                continue;
            }
            let mut blank_lines = 0;
            while let Some(rest) = after_line_end(bytes).filter(|_| !bytes.is_empty()) {
                (bytes, blank_lines) = (rest, blank_lines + 1);
            }
            if blank_lines > 0 {
                piece.skip_lines(blank_lines)?;
                continue;
            }
            let line;
            (line, bytes) = split_line(bytes);
            match is_data(&line).then(|| careful(&line, header)) {
                None => piece.skip_lines(1)?,
                Some(Ok(triplet)) => try_push(&mut piece.triplets, triplet)?,
                Some(Err(reason)) => piece.failure = Some(reason),
            }
        }
        piece.triplets.shrink_to_fit();
        Ok(piece)
    }
}

impl Header {
    /// Gives the entries of an array file their positions. The pieces may have gaps between them.
    pub(super) fn place<T>(&self, pieces: &mut [Piece<T>]) {
        let ([rows, columns], symmetry) = (self.shape, self.symmetry);
        let positions =
            (0..columns).flat_map(|j| (symmetry.first_row(j)..rows).map(move |i| (i, j)));
        let (mut positions, mut placed) = (positions, 0);
        for piece in pieces
            .iter_mut()
            .filter(|piece| self.listing == Listing::Array && !piece.triplets.is_empty())
        {
            let own = positions.by_ref().skip(piece.entries_before - placed);
            for (triplet, (row, column)) in piece.triplets.iter_mut().zip(own) {
                (triplet.0, triplet.1) = (row as u32, column as u32);
            }
            placed = piece.entries_before + piece.triplets.len();
        }
    }
}

impl Values {
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Pattern => &[],
            Self::Real | Self::Integer => &["a value"],
            Self::Complex => &["a real part", "an imaginary part"],
        }
    }
}

#[inline(always)]
fn quick<'a, T: Field>(bytes: &'a [u8], header: &Header) -> Option<(Triplet<T>, &'a [u8])> {
    let rest = &mut skip_blanks(bytes);
    let row = if header.indices > 0 { quick_index(rest, header.shape[0])? } else { 0 };
    let column = if header.indices > 1 { quick_index(rest, header.shape[1])? } else { 0 };
    let re = if header.values == Values::Pattern { 1.0 } else { quick_number(rest)? };
    let im = if header.values == Values::Complex { quick_number(rest)? } else { 0.0 };
    let value = T::from_c64(c64::new(re, im));
    value.has_finite_parts().then_some(((row, column, value), after_line_end(rest)?))
}

/// Reads the first eight digits as one word, since a loop would often guess their count wrongly.
#[inline(always)]
fn quick_index(bytes: &mut &[u8], extent: usize) -> Option<u32> {
    const EACH_BYTE: u64 = u64::MAX / 255;
    let word = u64::from_le_bytes(*bytes.first_chunk()?) ^ (EACH_BYTE * u64::from(b'0'));
    let above_nine = (word | word.wrapping_add(EACH_BYTE * 0x76)) & (EACH_BYTE * 0x80);
    let mut digits = above_nine.trailing_zeros() as usize / 8;
    let singles = word.checked_shl(64 - 8 * digits as u32)?;
    let pairs = (singles.wrapping_mul(10) + (singles >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    let mut number = (fours & 0xffff) * 10_000 + (fours >> 32);
    while let (8..10, Some(digit @ b'0'..=b'9')) = (digits, bytes.get(digits)) {
        (number, digits) = (10 * number + u64::from(digit - b'0'), digits + 1);
    }
    *bytes = after_word(&bytes[digits..])?;
    number.checked_sub(1).filter(|&index| index < extent as u64).map(|index| index as u32)
}

/// Takes the sign without a branch, since signs follow no pattern.
#[inline(always)]
fn quick_number(bytes: &mut &[u8]) -> Option<f64> {
    let is_negative = *bytes.first()? == b'-';
    let unsigned = Some(&bytes[usize::from(is_negative)..])
        .filter(|rest| matches!(rest, [b'.'..=b'9', ..]))?;
    let (magnitude, length) = fast_float2::parse_partial::<f64, _>(unsigned).ok()?;
    *bytes = after_word(&unsigned[length..])?;
    Some(f64::from_bits(magnitude.to_bits() | u64::from(is_negative) << 63))
}

#[inline(always)]
fn skip_blanks(mut bytes: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] = bytes {
        bytes = rest;
    }
    bytes
}

/// The next word or the line's end, if a word really ends here.
#[inline(always)]
fn after_word(bytes: &[u8]) -> Option<&[u8]> {
    match bytes {
        [b' ' | b'\t', rest @ ..] => Some(skip_blanks(rest)),
        [] | [b'\n' | b'\r', ..] => Some(bytes),
        _ => None,
    }
}

fn careful<T: Field>(line: &str, header: &Header) -> Result<Triplet<T>, String> {
    let names = [&["a row", "a column"][..header.indices], header.values.names()].concat();
    let words = words(line, &names)?;
    let mut position = [0; 2];
    for (axis, name) in ["row", "column"].into_iter().enumerate().take(header.indices) {
        position[axis] = index(name, words[axis], header.shape[axis])?;
    }
    Ok((position[0], position[1], value(&words[header.indices..])?))
}

/// The line's words, of which there must be one for each name.
pub(super) fn words<'a>(line: &'a str, names: &[&str]) -> Result<Vec<&'a str>, String> {
    let words: Vec<_> = line.split_whitespace().collect();
    let expected = match names {
        _ if words.len() == names.len() => return Ok(words),
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    };
    Err(format!("expected {expected}, and found '{}'", shown(line)))
}

pub(super) fn shown(text: &str) -> String {
    text.chars()
        .take(60)
        .map(|c| if c.is_control() && c != '\t' { '\u{fffd}' } else { c })
        .collect()
}

pub(super) fn count(word: &str) -> Result<u128, String> {
    let digits = word.strip_prefix('+').unwrap_or(word);
    match word.parse::<u64>() {
        Ok(count) => Ok(count.into()),
        Err(_) if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            Err(format!("{} is more than the limit of {}", shown(word), crate::host::LARGEST_SIDE))
        }
        Err(_) => Err(format!("'{}' is not a whole number of zero or more", shown(word))),
    }
}

/// An index that starts at one, as one that starts at zero.
fn index(axis: &str, word: &str, extent: usize) -> Result<u32, String> {
    match count(word)? {
        0 => Err(format!("the {axis} is 0, but indices start at 1")),
        index if index > extent as u128 => {
            Err(format!("{axis} {index} is past the last, {extent}"))
        }
        index => Ok(index as u32 - 1),
    }
}

/// From no words, one or two.
pub(super) fn value<T: Field>(words: &[&str]) -> Result<T, String> {
    let mut parts = [1.0, 0.0];
    for (part, &word) in parts.iter_mut().zip(words) {
        let parsed = word.parse::<f64>().or_else(|_| word.replacen(['d', 'D'], "e", 1).parse());
        let hint = if word.contains(',') {
            ": write a decimal point, and no thousands separator"
        } else if is_spreadsheet_error(word) {
            ": it is a spreadsheet's error"
        } else {
            ""
        };
        *part = parsed.map_err(|_| format!("'{}' is not a number{hint}", shown(word)))?;
        if T::from_f64(*part).modulus().is_infinite() && word.contains(|c: char| c.is_ascii_digit())
        {
            return Err(format!("{} is too large for {}", shown(word), T::TYPE));
        }
    }
    Ok(T::from_c64(c64::new(parts[0], parts[1])))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::market::Reader;

    #[test]
    fn blank_lines_and_comments_take_no_memory() {
        let start = b"%%MatrixMarket matrix coordinate real general\n9 9 1000000\n";
        let block = format!("{}1 1 4\n", "\n \r\n%\n".repeat(10_000)).repeat(2);
        let header = *Reader::new(&start[..]).unwrap().header();
        let piece = Piece::<f64>::parse(block.as_bytes(), &header).unwrap();
        assert_eq!([piece.triplets.capacity(), piece.gaps.len()], [2, 2]);
        assert_eq!([piece.line_of(0), piece.last_line()], [30_001, 60_002]);
    }
}
