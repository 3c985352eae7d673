//! NumPy's array files.

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use npyz::{
    AutoSerialize, DType, Deserialize, NpyFile, Order, TypeChar, WriteOptions, WriterBuilder,
};
use wavelane_hal::{Element, ElementType, c32, c64, f16};

type Reader = NpyFile<BufReader<File>>;

/// The values in row-major order. The file must have this shape, but for axes of length one.
pub fn read<T: Element>(path: &Path, shape: &[usize]) -> Result<Vec<T>> {
    let values = read_wide(path, shape)?;
    ensure!(
        T::TYPE.is_complex() || values.iter().all(|value| value.im == 0.0),
        "it holds complex numbers, and {} is needed",
        T::TYPE
    );
    Ok(values.into_iter().map(T::from_c64).collect())
}

fn read_wide(path: &Path, shape: &[usize]) -> Result<Vec<c64>> {
    let file = NpyFile::new(BufReader::new(File::open(path)?))?;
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
            (TypeChar::Int, 4) => convert(file, i32::to_c64)?,
            (TypeChar::Int, 8) => convert(file, |value: i64| (value as f64).into())?,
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

fn convert<T: Deserialize>(file: Reader, widen: fn(T) -> c64) -> Result<Vec<c64>> {
    // Pushed one by one, so that a header's claim allocates nothing that the file does not hold.
    let mut values = Vec::new();
    for value in file.data::<T>()? {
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
    let file = BufWriter::new(File::create(path)?);
    let mut writer = WriteOptions::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
    writer.extend(values.map(T::from_c64))?;
    Ok(writer.finish()?)
}
