//! A file as numbered lines of words and numbers.

use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use wavelane_hal::Real;

use crate::{Error, Result};

const LONGEST_LINE: usize = 1 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) struct Lines<'a> {
    reader: BufReader<Box<dyn Read + 'a>>,
    bytes: Vec<u8>,
    text: String,
    number: u64,
    follows_return: bool,
}

impl<'a> Lines<'a> {
    pub fn new(mut reader: impl Read + 'a) -> Result<Self> {
        let mut magic = Vec::new();
        reader.by_ref().take(2).read_to_end(&mut magic)?;
        let is_gzip = magic == GZIP_MAGIC;
        let whole = std::io::Cursor::new(magic).chain(reader);
        let plain: Box<dyn Read> =
            if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
        let decoded: Box<dyn Read> =
            Box::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(plain));
        let reader = BufReader::with_capacity(1 << 16, decoded);
        Ok(Self {
            reader,
            bytes: Vec::new(),
            text: String::new(),
            number: 0,
            follows_return: false,
        })
    }

    pub fn number(&self) -> u64 {
        self.number.max(1)
    }

    /// The current line, trimmed.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_comment(&self) -> bool {
        self.text.starts_with(['%', '#'])
    }

    pub fn error(&self, reason: impl ToString) -> Error {
        Error::Parse { line: self.number(), reason: reason.to_string() }
    }

    /// Moves to the next line that is not blank, and says whether there was one.
    pub fn advance(&mut self) -> Result<bool> {
        self.text.clear();
        while self.text.is_empty() && self.read_line()? {
            self.text.push_str(String::from_utf8_lossy(&self.bytes).trim());
        }
        Ok(!self.text.is_empty())
    }

    /// As `advance`, but past comments too.
    pub fn advance_to_data(&mut self) -> Result<bool> {
        while self.advance()? && self.is_comment() {}
        Ok(!self.text.is_empty())
    }

    /// A line ends at LF, CRLF or a bare CR.
    fn read_line(&mut self) -> Result<bool> {
        self.bytes.clear();
        let line = self.number + 1;
        loop {
            let damaged =
                |error| Error::Parse { line, reason: format!("cannot read further: {error}") };
            let available = self.reader.fill_buf().map_err(damaged)?;
            if std::mem::take(&mut self.follows_return) && available.starts_with(b"\n") {
                self.reader.consume(1);
                continue;
            }
            let end = available.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            self.bytes.extend(&available[..end.unwrap_or(available.len())]);
            if self.bytes.len() > LONGEST_LINE {
                return Err(Error::Parse {
                    line,
                    reason: format!("it is longer than {LONGEST_LINE} bytes"),
                });
            }
            self.follows_return = end.is_some_and(|end| available[end] == b'\r');
            let taken = end.map_or(available.len(), |end| end + 1);
            self.reader.consume(taken);
            if end.is_some() || taken == 0 {
                let exists = end.is_some() || !self.bytes.is_empty();
                self.number += u64::from(exists);
                return Ok(exists);
            }
        }
    }

    /// The line's words, of which there must be exactly `N`.
    pub fn words<const N: usize>(&self, expected: &str) -> Result<[&str; N]> {
        let mut words = self.text.split_whitespace();
        let found = std::array::from_fn(|_| words.next().unwrap_or_default());
        if found.contains(&"") || words.next().is_some() {
            return Err(self.error(format!("expected {expected}, and found '{:.60}'", self.text)));
        }
        Ok(found)
    }

    pub fn count(&self, word: &str) -> Result<u128> {
        let count = word.parse::<u64>().map(u128::from);
        count.map_err(|_| {
            self.error(format!("'{word:.40}' is not a whole number of up to 19 digits"))
        })
    }

    /// An index that starts at one, as one that starts at zero.
    pub fn index(&self, axis: &str, word: &str, extent: usize) -> Result<u32> {
        match self.count(word)? {
            0 => Err(self.error(format!("the {axis} is 0, but indices start at 1"))),
            index if index > extent as u128 => {
                Err(self.error(format!("{axis} {index} is past the last, {extent}")))
            }
            index => Ok(index as u32 - 1),
        }
    }

    pub fn value<T: Real>(&self, word: &str) -> Result<T> {
        let parsed = word.parse::<f64>().or_else(|_| word.replacen(['d', 'D'], "e", 1).parse());
        let hint = if word.contains(',') {
            ": write a decimal point, and no thousands separator"
        } else {
            ""
        };
        let value = T::from_f64(
            parsed.map_err(|_| self.error(format!("'{word:.40}' is not a number{hint}")))?,
        );
        if value.to_f64().is_infinite() && word.contains(|c: char| c.is_ascii_digit()) {
            return Err(self.error(format!("{word:.40} is too large for {}", T::TYPE)));
        }
        Ok(value)
    }
}
