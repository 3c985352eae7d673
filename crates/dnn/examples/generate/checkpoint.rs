//! A model's files, as Hugging Face's `transformers` saves them.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use wavelane_dnn::{BlockFormat, Buffer, Dnn, Element, Float, QuantizedMatrix, Vector, bf16, f16};

use super::model::{Config, Linear, Parameters};

pub const WEIGHTS: &str = "model.safetensors";
pub const INDEX: &str = "model.safetensors.index.json";

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&read(path)?).with_context(|| format!("cannot parse {}", path.display()))
}

pub fn weight_files(folder: &Path) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: HashMap<String, String>,
    }
    if folder.join(WEIGHTS).exists() || !folder.join(INDEX).exists() {
        return Ok([WEIGHTS.to_owned()].into());
    }
    let files =
        BTreeSet::from_iter(read_json::<Index>(&folder.join(INDEX))?.weight_map.into_values());
    let is_plain = |file: &String| Path::new(file).file_name().is_some_and(|name| name == &**file);
    ensure!(files.iter().all(is_plain), "{INDEX} names a file outside the model's folder");
    Ok(files)
}

pub struct Checkpoint {
    pub config: Config,
    files: Vec<(String, Vec<u8>)>,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        let config = read_json(&folder.join("config.json"))?;
        let files = weight_files(folder)?
            .into_iter()
            .map(|name| read(&folder.join(&name)).map(|bytes| (name, bytes)));
        Ok(Self { config, files: files.collect::<Result<_>>()? })
    }

    /// The tokens that end a text.
    pub fn end_tokens(&self) -> Vec<u32> {
        let given = &self.config.eos_token_id;
        let tokens = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
        tokens.iter().filter_map(|token| token.as_u64()?.try_into().ok()).collect()
    }

    /// Puts the parameters on a device, with the linear layers in this format.
    pub fn reader<'a>(&'a self, dnn: &'a Dnn, format: Option<BlockFormat>) -> Reader<'a> {
        Reader { checkpoint: self, dnn, format }
    }
}

pub struct Reader<'a> {
    checkpoint: &'a Checkpoint,
    dnn: &'a Dnn,
    format: Option<BlockFormat>,
}

impl Reader<'_> {
    /// Some tensors with these counts of rows, one after another.
    fn stacked<T: Element>(&self, parts: &[(String, usize)], columns: usize) -> Result<Buffer<T>> {
        let tensors = parts.iter().map(|(name, rows)| {
            for (file, bytes) in &self.checkpoint.files {
                let tensors = SafeTensors::deserialize(bytes)
                    .with_context(|| format!("cannot parse {file}"))?;
                let Ok(tensor) = tensors.tensor(name) else { continue };
                let fits = tensor.shape() == [*rows, columns]
                    || (*rows == 1 && tensor.shape() == [columns]);
                ensure!(
                    fits,
                    "{name} is {:?}, and config.json asks for {rows} × {columns}",
                    tensor.shape()
                );
                return Ok(tensor);
            }
            bail!("the weights lack {name}")
        });
        let (tensors, mut start) = (tensors.collect::<Result<Vec<_>>>()?, 0);
        let mut all =
            self.dnn.stream().zeros(parts.iter().map(|(_, rows)| rows * columns).sum())?;
        for (tensor, (name, rows)) in tensors.iter().zip(parts) {
            let convert = match tensor.dtype() {
                Dtype::BF16 => Self::convert::<bf16, T>,
                Dtype::F16 => Self::convert::<f16, T>,
                Dtype::F32 => Self::convert::<f32, T>,
                other => bail!("{name} is {other:?}, and not BF16, F16 or F32"),
            };
            convert(self, tensor.data(), &mut all, start)?;
            start += rows * columns;
        }
        Ok(all)
    }

    fn convert<S: Element, T: Element>(
        &self,
        bytes: &[u8],
        into: &mut Buffer<T>,
        start: usize,
    ) -> Result<()> {
        let mut values = vec![S::zeroed(); bytes.len() / size_of::<S>()];
        bytemuck::cast_slice_mut(&mut values).copy_from_slice(bytes);
        let stored = self.dnn.stream().upload(&values)?;
        let part = into.slice_mut(start..start + values.len())?.view([values.len()])?;
        Ok(self.dnn.cast(Vector::from(&stored), part)?)
    }
}

impl<T: Float> Parameters<T> for Reader<'_> {
    fn floats(&self, name: String, [rows, columns]: [usize; 2]) -> Result<Buffer<T>> {
        self.stacked(&[(name, rows)], columns)
    }

    fn linear(&self, parts: &[(String, usize)], inputs: usize) -> Result<Linear<T>> {
        let shape = [parts.iter().map(|(_, rows)| rows).sum(), inputs];
        let Some(format) = self.format else {
            return Ok(Linear::Floats(self.stacked(parts, inputs)?, shape));
        };
        let stream = self.dnn.stream();
        let blocks = format.quantize(&stream.download(&self.stacked::<f32>(parts, inputs)?)?)?;
        Ok(Linear::Quantized(QuantizedMatrix::upload(stream, format, shape, &blocks)?))
    }
}
