//! Lines of data. A quick path takes those that are plainly right, and a careful one either makes
//! sense of the others or says what is wrong with them.

use wavelane_hal::{Field, c64};

use super::header::{Header, Values};
use super::text::{after_line_end, is_data, split_line};
use crate::host::Triplet;
use crate::scalar::Scalar;

/// The entries of one block of lines, up to the first that is wrong.
pub(super) struct Piece<T> {
    /// In an array file, the positions are still to be filled in.
    pub triplets: Vec<Triplet<T>>,
    /// For each blank line or comment, the entries before it.
    gaps: Vec<u32>,
    pub failure: Option<String>,
    /// The lines of the file before this block.
    pub lines_before: u64,
}

impl<T> Piece<T> {
    /// The number of the last line that was taken.
    pub fn last_line(&self) -> u64 {
        self.lines_before + (self.triplets.len() + self.gaps.len()) as u64
    }

    pub fn line_of(&self, entry: usize) -> u64 {
        self.lines_before
            + 1
            + (entry + self.gaps.partition_point(|&gap| gap as usize <= entry)) as u64
    }
}

impl<T: Field> Piece<T> {
    pub fn parse(mut bytes: &[u8], header: &Header) -> Self {
        let triplets = Vec::with_capacity(bytes.iter().filter(|&&byte| byte == b'\n').count() + 1);
        let mut piece = Self { triplets, gaps: Vec::new(), failure: None, lines_before: 0 };
        while !bytes.is_empty() {
            if let Some((triplet, rest)) = quick(bytes, header) {
                piece.triplets.push(triplet);
                bytes = rest;
                continue;
            }
            let line;
            (line, bytes) = split_line(bytes);
            match is_data(&line).then(|| careful(&line, header)) {
                None => piece.gaps.push(piece.triplets.len() as u32),
                Some(Ok(triplet)) => piece.triplets.push(triplet),
                Some(Err(reason)) => return Self { failure: Some(reason), ..piece },
            }
        }
        piece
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
    let (mut rest, mut position, mut parts) = (skip_blanks(bytes), [0; 2], [1.0, 0.0]);
    for (index, &extent) in position.iter_mut().zip(&header.shape).take(header.indices) {
        let (mut number, mut digits) = (0, 0);
        while let Some(digit @ 0..10) = rest.get(digits).map(|byte| byte.wrapping_sub(b'0'))
            && digits < 18
        {
            (number, digits) = (10 * number + u64::from(digit), digits + 1);
        }
        *index = number.checked_sub(1).filter(|&index| index < extent as u64)? as u32;
        rest = after_word(&rest[digits..])?;
    }
    for part in &mut parts[..header.values.names().len()] {
        let length;
        (*part, length) = fast_float2::parse_partial(rest).ok()?;
        rest = after_word(&rest[length..])?;
    }
    let value = T::from_c64(c64::new(parts[0], parts[1]));
    value.has_finite_parts().then_some(((position[0], position[1], value), after_line_end(rest)?))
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

fn shown(text: &str) -> String {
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
