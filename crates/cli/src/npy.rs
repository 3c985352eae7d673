//! NumPy's array files.

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use npyz::{
    AutoSerialize, DType, Deserialize, NpyFile, Order, TypeChar, WriteOptions, WriterBuilder,
};
use wavelane_hal::{ElementType, Float, f16};

type Reader = NpyFile<BufReader<File>>;

/// The values in row-major order. The file must have this shape, but for axes of length one.
pub fn read(path: &Path, shape: &[usize]) -> Result<Vec<f64>> {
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
            (TypeChar::Float, 2) => convert(file, f16::to_f64)?,
            (TypeChar::Float, 4) => convert::<f32>(file, f64::from)?,
            (TypeChar::Float, 8) => convert::<f64>(file, f64::from)?,
            (TypeChar::Int, 4) => convert::<i32>(file, f64::from)?,
            (TypeChar::Int, 8) => convert(file, |value: i64| value as f64)?,
            _ => bail!("its elements are {plain}, and not real numbers of a usual size"),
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

fn convert<T: Deserialize>(file: Reader, widen: impl Fn(T) -> f64) -> Result<Vec<f64>> {
    // Pushed one by one, so that a header's claim allocates nothing that the file does not hold.
    let mut values = Vec::new();
    for value in file.data::<T>()? {
        values.push(widen(value?));
    }
    Ok(values)
}

/// NumPy has no bf16, so that is written as f32.
pub fn write<T: Float>(path: &Path, shape: &[usize], values: &[T]) -> Result<()> {
    let wide = values.iter().map(|value| value.to_f64());
    match T::TYPE {
        ElementType::F16 => write_as(path, shape, wide.map(f16::from_f64)),
        ElementType::F64 => write_as(path, shape, wide),
        _ => write_as(path, shape, wide.map(|value| value as f32)),
    }
}

fn write_as<T: AutoSerialize>(
    path: &Path,
    shape: &[usize],
    values: impl Iterator<Item = T>,
) -> Result<()> {
    let shape: Vec<_> = shape.iter().map(|&extent| extent as u64).collect();
    let file = BufWriter::new(File::create(path)?);
    let mut writer = WriteOptions::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
    writer.extend(values)?;
    Ok(writer.finish()?)
}
