//! Classifies a JPEG or PNG file with a ResNet that was trained on ImageNet.
//!
//! ```sh
//! curl -LO https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors
//! curl -LO https://huggingface.co/microsoft/resnet-50/resolve/main/config.json   # the classes' names
//! cargo run --release --example resnet -- model.safetensors photo.jpg config.json
//! ```

mod network;

use anyhow::{Context, Result, bail};
use image::imageops::FilterType;
use wavelane_dnn::{Device, Dnn, Layout, Softmax};

use network::ResNet;

/// What timm's `a1_in1k` models expect.
const SIDE: u32 = 224;
const SIDE_BEFORE_CROP: u32 = 235;
const MEANS: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATIONS: [f32; 3] = [0.229, 0.224, 0.225];

fn read(path: &str) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {path}"))
}

fn prepare(path: &str) -> Result<Vec<f32>> {
    let image =
        image::load_from_memory(&read(path)?).with_context(|| format!("cannot decode {path}"))?;
    let (square, margin) = (
        image.resize_to_fill(SIDE_BEFORE_CROP, SIDE_BEFORE_CROP, FilterType::CatmullRom),
        (SIDE_BEFORE_CROP - SIDE) / 2,
    );
    let centre = square.crop_imm(margin, margin, SIDE, SIDE).to_rgb32f();
    let plane = |colour: usize| {
        centre.pixels().map(move |pixel| (pixel[colour] - MEANS[colour]) / DEVIATIONS[colour])
    };
    Ok((0..3).flat_map(plane).collect())
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [weights, image, names @ ..] = &arguments[..] else {
        bail!("usage: resnet MODEL.safetensors IMAGE [CONFIG.json]");
    };
    let config: serde_json::Value = match names.first() {
        Some(path) => serde_json::from_slice(&read(path)?)?,
        None => serde_json::Value::Null,
    };

    let stream = Device::best()?.stream()?;
    let dnn = Dnn::new(&stream)?;
    let network = ResNet::load(&dnn, &read(weights)?, Layout::row_major)?;
    let (pixels, mut logits) = (stream.upload(&prepare(image)?)?, stream.zeros(network.classes())?);
    network.classify(pixels.view([1, 3, SIDE as usize, SIDE as usize])?, &mut logits)?;
    let mut chances = stream.zeros::<f32>(logits.len())?;
    dnn.softmax(
        Softmax::along(0),
        logits.view([logits.len()])?,
        chances.view_mut([logits.len()])?,
    )?;

    let mut ranking = Vec::from_iter(stream.download(&chances)?.into_iter().enumerate());
    ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
    println!("on {}", stream.device());
    for (class, chance) in ranking.into_iter().take(5) {
        let name = config["id2label"][class.to_string()].as_str().unwrap_or("");
        println!("{:5.1}%  class {class:3}  {name}", 100.0 * chance);
    }
    Ok(())
}
