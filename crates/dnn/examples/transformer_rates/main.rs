//! Times a transformer's operations on a GPU, at Llama-3-8B's sizes, in bf16 with random numbers.

#[path = "../generate/model.rs"]
#[allow(dead_code, reason = "no file is read here")]
mod model;

use std::time::Instant;

use anyhow::{Result, ensure};
use wavelane_dnn::kcache::median_time;
use wavelane_dnn::kcache::verify::random;
use wavelane_dnn::{
    Binary, BlockFormat, Buffer, Device, Dnn, Norm, QuantizedMatrix, Weights, bf16, f16,
};

use model::{Config, Linear, Model, Parameters};

const WIDTH: usize = 4096;
const INNER: usize = 14336;
const CONTEXT: usize = 1024;
/// Calls in one timed graph. They take turns at copies of their weights, which no cache then holds.
const CALLS: usize = 16;

/// Parameters that repeat one random stretch.
struct Random<'a> {
    dnn: &'a Dnn,
    format: Option<BlockFormat>,
}

impl Random<'_> {
    const STRETCH: usize = 3 << 18;

    fn stretch() -> Vec<f32> {
        random::<f32>(1).map(|value| value / 32.0).take(Self::STRETCH).collect()
    }

    fn buffer(&self, len: usize) -> Result<Buffer<bf16>> {
        let (stream, stretch) = (self.dnn.stream(), Self::STRETCH.min(len));
        let (source, shape) =
            (stream.upload(&Self::stretch()[..stretch])?, [len.div_ceil(stretch), stretch]);
        let mut buffer = stream.zeros(shape[0] * shape[1])?;
        self.dnn.cast(&source, buffer.view_mut(shape)?)?;
        Ok(buffer)
    }
}

impl Parameters<bf16> for Random<'_> {
    fn floats(&self, _: String, [rows, columns]: [usize; 2]) -> Result<Buffer<bf16>> {
        self.buffer(rows * columns)
    }

    fn linear(&self, parts: &[(String, usize)], inputs: usize) -> Result<Linear<bf16>> {
        let shape = [parts.iter().map(|(_, rows)| rows).sum(), inputs];
        let len = shape[0] * inputs;
        let Some(format) = self.format else { return Ok(Linear::Floats(self.buffer(len)?, shape)) };
        let blocks = format.quantize(&Self::stretch())?.repeat(len.div_ceil(Self::STRETCH));
        let blocks = &blocks[..len / format.block_len() * format.block_bytes()];
        Ok(Linear::Quantized(QuantizedMatrix::upload(self.dnn.stream(), format, shape, blocks)?))
    }
}

/// The seconds of one call, which gets its turn.
fn time(dnn: &Dnn, mut call: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    Ok(median_time(dnn.stream(), 5, || (0..CALLS).try_for_each(&mut call))?.as_secs_f64()
        / CALLS as f64)
}

/// Returns the bytes that a copy moves in a second.
fn rows(dnn: &Dnn) -> Result<f64> {
    let (shape, random) = ([12288, WIDTH], Random { dnn, format: None });
    let len = shape[0] * shape[1];
    let (x, scale, mut y, mut residual) =
        (random.buffer(len)?, random.buffer(WIDTH)?, random.buffer(len)?, random.buffer(len)?);
    let (mut halves, mut singles) =
        (dnn.stream().zeros::<f16>(len)?, dnn.stream().zeros::<f32>(len)?);
    let copy = 4.0 * len as f64 / time(dnn, |_| Ok(dnn.stream().copy(&x, &mut y)?))?;
    println!("copy of 100 MB: {:.0} GB/s", copy / 1e9);
    let report =
        |name: &str, bytes_each: f64, call: &mut dyn FnMut() -> wavelane_dnn::Result<()>| {
            let rate = bytes_each * len as f64 / time(dnn, |_| Ok(call()?))?;
            println!("{name}: {:.2} of a copy", rate / copy);
            anyhow::Ok(())
        };
    let (x, rms, layer) =
        (x.view(shape)?, Norm::rms(1).scale(&scale), Norm::layer(1).scale(&scale).shift(&scale));
    report("layer norm", 4.0, &mut || dnn.normalize(layer, x, y.view_mut(shape)?))?;
    report("RMS norm", 4.0, &mut || dnn.normalize(rms, x, y.view_mut(shape)?))?;
    report("RMS norm with a residual", 8.0, &mut || {
        dnn.add_and_normalize(rms, x, residual.view_mut(shape)?, y.view_mut(shape)?)
    })?;
    report("cast to f16", 4.0, &mut || dnn.cast(x, halves.view_mut(shape)?))?;
    report("cast to f32", 6.0, &mut || dnn.cast(x, singles.view_mut(shape)?))?;
    report("broadcast product", 4.0, &mut || {
        dnn.binary(Binary::Multiply, x, &scale, y.view_mut(shape)?)
    })?;
    Ok(copy)
}

fn products(dnn: &Dnn, format: Option<BlockFormat>, name: &str) -> Result<()> {
    let random = Random { dnn, format };
    let layers = (0..CALLS / 2)
        .map(|_| random.linear(&[(String::new(), INNER)], WIDTH))
        .collect::<Result<Vec<_>>>()?;
    for tokens in [1, 16, 4096] {
        let (x, mut y) = (random.buffer(tokens * WIDTH)?, random.buffer(tokens * INNER)?);
        let seconds = time(dnn, |turn| {
            let weights: Weights<'_> = layers[turn % layers.len()].weights()?;
            Ok(dnn.linear(x.matrix(tokens, WIDTH)?, weights, y.matrix_mut(tokens, INNER)?)?)
        })?;
        println!("{INNER} × {WIDTH} in {name}, by {tokens} tokens: {:.1} µs", seconds * 1e6);
    }
    Ok(())
}

/// Returns the tokens of a second.
fn decode(dnn: &Dnn, format: Option<BlockFormat>) -> Result<f64> {
    const STEPS: usize = 32;
    let config = Config {
        model_type: "llama".to_owned(),
        vocab_size: 128_256,
        hidden_size: WIDTH,
        intermediate_size: INNER,
        num_hidden_layers: 32,
        num_attention_heads: 32,
        num_key_value_heads: Some(8),
        ..Config::default()
    };
    let mut model = Model::load(dnn, &config, &Random { dnn, format }, CONTEXT + STEPS, 1)?;
    model.warm_up(CONTEXT)?;
    model.feed(&Vec::from_iter(0..CONTEXT as u32))?;
    let start = Instant::now();
    (0..STEPS as u32).try_for_each(|token| model.feed(&[token]).map(drop))?;
    Ok(STEPS as f64 / start.elapsed().as_secs_f64())
}

fn main() -> Result<()> {
    let dnn = Dnn::new(&Device::best()?.stream()?)?;
    ensure!(dnn.stream().can_capture(), "this needs a GPU, with about 20 GB of memory");
    println!("{}", dnn.stream().device());
    let (copy, weights) = (rows(&dnn)?, (32 * (3 * INNER + 10 * 1024) + 128_256) * WIDTH);
    let formats = [(None, "bf16", 2.0), (Some(BlockFormat::Q4_0), "Q4_0", 18.0 / 32.0)];
    formats.iter().try_for_each(|&(format, name, _)| products(&dnn, format, name))?;
    for (format, name, bytes_each) in formats {
        let rate = decode(&dnn, format)?;
        let share = rate * weights as f64 * bytes_each / copy;
        println!(
            "decoding in {name}: {rate:.0} tokens a second, and weights at {share:.2} of a copy"
        );
    }
    Ok(())
}
