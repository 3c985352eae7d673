//! A bundle as bytes.
//!
//! Format 1 is the magic line, the version, and two sections: kernels and tuning records. A section
//! is a count and that many entries. An entry is its fields, each after its length, and then their
//! 64-bit checksum. Numbers are little-endian, and but for checksums they have 32 bits.

use super::Bundle;
use crate::binary::{Binary, Packed};
use crate::records::Record;
use crate::store::checksum;

pub(super) const MAGIC: &[u8] = b"wavelane bundle\n";
const VERSION: u32 = 1;
/// No count or length is believed before its bytes have been seen.
pub(super) const MOST_BYTES: usize = i32::MAX as usize;

pub(super) fn write(bundle: &Bundle) -> Vec<u8> {
    let mut bytes = [MAGIC, &VERSION.to_le_bytes()].concat();
    put_number(&mut bytes, bundle.len());
    for Packed(binary) in bundle.binaries() {
        put_entry(&mut bytes, &binary.fields());
    }
    put_number(&mut bytes, bundle.records.len());
    for record in &bundle.records {
        put_entry(&mut bytes, &record.fields().each_ref().map(String::as_bytes));
    }
    bytes
}

fn put_number(bytes: &mut Vec<u8>, number: usize) {
    bytes.extend(u32::try_from(number).unwrap_or(u32::MAX).to_le_bytes());
}

fn put_entry(bytes: &mut Vec<u8>, fields: &[&[u8]]) {
    for field in fields {
        put_number(bytes, field.len());
        bytes.extend_from_slice(field);
    }
    bytes.extend(checksum(fields).to_le_bytes());
}

/// Only the records of the `wanted` classes are checked and decoded.
pub(super) fn read(bytes: &[u8], wanted: impl Fn(&[u8]) -> bool) -> Result<Bundle, String> {
    let mut reader = Reader(bytes.strip_prefix(MAGIC).ok_or("it is not a Wavelane bundle")?);
    if bytes.len() > MOST_BYTES {
        return Err("it is larger than 2 GiB".to_owned());
    }
    let version = reader.number()?;
    if version != VERSION {
        return Err(format!("it has format {version}, and this release reads format {VERSION}"));
    }
    let binaries = reader.section("kernel", |_| true, Binary::from_fields)?;
    let records = reader.section("record", |[_, class, ..]| wanted(class), Record::from_fields)?;
    let mut bundle = Bundle { records, ..Bundle::new() };
    binaries.into_iter().for_each(|binary| bundle.add(Packed(binary)));
    if reader.0.is_empty() { Ok(bundle) } else { Err("it goes on past its end".to_owned()) }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    const TRUNCATED: &'static str = "it ends too soon";

    fn array<const N: usize>(&mut self) -> Result<[u8; N], String> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Self::TRUNCATED)?;
        self.0 = rest;
        Ok(*array)
    }

    fn number(&mut self) -> Result<u32, String> {
        self.array().map(u32::from_le_bytes)
    }

    fn section<T, const N: usize>(
        &mut self,
        what: &str,
        wanted: impl Fn(&[&[u8]; N]) -> bool,
        decode: impl Fn([&'a [u8]; N]) -> Option<T>,
    ) -> Result<Vec<T>, String> {
        let mut entries = Vec::new();
        for index in 0..self.number()? {
            let mut fields: [&[u8]; N] = [&[]; N];
            for field in &mut fields {
                let len = self.number()? as usize;
                *field = self.0.split_off(..len).ok_or(Self::TRUNCATED)?;
            }
            let sum = u64::from_le_bytes(self.array()?);
            if !wanted(&fields) {
                continue;
            } else if sum != checksum(&fields) {
                return Err(format!("{what} {index} fails its checksum"));
            }
            entries.push(decode(fields).ok_or_else(|| format!("{what} {index} is malformed"))?);
        }
        Ok(entries)
    }
}
