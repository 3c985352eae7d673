//! Problems that a seed draws, beside the libraries that PyTorch calls. No tuning record is read.

mod draw;

use std::fmt::Display;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use serde_json::{Value, json};
use wavelane_blas::{Blas, Epilogue, SummedInto};
use wavelane_dnn::{Direction, Dnn, Float, Operand, Policy, Problem};
use wavelane_hal::{
    Buffer, Device, Element, Layout, Stream, View, ViewMut, bf16, c32, c64, f8e4m3, f16,
};
use wavelane_kcache::select::Explanation;

use crate::pytorch::{self, Pace, PyTorch};
use crate::race::{self, Side};
use crate::rig::{self, Selection};
use crate::table::Table;
use draw::{Draw, MOST_ELEMENTS, Product};

/// Operands start as if each had been allocated by itself.
const ALIGNMENT: usize = 256;
/// More would only make the graphs of the smallest problems long.
const MOST_ROTATIONS: usize = 256;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Operation {
    Gemm,
    Conv,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Type {
    F16,
    Bf16,
    F32,
    F64,
    C32,
    C64,
    I8,
}

#[derive(clap::Args)]
pub struct Benchmark {
    operation: Operation,
    #[arg(long)]
    seed: u64,
    /// The problems in each type
    #[arg(long, default_value_t = 100)]
    count: usize,
    #[arg(long = "type", value_delimiter = ',', default_value = "f32")]
    types: Vec<Type>,
    /// Runs smaller problems on the CPU
    #[arg(long)]
    cpu: bool,
    /// Takes fewer turns, for finding what is slow
    #[arg(long)]
    brief: bool,
    /// A Python that has PyTorch
    #[arg(long, default_value = "python3")]
    python: String,
    #[command(flatten)]
    selection: Selection,
}

impl Benchmark {
    pub fn run(&self) -> Result<()> {
        let stream = if self.cpu { Device::cpu().stream()? } else { rig::open()? };
        let device = if self.cpu { "cpu" } else { "cuda" };
        let mut peer = PyTorch::start(&self.python, include_str!("../../sweep.py"), device)?;
        println!("{}", peer.answer()?);
        // The peer may be the one that is wrong, so the later types still run.
        let mut outcome = Ok(());
        for element in &self.types {
            let sweep = match (self.operation, element) {
                (Operation::Gemm, Type::F16) => Self::products::<f16, f16>,
                (Operation::Gemm, Type::Bf16) => Self::products::<bf16, bf16>,
                (Operation::Gemm, Type::F32) => Self::products::<f32, f32>,
                (Operation::Gemm, Type::F64) => Self::products::<f64, f64>,
                (Operation::Gemm, Type::C32) => Self::products::<c32, c32>,
                (Operation::Gemm, Type::C64) => Self::products::<c64, c64>,
                (Operation::Gemm, Type::I8) => Self::products::<i8, i32>,
                (Operation::Conv, Type::F16) => Self::layers::<f16>,
                (Operation::Conv, Type::Bf16) => Self::layers::<bf16>,
                (Operation::Conv, Type::F32) => Self::layers::<f32>,
                (Operation::Conv, Type::F64) => Self::layers::<f64>,
                (Operation::Conv, _) => anyhow::bail!("convolutions are swept in real floats"),
            };
            outcome = outcome.and(sweep(self, &stream, &mut peer));
        }
        outcome.and(peer.finish())
    }

    fn pace(&self) -> Pace {
        if self.brief { Pace::Brief } else { Pace::Thorough }
    }

    /// Compiles what it enters.
    fn field<H>(
        &self,
        handle: impl Fn(Policy) -> H,
        explain: impl Fn(&H) -> Explanation,
    ) -> Field<H> {
        let policy = Policy::new().user_records(false).installed_records(false);
        let policy = self.selection.narrowed(policy);
        let installed = handle(policy.clone());
        let explanation = explain(&installed);
        let others = self.selection.extra_solvers(&explanation).into_iter().filter_map(|name| {
            let only = handle(policy.clone().only(&name));
            let estimate = explanation.considered.iter().find(|it| it.solver == name)?.estimate?;
            explain(&only).chosen().is_some().then(|| (Side::solver(&name, estimate), only))
        });
        let (chosen, others) = (explanation.chosen().map(str::to_owned), others.collect());
        Field { installed, chosen, others }
    }

    fn table(&self, title: impl Display) -> Table {
        let place = if self.cpu { rig::widest_simd() } else { "GPU" };
        Table::new(&format!("{title} {place} seed {}{}", self.seed, self.selection.suffix()))
    }

    fn products<T: SummedInto<U>, U: Element>(
        &self,
        stream: &Stream,
        peer: &mut PyTorch,
    ) -> Result<()> {
        let blas = Blas::new(stream)?;
        let mut draw = Draw::new(self.seed, self.cpu);
        let next = if size_of::<T>() == 1 { Draw::product_of_bytes } else { Draw::product };
        let mut products = Vec::from_iter((0..self.count).map(|_| next(&mut draw)));
        products.retain(|product| self.selection.includes("", &product.to_string()));

        let (mut track, mut table) = (
            Track::<T, U>::new(stream, peer, self.pace())?,
            self.table(format!("GEMM {}", T::TYPE)),
        );
        let [one, zero] = [1.0, 0.0].map(T::Compute::from_f64);
        let call = |blas: &Blas, [a, b]: [View<'_, T, 3>; 2], c: ViewMut<'_, U, 3>| {
            Ok(blas.gemm_ex::<T, U>(one, a, b, zero, c, Epilogue::new())?)
        };
        // Compiles on all cores.
        let fields = products.par_iter().map(|product| {
            let [a, b, c] = product.layouts();
            let problem = wavelane_blas::Problem::gemm::<T, U>(a, b, c)?;
            Ok(self.field(|policy| blas.with_policy(policy), |blas| blas.explain(&problem)))
        });
        for (product, field) in products.iter().zip(fields.collect::<Result<Vec<_>>>()?) {
            let request = json!({"layer": null});
            let times =
                track.race(product, request, product.layouts(), ([0, 1], 2), &field, call)?;
            let Some(times) = times else { continue };
            table.add("all", &product.to_string(), 1, field.chosen.as_deref(), &times)?;
        }
        table.summarise();
        track.finish()
    }

    fn layers<T: Float + Operand<Output = T>>(
        &self,
        stream: &Stream,
        peer: &mut PyTorch,
    ) -> Result<()> {
        let (dnn, mut draw) = (Dnn::new(stream)?, Draw::new(self.seed, self.cpu));
        let drawn = (0..self.count).map(|_| draw.layer());
        let mut layers = Vec::from_iter(drawn.filter_map(|it| Some((it.layouts()?, it))));
        layers.sort_by_key(|(_, layer)| layer.layout_name());

        let mut track = Track::<T, T>::new(stream, peer, self.pace())?;
        for (number, name) in ["forward", "data", "weights"].into_iter().enumerate() {
            let direction = Direction::ALL[number];
            let is_wanted = |(_, it): &&(_, draw::Layer)| {
                self.selection.includes(name, &format!("{it} {}", it.layout_name()))
            };
            let layers = Vec::from_iter(layers.iter().filter(is_wanted));
            let fields = layers.par_iter().map(|&&([x, w, y], ref layer)| {
                let problem = Problem::new::<T, 5>(direction, &layer.convolution(), x, w, y)?;
                Ok(self.field(|policy| dnn.with_policy(policy), |dnn| dnn.explain(&problem)))
            });
            let fields = fields.collect::<Result<Vec<_>>>()?;
            let mut table = self.table(format!("Convolution {name} {}", T::TYPE));
            for ((layouts, layer), field) in layers.into_iter().zip(fields) {
                let convolution = &layer.convolution();
                let call = |dnn: &Dnn, [a, b]: [View<'_, T, 5>; 2], result: ViewMut<'_, T, 5>| {
                    Ok(match direction {
                        Direction::Forward => dnn.forward(convolution, a, b, result),
                        Direction::BackwardData => dnn.backward_data(convolution, a, b, result),
                        Direction::BackwardWeights => {
                            dnn.backward_weights(convolution, a, b, result)
                        }
                    }?)
                };
                let request = json!({"layer": layer, "direction": number});
                let times = track.race(
                    layer,
                    request,
                    *layouts,
                    direction.arrange([0, 1, 2]),
                    &field,
                    call,
                )?;
                let Some(times) = times else { continue };
                table.add(
                    layer.layout_name(),
                    &layer.to_string(),
                    1,
                    field.chosen.as_deref(),
                    &times,
                )?;
            }
            table.summarise();
        }
        track.finish()
    }
}

/// The linear layers of Llama-3-8B, from e4m3 with a scale for each tensor to bf16.
pub fn fp8() -> Result<()> {
    let (stream, script) = (rig::open()?, include_str!("../../sweep.py"));
    let mut peer = PyTorch::start("python3", script, "cuda")?;
    println!("{}", peer.answer()?);
    let (blas, scale) = (Blas::new(&stream)?, stream.upload(&[1f32])?);
    let epilogue = Epilogue::new().scale_per_row(&scale).scale_per_column(&scale);
    let mut track = Track::<f8e4m3, bf16>::new(&stream, &mut peer, Pace::Thorough)?;
    let mut table = Table::new("GEMM fp8");
    for [outputs, inputs] in [[4096, 4096], [14336, 4096], [4096, 14336]] {
        for tokens in [1, 16, 128, 4096] {
            let product = Product::linear([outputs, tokens, inputs]);
            let layouts @ [a, b, c] = product.layouts();
            let explanation = blas.explain(&wavelane_blas::Problem::gemm::<f8e4m3, bf16>(a, b, c)?);
            let field = Field { installed: &blas, chosen: None, others: Vec::new() };
            let times = track.race(
                &product,
                json!({"layer": null}),
                layouts,
                ([0, 1], 2),
                &field,
                |blas, [a, b], c| Ok(blas.gemm_ex::<f8e4m3, bf16>(1.0, a, b, 0.0, c, epilogue)?),
            )?;
            let Some(times) = times else { continue };
            table.add("all", &product.to_string(), 1, explanation.chosen(), &times)?;
        }
    }
    table.summarise();
    track.finish()?;
    peer.finish()
}

/// Our handles for one problem.
struct Field<H> {
    installed: H,
    /// The solver that it takes.
    chosen: Option<String>,
    /// Each is held to one solver.
    others: Vec<(Side, H)>,
}

/// The peer, and the memory that every problem's tensors are views of.
struct Track<'a, T, U> {
    stream: &'a Stream,
    peer: &'a mut PyTorch,
    pace: Pace,
    inputs: Buffer<T>,
    outputs: Buffer<U>,
    disagreements: usize,
}

impl<'a, T: Element, U: Element> Track<'a, T, U> {
    fn new(stream: &'a Stream, peer: &'a mut PyTorch, pace: Pace) -> Result<Self> {
        let count = if stream.device().is_cpu() { MOST_ELEMENTS / 4 } else { 4 * MOST_ELEMENTS };
        let (inputs, outputs) = (stream.upload(&pytorch::inputs(count))?, stream.zeros(count)?);
        Ok(Self { stream, peer, pace, inputs, outputs, disagreements: 0 })
    }

    fn finish(self) -> Result<()> {
        ensure!(self.disagreements == 0, "{} results differ from PyTorch's", self.disagreements);
        Ok(())
    }

    /// Checks both sides against each other, and times them. `roles` says which of the layouts are
    /// the inputs', and which is the result's.
    fn race<H, const N: usize>(
        &mut self,
        name: impl Display,
        mut request: Value,
        layouts: [Layout<N>; 3],
        (inputs, result): ([usize; 2], usize),
        field: &Field<H>,
        call: impl Fn(&H, [View<'_, T, N>; 2], ViewMut<'_, U, N>) -> Result<()>,
    ) -> Result<Option<Vec<(Side, f64)>>> {
        let [a, b, c] = layouts.map(|layout| layout.span().next_multiple_of(ALIGNMENT));
        let (pitch, is_cpu) = (a + b + c, self.stream.device().is_cpu());
        let wanted = if is_cpu { 1 } else { rig::rotations(self.stream, pitch * size_of::<T>()) };
        let rotations = wanted.min(self.inputs.len() / pitch).min(MOST_ROTATIONS);
        let turns = (0..if is_cpu { 1 } else { race::calls(rotations) }).map(|it| it % rotations);
        let offsets = Vec::from_iter(turns.map(|turn| [0, a, a + b].map(|at| turn * pitch + at)));

        let samples = pytorch::samples(&layouts[result]);
        request["element"] = T::TYPE.name().into();
        request["pool"] = self.inputs.len().into();
        request["layouts"] = json!(layouts.map(|it| (it.shape.to_vec(), it.strides.to_vec())));
        (request["offsets"], request["samples"]) = (json!(offsets), json!(samples));
        let answer: Option<Vec<f64>> = serde_json::from_str(&self.peer.ask(&request.to_string())?)?;
        let Some(theirs) = answer else {
            println!("{name} is left out, since the peer does not take it");
            return Ok(None);
        };

        let placed = |at: &[usize; 3], role: usize| layouts[role].shifted(at[role]);
        let call = |handle: &H, outputs: &mut Buffer<U>, at| {
            let [a, b] = inputs.map(|role| self.inputs.view(placed(at, role)));
            call(handle, [a?, b?], outputs.view_mut(placed(at, result))?)
        };
        for handle in [&field.installed].into_iter().chain(field.others.iter().map(|it| &it.1)) {
            self.stream.fill_zero(self.outputs.slice_mut(..pitch)?)?;
            call(handle, &mut self.outputs, &offsets[0])?;
            let first = placed(&offsets[0], result);
            let ours = pytorch::sampled(self.stream, &self.outputs, &first, &samples)?;
            if !pytorch::agree::<U>(&theirs, &ours) {
                let pairs = theirs.iter().zip(&ours);
                let furthest = pairs.max_by(|a, b| (a.0 - a.1).abs().total_cmp(&(b.0 - b.1).abs()));
                println!("{name} differs: PyTorch's result and ours are {furthest:?}");
                self.disagreements += 1;
            }
        }

        let mut time = |handle: &H, pace| {
            let calls = || offsets.iter().try_for_each(|at| call(handle, &mut self.outputs, at));
            let [theirs, ours] = self.peer.race(self.stream, pace, calls)?;
            anyhow::Ok([theirs, ours / offsets.len() as f64])
        };
        let [theirs, ours] = time(&field.installed, self.pace)?;
        let mut times = vec![(Side::Peer, theirs), (Side::Installed, ours), (Side::Tuned, ours)];
        for (side, handle) in &field.others {
            let [_, ours] = time(handle, Pace::Brief)?;
            times.extend([(Side::Tuned, ours), (side.clone(), ours)]);
        }
        Ok(Some(times))
    }
}
