//! The layers beside PyTorch's. On a GPU, the peer of one that only moves memory is a device copy.

mod operands;
mod workload;

use anyhow::{Result, ensure};
use serde_json::json;
use wavelane_dnn::{Device, Dnn, Float, f16};

use crate::pytorch::{self, Pace, PyTorch};
use crate::race::{self, Side};
use crate::rig::{self, Selection};
use crate::table::Table;
use operands::Operands;
use workload::{Layer, Problem};

/// The CPU's batches are this many times smaller.
const CPU_SHRINK: usize = 8;

#[derive(clap::Args)]
pub struct Benchmark {
    /// Runs in f32 on the CPU
    #[arg(long)]
    cpu: bool,
    /// A Python that has PyTorch
    #[arg(long, default_value = "python3")]
    python: String,
    #[command(flatten)]
    selection: Selection,
}

impl Benchmark {
    pub fn run(&self) -> Result<()> {
        let dnn = Dnn::new(&if self.cpu { Device::cpu().stream()? } else { rig::open()? })?;
        let mut peer = PyTorch::start(
            &self.python,
            include_str!("../../layers.py"),
            if self.cpu { "cpu" } else { "cuda" },
        )?;
        println!("{}", peer.answer()?);
        if !self.cpu {
            self.run_in::<f16>(&dnn, &mut peer)?;
        }
        self.run_in::<f32>(&dnn, &mut peer)?;
        peer.finish()
    }

    fn run_in<T: Float<Wide = f32>>(&self, dnn: &Dnn, peer: &mut PyTorch) -> Result<()> {
        let mut problems =
            workload::problems(size_of::<T>(), if self.cpu { CPU_SHRINK } else { 1 });
        problems.retain(|problem| self.selection.includes(&problem.set(), &problem.to_string()));
        let rotations = |problem: &Problem| {
            if self.cpu {
                1
            } else {
                rig::rotations(dnn.stream(), problem.x().len() * size_of::<T>())
            }
        };
        let pitch = |problem: &Problem| problem.x().len().next_multiple_of(256);
        let half =
            problems.iter().map(|problem| rotations(problem) * pitch(problem)).max().unwrap_or(0);
        let mut operands = Operands::<T>::new(dnn, 2 * half)?;
        let title = if self.cpu {
            format!("CPU layers {}", rig::widest_simd())
        } else {
            format!("Layers {}", T::TYPE)
        };
        let mut table = Table::new(&title);

        for problem in &problems {
            let turns = (0..race::calls(rotations(problem))).map(|call| call % rotations(problem));
            let offsets = Vec::from_iter(
                turns.map(|turn| [0, half].map(|start| start + turn * pitch(problem))),
            );
            let samples = pytorch::samples(&problem.result());
            let mut prepare = |problem: &Problem| -> Result<Vec<f64>> {
                let mut request = serde_json::to_value(problem)?;
                for (key, value) in [
                    ("element", json!(T::TYPE.name())),
                    ("pool", json!(2 * half)),
                    ("offsets", json!(offsets)),
                    ("samples", json!(samples)),
                ] {
                    request[key] = value;
                }
                Ok(serde_json::from_str(&peer.ask(&request.to_string())?)?)
            };
            let theirs = prepare(problem)?;
            let traffic = problem.layer.traffic().filter(|_| !self.cpu);
            if traffic.is_some() {
                prepare(&Problem { layer: Layer::Copy, ..*problem })?;
            }

            operands.clear(dnn)?;
            for &at in offsets[..rotations(problem)].iter().rev() {
                operands.call(dnn, &Problem { is_backward: false, ..*problem }, at)?;
            }
            if problem.is_backward {
                operands.call(dnn, problem, offsets[0])?;
            }
            let ours = operands.sample(dnn, problem, &samples)?;
            ensure!(pytorch::agree::<T>(&theirs, &ours), "{problem} differs from PyTorch's");

            let calls = || offsets.iter().try_for_each(|&at| operands.call(dnn, problem, at));
            let [theirs, ours] = peer.race(dnn.stream(), Pace::Thorough, calls)?;
            let (theirs, ours) = (theirs * traffic.unwrap_or(1.0), ours / offsets.len() as f64);
            let times = [(Side::Peer, theirs), (Side::Installed, ours), (Side::Tuned, ours)];
            table.add(&problem.set(), &problem.to_string(), 1, None, &times)?;
        }
        table.summarise();
        Ok(())
    }
}
