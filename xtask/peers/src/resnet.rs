//! The ResNet example's network in f16 with its channels last, beside PyTorch's.

#[path = "../../../crates/dnn/examples/resnet/network.rs"]
mod network;

use std::path::Path;

use anyhow::{Result, ensure};
use wavelane_dnn::{Dnn, Layout, Stream, f16};
use wavelane_hal::Graph;

use crate::pytorch::PyTorch;
use crate::race::{Side, median};
use crate::rig;
use crate::table::Table;
use network::ResNet;

const SIDE: usize = 224;
const ROUNDS: usize = 11;
/// In one turn, after one more that is not timed.
const REPLAYS: u32 = 4;
/// PyTorch rounds to f16 after every step of every layer.
const LARGEST_RELATIVE_GAP: f64 = 0.01;

#[derive(clap::Args)]
pub struct Benchmark {
    #[arg(long, value_delimiter = ',', default_value = "1,64")]
    batch: Vec<usize>,
    /// Passes the peer's network through torch.compile
    #[arg(long)]
    compiled: bool,
    /// A Python that has PyTorch, torchvision and safetensors
    #[arg(long, default_value = "python3")]
    python: String,
}

impl Benchmark {
    pub fn run(&self) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (folder, stream) = (folder.path(), &rig::open()?);
        let mut peer = PyTorch::start(&self.python, include_str!("../resnet.py"), folder)?;
        println!("{}", peer.answer()?);
        let dnn = Dnn::new(stream)?;
        let untuned = dnn.with_policy(dnn.policy().user_records(false));
        let weights = std::fs::read(folder.join("weights"))?;
        let network = ResNet::<f16>::load(&untuned, &weights, Layout::channels_last)?;

        let mut table = Table::new(if self.compiled {
            "ResNet-50 f16 beside torch.compile"
        } else {
            "ResNet-50 f16"
        });
        for &batch in &self.batch {
            peer.ask(&format!("{} {batch}", if self.compiled { "compiled" } else { "eager" }))?;
            let images = stream.upload(&read_halves(&folder.join("images"))?)?;
            let images = images.view(Layout::channels_last([batch, 3, SIDE, SIDE]))?;
            let mut logits = stream.zeros(batch * network.classes())?;
            network.classify(images, &mut logits)?;
            let graph = stream.capture(|| network.classify(images, &mut logits))?;
            stream.fill_zero(&mut logits)?;
            stream.replay(&graph)?;
            let gap =
                relative_gap(&stream.download(&logits)?, &read_halves(&folder.join("logits"))?);
            ensure!(gap <= LARGEST_RELATIVE_GAP, "the logits differ from PyTorch's by {gap:.1e}");

            let (mut theirs, mut ours) = (Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                theirs.push(peer.ask(&format!("time {REPLAYS}"))?.parse()?);
                ours.push(microseconds(stream, &graph)?);
            }
            let (theirs, ours) = (median(theirs), median(ours));
            let times = [(Side::Peer, theirs), (Side::Installed, ours), (Side::Tuned, ours)];
            let note = format!("logits within {gap:.0e}");
            table.add("resnet50", &format!("batch {batch}"), 1, Some(&note), &times)?;
        }
        table.summarise();
        peer.finish()
    }
}

fn read_halves(path: &Path) -> Result<Vec<f16>> {
    Ok(std::fs::read(path)?.as_chunks().0.iter().map(|&bytes| f16::from_ne_bytes(bytes)).collect())
}

fn relative_gap(found: &[f16], expected: &[f16]) -> f64 {
    let gaps = found.iter().zip(expected).map(|(a, b)| (a.to_f64() - b.to_f64()).powi(2));
    (gaps.sum::<f64>() / expected.iter().map(|value| value.to_f64().powi(2)).sum::<f64>()).sqrt()
}

fn microseconds(stream: &Stream, graph: &Graph) -> Result<f64> {
    stream.replay(graph)?;
    let start = stream.record()?;
    (0..REPLAYS).try_for_each(|_| stream.replay(graph))?;
    Ok(stream.record()?.elapsed_since(&start)?.as_secs_f64() * 1e6 / f64::from(REPLAYS))
}
