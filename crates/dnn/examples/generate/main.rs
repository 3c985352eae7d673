//! Continues a text with a model of the Llama family.
//!
//! ```sh
//! cargo run --release --example generate -- HuggingFaceTB/SmolLM2-135M-Instruct --prompt "Gravity is"
//! ```

mod checkpoint;
mod hub;
mod model;

use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Parser, ValueEnum};
use tokenizers::{DecodeOptions, EncodeOptions};
use wavelane_dnn::{BlockFormat, Device, Dnn, Float, Number, bf16, f16};

use checkpoint::Checkpoint;
use model::Model;

/// Sampling chooses among this many of the likeliest tokens.
const CANDIDATES: usize = 40;

/// Continues a text as it stands, with no chat template
#[derive(Parser)]
struct Arguments {
    /// A folder with config.json, model.safetensors and tokenizer.json, or a name on Hugging Face
    model: String,
    /// The text to continue
    #[arg(long, allow_hyphen_values = true)]
    prompt: String,
    /// The most new tokens
    #[arg(long, default_value_t = 128)]
    tokens: usize,
    /// Always takes the likeliest token
    #[arg(long)]
    greedy: bool,
    /// How freely tokens are sampled
    #[arg(long, default_value_t = 0.7)]
    temperature: f64,
    /// Makes the sampling repeat
    #[arg(long)]
    seed: Option<u64>,
    /// The type of the activations, and of weights that are not quantised
    #[arg(long = "type", value_enum, default_value = "bf16")]
    precision: Precision,
    /// Quantises the weights as they are loaded
    #[arg(long, value_enum, ignore_case = true)]
    weights: Option<Quantization>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Precision {
    F32,
    Bf16,
    F16,
}

#[derive(Clone, Copy, ValueEnum)]
enum Quantization {
    #[value(name = "q8_0")]
    Eight,
    #[value(name = "q4_0")]
    Four,
}

fn sample(candidates: &[(u32, f64)], temperature: f64, rng: &mut fastrand::Rng) -> u32 {
    let (best, largest) = candidates[0];
    let weight = |logit: f64| ((logit - largest) / temperature).exp();
    let mut left = rng.f64() * candidates.iter().map(|&(_, logit)| weight(logit)).sum::<f64>();
    let chosen = candidates.iter().find(|&&(_, logit)| {
        left -= weight(logit);
        left < 0.0
    });
    chosen.map_or(best, |&(token, _)| token)
}

fn generate<T: Float + Number>(arguments: &Arguments) -> Result<()> {
    ensure!(arguments.temperature >= 0.0, "--temperature must be zero or more");
    let folder = hub::locate(&arguments.model)?;
    let path = folder.join("tokenizer.json");
    let tokenizer = tokenizers::from_file(&path).map_err(|error| anyhow!(error));
    let tokenizer = tokenizer.with_context(|| format!("cannot read {}", path.display()))?;
    let prompt = tokenizer.encode(&*arguments.prompt, &EncodeOptions::default()).wait();
    let prompt = prompt.map_err(|error| anyhow!(error))?;
    let prompt = prompt[0].ids();
    ensure!(!prompt.is_empty(), "the prompt has no tokens");

    let (checkpoint, dnn) = (Checkpoint::open(&folder)?, Dnn::new(&Device::best()?.stream()?)?);
    let format = arguments.weights.map(|weights| match weights {
        Quantization::Eight => BlockFormat::Q8_0,
        Quantization::Four => BlockFormat::Q4_0,
    });
    let is_greedy = arguments.greedy || arguments.temperature == 0.0;
    let (room, candidates) =
        (prompt.len().saturating_add(arguments.tokens), if is_greedy { 1 } else { CANDIDATES });
    let mut model = Model::<T>::load(
        &dnn,
        &checkpoint.config,
        &checkpoint.reader(&dnn, format),
        room,
        candidates,
    )?;
    let (ends, mut rng) = (
        checkpoint.end_tokens(),
        arguments.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
    );
    model.warm_up(prompt.len())?;

    let mut decoder = tokenizer.decode_stream(prompt.to_vec(), DecodeOptions::default());
    let start = Instant::now();
    let mut likeliest = model.feed(prompt)?;
    let (prompt_time, mut steps, mut output) = (start.elapsed(), 0, std::io::stdout());
    for left in (0..arguments.tokens).rev() {
        let token = sample(&likeliest, arguments.temperature, &mut rng);
        if ends.contains(&token) {
            break;
        }
        write!(
            output,
            "{}",
            decoder.step(&[token]).map_err(|error| anyhow!(error))?.unwrap_or_default()
        )?;
        output.flush()?;
        if left > 0 {
            (likeliest, steps) = (model.feed(&[token])?, steps + 1);
        }
    }
    writeln!(output)?;
    let (device, decoding_time) = (dnn.stream().device(), start.elapsed() - prompt_time);
    eprintln!(
        "{device}: a prompt of {} tokens at {:.1} a second, then {steps} at {:.1} a second",
        prompt.len(),
        prompt.len() as f64 / prompt_time.as_secs_f64(),
        f64::from(steps) / decoding_time.as_secs_f64(),
    );
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    match arguments.precision {
        Precision::F32 => generate::<f32>(&arguments),
        Precision::Bf16 => generate::<bf16>(&arguments),
        Precision::F16 => generate::<f16>(&arguments),
    }
}
