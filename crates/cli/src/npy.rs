//! NumPy's array files.

use std::fs::File;
use std::io::{BufReader, Chain, Cursor, ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use npyz::{
    AutoSerialize, DType, Deserialize, NpyFile, Order, TypeChar, WriteOptions, WriterBuilder,
};
use wavelane_hal::{Element, ElementType, c32, c64, f16};
use wavelane_kcache::file;

/// NumPy's own limit, in bytes.
const LONGEST_HEADER: usize = 10_000;

type Reader = NpyFile<Chain<Cursor<Vec<u8>>, BufReader<File>>>;

/// The values in row-major order. The file must have this shape, but for axes of length one.
pub fn read<T: Element>(path: &Path, shape: &[usize]) -> Result<Vec<T>> {
    let narrow = |(rank, value): (usize, c64)| {
        ensure!(
            T::TYPE.is_complex() || value.im == 0.0,
            "it holds complex numbers, and {} is needed",
            T::TYPE
        );
        narrowed(value).with_context(|| {
            let text =
                if value.im == 0.0 { format!("{:?}", value.re) } else { format!("{value:e}") };
            format!("element {:?} is {text}, which {} cannot hold", index(shape, rank), T::TYPE)
        })
    };
    read_wide(path, shape)?.into_iter().enumerate().map(narrow).collect()
}

/// A float may be rounded, but not to an infinity. An integer must be exact.
fn narrowed<T: Element>(value: c64) -> Option<T> {
    let narrow = T::from_c64(value);
    let is_held = match T::TYPE {
        ElementType::I8 | ElementType::I32 => narrow.to_c64() == value,
        _ => narrow.to_c64().is_finite() || !value.is_finite(),
    };
    is_held.then_some(narrow)
}

fn index(shape: &[usize], rank: usize) -> Vec<usize> {
    let digit = |axis: usize| rank / shape[axis + 1..].iter().product::<usize>() % shape[axis];
    (0..shape.len()).map(digit).collect()
}

/// Checks what the parser would take on trust: the header's length, its nesting and its sizes.
fn open(path: &Path) -> Result<Reader> {
    let (mut file, mut start) = (BufReader::new(File::open(path)?), Vec::new());
    file.by_ref().take(12 + LONGEST_HEADER as u64).read_to_end(&mut start)?;
    let (length, rest) = match start.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, a, b, ref rest @ ..]) => (u32::from_le_bytes([a, b, 0, 0]), rest),
        Some(&[_, _, a, b, c, d, ref rest @ ..]) => (u32::from_le_bytes([a, b, c, d]), rest),
        _ => bail!("it does not start as a .npy file does"),
    };
    ensure!(
        length as usize <= LONGEST_HEADER,
        "its header claims {length} bytes, and the limit is {LONGEST_HEADER}"
    );
    let header = rest.get(..length as usize).context("it ends within its header")?;
    let header = String::from_utf8_lossy(header);
    ensure!(
        header.matches(['{', '(', '[']).count() <= 2,
        "its elements are records, and not numbers"
    );
    let sizes = header.split(|c: char| !c.is_ascii_digit()).filter_map(|size| size.parse().ok());
    let bytes: f64 = sizes.map(|size: f64| size.max(1.0)).product();
    ensure!(bytes < isize::MAX as f64, "its shape is larger than any memory");
    Ok(NpyFile::new(Cursor::new(start).chain(file))?)
}

pub fn shape(path: &Path) -> Result<Vec<u64>> {
    Ok(NpyFile::new(BufReader::new(File::open(path)?))?.shape().to_vec())
}

fn read_wide(path: &Path, shape: &[usize]) -> Result<Vec<c64>> {
    let file = open(path)?;
    let found: Vec<usize> = file.shape().iter().map(|&extent| extent as usize).collect();
    let long_axes =
        |shape: &[usize]| shape.iter().copied().filter(|&extent| extent != 1).collect::<Vec<_>>();
    ensure!(
        long_axes(&found) == long_axes(shape),
        "it has the shape {found:?}, and {shape:?} is needed"
    );

    let (order, dtype) = (file.order(), file.dtype());
    let values = match &dtype {
        DType::Plain(plain) => match (plain.type_char(), plain.size_field()) {
            (TypeChar::Float, 2) => convert(file, f16::to_c64)?,
            (TypeChar::Float, 4) => convert(file, f32::to_c64)?,
            (TypeChar::Float, 8) => convert(file, f64::to_c64)?,
            (TypeChar::Complex, 8) => convert(file, c32::to_c64)?,
            (TypeChar::Complex, 16) => convert(file, c64::to_c64)?,
            (TypeChar::Int, 1) => convert(file, i8::to_c64)?,
            (TypeChar::Int, 2) => convert(file, integer::<i16>)?,
            (TypeChar::Int, 4) => convert(file, i32::to_c64)?,
            (TypeChar::Int, 8) => convert(file, integer::<i64>)?,
            (TypeChar::Uint, 1) => convert(file, integer::<u8>)?,
            (TypeChar::Uint, 2) => convert(file, integer::<u16>)?,
            (TypeChar::Uint, 4) => convert(file, integer::<u32>)?,
            (TypeChar::Uint, 8) => convert(file, integer::<u64>)?,
            (TypeChar::Bool, 1) => convert(file, integer::<bool>)?,
            _ => bail!("its elements are {plain}, and not numbers of a usual size"),
        },
        _ => bail!("its elements are records, and not numbers"),
    };
    if order == Order::C {
        return Ok(values);
    }
    // In Fortran order the last axis is the slowest, and so the last digit is the highest.
    let position = |rank: usize| {
        found
            .iter()
            .rev()
            .fold((0, rank), |(at, rest), extent| (at * extent + rest % extent, rest / extent))
            .0
    };
    Ok((0..values.len()).map(|rank| values[position(rank)]).collect())
}

fn integer<T: Into<i128>>(value: T) -> c64 {
    (value.into() as f64).into()
}

fn convert<T: Deserialize>(file: Reader, widen: fn(T) -> c64) -> Result<Vec<c64>> {
    // Pushed one by one, so that a header's claim allocates nothing that the file does not hold.
    let (count, mut values) = (file.len(), Vec::new());
    for value in file.data::<T>()? {
        if value.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnexpectedEof) {
            bail!("it ends after {} of its {count} values", values.len());
        }
        values.try_reserve(1).context("its values do not fit in memory")?;
        values.push(widen(value?));
    }
    Ok(values)
}

/// NumPy has no bf16, so that is written as f32.
pub fn write<T: Element>(path: &Path, shape: &[usize], values: &[T]) -> Result<()> {
    let wide = &mut values.iter().map(|value| value.to_c64());
    match T::TYPE {
        ElementType::F16 => write_as::<f16>(path, shape, wide),
        ElementType::F64 => write_as::<f64>(path, shape, wide),
        ElementType::C32 => write_as::<c32>(path, shape, wide),
        ElementType::C64 => write_as::<c64>(path, shape, wide),
        ElementType::I8 => write_as::<i8>(path, shape, wide),
        ElementType::I32 => write_as::<i32>(path, shape, wide),
        _ => write_as::<f32>(path, shape, wide),
    }
}

fn write_as<T: Element + AutoSerialize>(
    path: &Path,
    shape: &[usize],
    values: &mut dyn Iterator<Item = c64>,
) -> Result<()> {
    let shape: Vec<_> = shape.iter().map(|&extent| extent as u64).collect();
    file::replace(path, |file| {
        let mut writer =
            WriteOptions::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
        writer.extend(values.map(T::from_c64))?;
        Ok(writer.finish()?)
    })
}
