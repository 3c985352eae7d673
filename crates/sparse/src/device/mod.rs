//! Patterns and values in a GPU's memory, and the algebra on them. The host reads back only counts.
//! The CPU has the same in `host`.

pub(crate) mod patterns;
pub(crate) mod product;
pub(crate) mod scan;
pub(crate) mod survey;
pub(crate) mod values;

pub(crate) use patterns::Transposed;

use wavelane_hal::{Buffer, DevicePtr, Field, Slice, Stream};
use wavelane_kcache::{apply, mirrored};

use crate::Result;
use crate::host::HostPattern;
use crate::kernels::Uses;

/// Its offsets rise from zero to the number of columns listed, and those lie within the width.
#[derive(Debug)]
pub(crate) struct DevicePattern {
    pub width: usize,
    pub offsets: Buffer<u32>,
    pub columns: Buffer<u32>,
    /// No row is longer.
    pub longest_row: usize,
}

/// Mirrors `Pattern` in csr.h.
#[apply(mirrored!)]
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct PatternParams {
    pub offsets: DevicePtr,
    pub columns: DevicePtr,
    pub rows: u32,
    pub entries: u32,
}

impl DevicePattern {
    pub fn upload(stream: &Stream, host: &HostPattern) -> Result<Self> {
        let lengths = host.offsets.windows(2).map(|row| (row[1] - row[0]) as usize);
        Ok(Self {
            width: host.width,
            offsets: stream.upload(&host.offsets)?,
            columns: stream.upload(&host.columns)?,
            longest_row: lengths.max().unwrap_or(0),
        })
    }

    pub fn download(&self, stream: &Stream) -> Result<HostPattern> {
        let (offsets, columns) = (stream.download(&self.offsets)?, stream.download(&self.columns)?);
        Ok(HostPattern { width: self.width, offsets, columns })
    }

    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn entries(&self) -> usize {
        self.columns.len()
    }

    pub fn params<'a>(&'a self, uses: &mut Uses<'a>) -> PatternParams {
        PatternParams {
            offsets: uses.read(&self.offsets),
            columns: uses.read(&self.columns),
            rows: self.rows() as u32,
            entries: self.entries() as u32,
        }
    }

    pub fn with<'a, T: Field>(&'a self, values: impl Into<Slice<'a, T>>) -> DeviceCsr<'a, T> {
        let values = values.into();
        assert_eq!(values.len(), self.entries(), "each entry has a value");
        DeviceCsr { pattern: self, values }
    }
}

/// A pattern, and a value for each of its entries.
#[derive(Clone, Copy)]
pub(crate) struct DeviceCsr<'a, T> {
    pub pattern: &'a DevicePattern,
    pub values: Slice<'a, T>,
}

/// Mirrors `Csr` in csr.h.
#[apply(mirrored!)]
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct CsrParams {
    pattern: PatternParams,
    values: DevicePtr,
}

impl<'a, T: Field> DeviceCsr<'a, T> {
    pub fn params(self, uses: &mut Uses<'a>) -> CsrParams {
        CsrParams { pattern: self.pattern.params(uses), values: uses.of(self.values.access()) }
    }
}

/// The few numbers that a kernel reports. They start as zeros.
pub(crate) struct Figures<const N: usize>(Buffer<u32>);

impl<const N: usize> Figures<N> {
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self(stream.zeros(N)?))
    }

    pub fn address<'a>(&'a mut self, uses: &mut Uses<'a>) -> DevicePtr {
        uses.write(&mut self.0)
    }

    /// Waits for the device.
    pub fn read(&self, stream: &Stream) -> Result<[u32; N]> {
        let mut figures = [0; N];
        stream.read(&self.0, &mut figures)?;
        Ok(figures)
    }
}

/// The least index that `note_first` in csr.h was given.
pub(crate) fn first_noted(figure: u32) -> Option<usize> {
    (figure != 0).then_some(!figure as usize)
}
