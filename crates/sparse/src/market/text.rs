//! A file as numbered lines, and as blocks of whole lines.

use std::io::{Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::{Error, Result};

const BLOCK_BYTES: usize = 1 << 19;
const LONGEST_LINE: usize = 1 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) fn error_at(line: u64, reason: impl ToString) -> Error {
    Error::Parse { line, reason: reason.to_string() }
}

#[inline]
pub(super) fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// What follows the LF, CRLF or bare CR that these bytes start with.
#[inline]
pub(super) fn after_line_end(bytes: &[u8]) -> Option<&[u8]> {
    match bytes {
        [b'\r', b'\n', rest @ ..] | [b'\n' | b'\r', rest @ ..] => Some(rest),
        [] => Some(bytes),
        _ => None,
    }
}

/// The first line, trimmed, and the bytes after it.
pub(super) fn split_line(bytes: &[u8]) -> (String, &[u8]) {
    let (line, rest) = bytes.split_at(bytes.iter().position(is_line_end).unwrap_or(bytes.len()));
    (String::from_utf8_lossy(line).trim().to_owned(), after_line_end(rest).unwrap_or(rest))
}

pub(super) fn is_data(line: &str) -> bool {
    let first_cell = || line.split([' ', '\t', ',', ';']).next().unwrap_or(line);
    !line.is_empty() && (!line.starts_with(['%', '#']) || is_spreadsheet_error(first_cell()))
}

/// Such as `#N/A` or `#DIV/0!`, in any language. It stands for a value, so it is no comment.
pub(super) fn is_spreadsheet_error(cell: &str) -> bool {
    cell.strip_prefix('#').is_some_and(|name| {
        let is_capitals = name.contains(char::is_uppercase) && !name.contains(char::is_lowercase);
        let is_marked = name.ends_with(['!', '?']) || name.starts_with("N/");
        is_capitals && (is_marked || ["NA", "NV", "GETTING_DATA"].contains(&name))
    })
}

pub(super) struct Text<'a> {
    reader: Box<dyn Read + 'a>,
    /// Whole lines, of which those before `position` have been taken.
    block: Vec<u8>,
    position: usize,
    /// The start of the line after them.
    carry: Vec<u8>,
    /// Why nothing can be read after the lines so far.
    failure: Option<String>,
    /// The lines that `next_line` has taken.
    pub lines: u64,
}

impl<'a> Text<'a> {
    pub fn new(mut reader: impl Read + 'a) -> Result<Self> {
        let mut magic = Vec::new();
        reader.by_ref().take(2).read_to_end(&mut magic)?;
        let is_gzip = magic == GZIP_MAGIC;
        let whole: Box<dyn Read> = Box::new(Cursor::new(magic).chain(reader));
        let plain = if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { whole };
        let reader = Box::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(plain));
        Ok(Self {
            reader,
            block: Vec::new(),
            position: 0,
            carry: Vec::new(),
            failure: None,
            lines: 0,
        })
    }

    /// An error in the line that was taken last.
    pub fn error(&self, reason: impl ToString) -> Error {
        error_at(self.lines.max(1), reason)
    }

    /// Fails if the blocks ended, after this many lines, for another reason than the file's end.
    pub fn expect_whole(&self, lines: u64) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |reason| Err(error_at(lines + 1, reason)))
    }

    /// The next line that is `wanted`, trimmed.
    pub fn next_line(&mut self, wanted: fn(&str) -> bool) -> Result<Option<String>> {
        loop {
            if self.position == self.block.len() {
                let mut block = std::mem::take(&mut self.block);
                self.position = 0;
                if !self.next_block(&mut block) {
                    return self.expect_whole(self.lines).map(|()| None);
                }
                self.block = block;
            }
            let (line, rest) = split_line(&self.block[self.position..]);
            (self.position, self.lines) = (self.block.len() - rest.len(), self.lines + 1);
            if wanted(&line) {
                return Ok(Some(line));
            }
        }
    }

    /// Fills `block` with the next whole lines, and says whether there were any.
    pub fn next_block(&mut self, block: &mut Vec<u8>) -> bool {
        if self.position < self.block.len() {
            self.block[self.position..].clone_into(block);
            self.position = self.block.len();
            return true;
        }
        block.clear();
        block.append(&mut self.carry);
        while self.failure.is_none() {
            block.reserve(BLOCK_BYTES);
            let outcome = self.reader.by_ref().take(BLOCK_BYTES as u64).read_to_end(block);
            // A CR at the very end may be half of a CRLF.
            let searched = block.strip_suffix(b"\r").unwrap_or(block);
            let whole = searched.iter().rposition(is_line_end).map_or(0, |end| end + 1);
            match outcome {
                Ok(count) if count < BLOCK_BYTES => return !block.is_empty(),
                Ok(_) if whole > 0 => {
                    self.carry.extend(block.drain(whole..));
                    return true;
                }
                Ok(_) if block.len() <= LONGEST_LINE => continue,
                Ok(_) => self.failure = Some(format!("it is longer than {LONGEST_LINE} bytes")),
                Err(error) => {
                    self.failure = Some(format!("the file is truncated or damaged: {error}"));
                }
            }
            block.truncate(whole);
        }
        !block.is_empty()
    }
}
