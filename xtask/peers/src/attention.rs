//! Attention in bf16 beside cuDNN and FlashAttention-2, as PyTorch calls them.

use std::fmt;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;
use wavelane_dnn::{
    Attention, AttentionGradients, AttentionOutcome, Buffer, Dnn, Layout, Policy, bf16,
};

use crate::pytorch::{self, Pace, PyTorch};
use crate::race::{self, Side};
use crate::rig::{self, Selection};
use crate::table::Table;

/// The elements that all inputs are views of.
const POOL: usize = 5 << 26;
/// Both sides round their weights, so they differ by more than a sum's rounding.
const AGREEMENT: f64 = 0.05;

#[derive(clap::Args)]
pub struct Benchmark {
    #[command(flatten)]
    selection: Selection,
}

#[derive(Deserialize)]
struct Workload {
    set: String,
    batch: usize,
    heads: usize,
    kv_heads: usize,
    queries: usize,
    keys: usize,
    head_size: usize,
    causal: u8,
}

impl Workload {
    /// Of q, k, v and o, with the heads interleaved as a projection leaves them.
    fn layouts(&self) -> [Layout<4>; 4] {
        let (own, shared) = ([self.heads, self.queries], [self.kv_heads, self.keys]);
        [own, shared, shared, own].map(|[heads, tokens]| {
            let size = self.head_size;
            let strides = [tokens * heads * size, size, heads * size, 1];
            Layout::strided([self.batch, heads, tokens, size], strides.map(|it| it as isize))
        })
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { batch, heads, kv_heads, queries, keys, head_size, .. } = self;
        let suffix = if self.causal == 1 { " causal" } else { "" };
        write!(f, "b{batch} h{heads}/{kv_heads} {queries}x{keys} d{head_size}{suffix}")
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forward,
    Backward,
}

/// Each result lies in its own buffer, where its like lies among the inputs.
struct Operands {
    inputs: Buffer<bf16>,
    o: Buffer<bf16>,
    gradients: [Buffer<bf16>; 3],
    log_sums: Buffer<f32>,
}

impl Operands {
    fn call(&mut self, dnn: &Dnn, workload: &Workload, pass: Pass, at: [usize; 4]) -> Result<()> {
        let layouts = workload.layouts();
        let [q, k, v, o] = [0, 1, 2, 3].map(|role| layouts[role].shifted(at[role]));
        let inputs = [self.inputs.view(q)?, self.inputs.view(k)?, self.inputs.view(v)?];
        let rows = Layout::row_major([workload.batch, workload.heads, workload.queries]);
        let rows = rows.shifted(at[0] / workload.head_size);
        let attention = Attention::new();
        let attention = if workload.causal == 1 { &attention.causal() } else { &attention };
        if pass == Pass::Forward {
            let (o, log_sums) = (self.o.view_mut(o)?, self.log_sums.view_mut(rows)?);
            return Ok(dnn.attention_for_training(attention, inputs, o, log_sums)?);
        }
        let outcome = AttentionOutcome { o: self.o.view(o)?, log_sums: self.log_sums.view(rows)? };
        let [dq, dk, dv] = &mut self.gradients;
        let gradients =
            AttentionGradients { q: dq.view_mut(q)?, k: dk.view_mut(k)?, v: dv.view_mut(v)? };
        Ok(dnn.attention_backward(attention, inputs, outcome, self.inputs.view(o)?, gradients)?)
    }
}

impl Benchmark {
    pub fn run(&self) -> Result<()> {
        let stream = rig::open()?;
        let dnn = Dnn::new(&stream)?.with_policy(self.selection.narrowed(Policy::new()));
        let mut peer = PyTorch::start("python3", include_str!("../attention.py"), "cuda")?;
        println!("{}", peer.answer()?);
        let mut operands = Operands {
            inputs: stream.upload(&pytorch::inputs(POOL))?,
            o: stream.zeros(POOL)?,
            gradients: [stream.zeros(POOL)?, stream.zeros(POOL)?, stream.zeros(POOL)?],
            log_sums: stream.zeros(POOL / 16)?,
        };
        let list = include_bytes!("../workloads/attention.csv");
        let workloads: Vec<Workload> =
            csv::Reader::from_reader(&list[..]).deserialize().collect::<Result<_, _>>()?;
        for (pass, name) in [(Pass::Forward, "forward"), (Pass::Backward, "backward")] {
            let mut table = Table::new(&format!("Attention {name}{}", self.selection.suffix()));
            for workload in &workloads {
                if (pass == Pass::Forward || workload.set == "train")
                    && self.selection.includes(&workload.set, &format!("{workload} {name}"))
                {
                    let times = self.race(&dnn, &mut peer, &mut operands, workload, pass)?;
                    table.add(&workload.set, &workload.to_string(), 1, None, &times)?;
                }
            }
            table.summarise();
        }
        peer.finish()
    }

    fn race(
        &self,
        dnn: &Dnn,
        peer: &mut PyTorch,
        operands: &mut Operands,
        workload: &Workload,
        pass: Pass,
    ) -> Result<Vec<(Side, f64)>> {
        let (stream, layouts) = (dnn.stream(), workload.layouts());
        let [q, k, v, o] = layouts.map(|layout| layout.span().next_multiple_of(256));
        let pitch = q + k + v + o;
        let rotations = rig::rotations(stream, pitch * size_of::<bf16>());
        let offsets = Vec::from_iter(
            (0..race::calls(rotations))
                .map(|call| [0, q, q + k, q + k + v].map(|at| call % rotations * pitch + at)),
        );
        for &at in &offsets[..rotations] {
            operands.call(dnn, workload, Pass::Forward, at)?;
        }
        operands.call(dnn, workload, pass, offsets[0])?;
        let samples = pytorch::samples(&layouts[0]);
        let ours = match pass {
            Pass::Forward => {
                pytorch::sampled(stream, &operands.o, &layouts[3].shifted(offsets[0][3]), &samples)
            }
            Pass::Backward => {
                pytorch::sampled(stream, &operands.gradients[0], &layouts[0], &samples)
            }
        }?;

        let mut times = Vec::new();
        // Neither of FlashAttention-2 and our other kernels has Hopper's instructions.
        let kernels = ["FlashAttention-2", "cuDNN"];
        for kernel in &kernels[..if self.selection.without_hopper { 1 } else { 2 }] {
            let request = json!({
                "kernel": kernel,
                "is_causal": workload.causal == 1,
                "is_backward": pass == Pass::Backward,
                "pool": operands.inputs.len(),
                "layouts": layouts.map(|it| (it.shape.to_vec(), it.strides.to_vec())),
                "offsets": offsets,
                "samples": samples,
            });
            let theirs: Vec<f64> = serde_json::from_str(&peer.ask(&request.to_string())?)?;
            let largest = theirs.iter().fold(0.0, |size, value| value.abs().max(size));
            let agrees =
                theirs.iter().zip(&ours).all(|(a, b)| (a - b).abs() <= AGREEMENT * largest);
            ensure!(agrees, "{workload} differs from {kernel}'s");

            let calls =
                || offsets.iter().try_for_each(|&at| operands.call(dnn, workload, pass, at));
            let [theirs, ours] = peer.race(stream, Pace::Thorough, calls)?;
            let ours = ours / offsets.len() as f64;
            times.extend([(Side::Peer, theirs), (Side::Installed, ours), (Side::Tuned, ours)]);
        }
        Ok(times)
    }
}
