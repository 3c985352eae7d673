//! The `attention` command.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use wavelane_dnn::reference::AttentionSums;
use wavelane_dnn::{
    Attention, AttentionGradients, AttentionOutcome, Dnn, Float, Layout, Slice, Vector, bf16, f16,
};
use wavelane_kcache::median_time;
use wavelane_kcache::verify::{Comparison, Coverage, Expected, Specimen};

use super::SAMPLES;
use crate::files::Ending;
use crate::report::Report;
use crate::run::{Common, Run};

/// The outputs in a sample. They are whole heads, since one costs the reference as much as its head.
const SAMPLED: usize = 4096;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Precision {
    F16,
    Bf16,
    F32,
}

#[derive(clap::Args)]
pub struct Call {
    /// The element type
    #[arg(long = "type", value_enum, default_value = "bf16", ignore_case = true)]
    precision: Precision,
    /// The sequences
    #[arg(long, default_value = "1")]
    batch: NonZeroUsize,
    /// The heads of the queries
    #[arg(long, default_value = "8")]
    heads: NonZeroUsize,
    /// The heads of the keys and values [default: --heads]
    #[arg(long)]
    kv_heads: Option<NonZeroUsize>,
    /// The queries of a sequence
    #[arg(long, default_value = "256")]
    queries: NonZeroUsize,
    /// The keys of a sequence [default: --queries]
    #[arg(long)]
    keys: Option<NonZeroUsize>,
    /// The elements of a head, up to 256
    #[arg(long, default_value = "64")]
    head_size: NonZeroUsize,
    /// Query i sees the keys up to i + keys − queries
    #[arg(long)]
    causal: bool,
    /// As --causal, but each query sees only the last W of those
    #[arg(long, value_name = "W")]
    window: Option<NonZeroUsize>,
    /// Also computes the gradients of q, k and v
    #[arg(long)]
    backward: bool,
    #[command(flatten)]
    common: Common,
}

/// A result's name, and the right values of each of its heads.
type Checked<'a, T> = (&'a str, &'a Specimen<T, 4>, &'a dyn Fn([usize; 3]) -> Vec<Expected>);

/// Checks some results as one, and saves them.
fn collect<T: Float>(run: &Run, results: &[Checked<'_, T>]) -> Result<Option<Comparison>> {
    let (mut found, mut expected, mut all) = (Vec::new(), Vec::new(), Vec::new());
    for (_, result, head_at) in
        results.iter().filter(|_| run.coverage().is_some() || run.saves_results())
    {
        let ([outer @ .., size], values) = (result.layout().shape, result.values()?);
        let heads = Layout::row_major(outer);
        let step =
            if run.coverage() == Some(Coverage::Full) { 1 } else { (values.len() / SAMPLED) | 1 };
        let numbers = (0..heads.len() - 1).step_by(step).chain([heads.len() - 1]);
        for number in numbers.filter(|_| run.coverage().is_some()) {
            found.extend(&values[number * size..][..size]);
            expected.extend(head_at(heads.nth_index(number)));
        }
        all.push(values);
    }
    let compare =
        |_| Comparison::of(Vector::<T>::from(&found[..]), Coverage::Full, |[i]| expected[i]);
    let comparison = run.coverage().map(compare);
    for ((name, result, _), values) in results.iter().zip(all) {
        run.save(name, &result.layout().shape, Ending::of(&comparison), || Ok(values))?;
    }
    Ok(comparison)
}

impl Call {
    pub fn run(self) -> Result<bool> {
        let run = self.common.clone().open()?;
        ensure!(
            run.tuning_budget.is_none(),
            "--tune does not apply: attention has one kernel for each shape"
        );
        self.run_on(&run)
    }

    /// Follows the options of `run` instead of the command's own.
    pub fn run_on(&self, run: &Run) -> Result<bool> {
        match self.precision {
            Precision::F16 => self.attend::<f16>(run),
            Precision::Bf16 => self.attend::<bf16>(run),
            Precision::F32 => self.attend::<f32>(run),
        }
    }

    /// Those of q and of k.
    fn shapes(&self) -> [[usize; 4]; 2] {
        let (kv_heads, keys) =
            (self.kv_heads.unwrap_or(self.heads), self.keys.unwrap_or(self.queries));
        [[self.heads, self.queries], [kv_heads, keys]].map(|[heads, tokens]| {
            [self.batch, heads, tokens, self.head_size].map(NonZeroUsize::get)
        })
    }

    /// Those of the two products, over the keys that each query sees.
    fn flops(&self) -> f64 {
        let [[batch, heads, queries, size], [.., keys, _]] = self.shapes();
        let is_causal = self.causal || self.window.is_some();
        let seen = |later: usize| {
            if is_causal {
                keys.saturating_sub(later).min(self.window.map_or(keys, NonZeroUsize::get))
            } else {
                keys
            }
        };
        4.0 * (batch * heads * size) as f64
            * (0..queries).map(|later| seen(later) as f64).sum::<f64>()
    }

    fn attend<T: Float>(&self, run: &Run) -> Result<bool> {
        let (dnn, [of_q, of_k]) = (Dnn::with_options(&run.stream, run.options())?, self.shapes());
        let attention = match self.window {
            Some(window) => Attention::new().window(window.get()),
            None if self.causal => Attention::new().causal(),
            None => Attention::new(),
        };
        // Repeats of one element stand in for the inputs, so that bad sizes are refused at once.
        let one = run.stream.zeros::<T>(1)?;
        let [q, k] = [of_q, of_k].map(|shape| one.view(Layout::strided(shape, [0; 4])));
        dnn.attention_solver(&attention, [q?, k.clone()?, k?])?;

        let input = |name, shape: [usize; 4]| run.input::<T, 4>(name, shape.into(), &shape);
        let output =
            |name, shape: [usize; 4]| run.output::<T, 4>(name, shape.into(), &shape, false);
        let (q, k, v, mut o) =
            (input("q", of_q)?, input("k", of_k)?, input("v", of_k)?, output("o", of_q)?);
        let d_o = self.backward.then(|| input("do", of_q)).transpose()?;
        let (inputs, rows @ [batch, heads, queries]) =
            ([q.view()?, k.view()?, v.view()?], [of_q[0], of_q[1], of_q[2]]);
        let (sums, mut log_sums) = (
            AttentionSums { attention, inputs: [q.initial()?, k.initial()?, v.initial()?] },
            run.stream.zeros(batch * heads * queries)?,
        );
        let report = |op: &str, flops, time, comparison| -> Result<_> {
            let [q, k] = [of_q, of_k].map(|shape| shape.map(|extent| extent.to_string()).join("×"));
            let (problem, solver) = (
                format!("{} {q} over {k}", T::TYPE),
                dnn.attention_solver(&attention, inputs)?.to_owned(),
            );
            Ok(Report {
                op: op.to_owned(),
                problem,
                solver,
                time,
                flops: Some(flops),
                comparison,
                ..Report::default()
            })
        };

        let time = median_time(&run.stream, SAMPLES, || {
            dnn.attention_for_training(&attention, inputs, o.view_mut()?, log_sums.view_mut(rows)?)
        })?;
        let comparison = collect(run, &[("o", &o, &|row| sums.output(row).0)])?;
        let passed = run.publish(report("attention-forward", self.flops(), time, comparison)?)?;
        let Some(d_o) = d_o else { return Ok(passed) };

        let (mut dq, mut dk, mut dv) =
            (output("dq", of_q)?, output("dk", of_k)?, output("dv", of_k)?);
        let outcome = AttentionOutcome { o: o.view()?, log_sums: log_sums.view(rows)? };
        let time = median_time(&run.stream, SAMPLES, || {
            let gradients =
                AttentionGradients { q: dq.view_mut()?, k: dk.view_mut()?, v: dv.view_mut()? };
            dnn.attention_backward(&attention, inputs, outcome, d_o.view()?, gradients)
        })?;
        let (o, log_sums, d_o) = (o.values()?, run.stream.download(&log_sums)?, d_o.initial()?);
        let outcome = AttentionOutcome {
            o: Slice::from(&o[..]).view(of_q)?,
            log_sums: Slice::from(&log_sums[..]).view(rows)?,
        };
        let of_key =
            |which: usize, key| std::mem::take(&mut sums.key_gradients(&outcome, &d_o, key)[which]);
        let comparison = collect(
            run,
            &[
                ("dq", &dq, &|row| sums.query_gradient(&outcome, &d_o, row)),
                ("dk", &dk, &|key| of_key(0, key)),
                ("dv", &dv, &|key| of_key(1, key)),
            ],
        )?;
        Ok(run.publish(report("attention-backward", 2.5 * self.flops(), time, comparison)?)?
            && passed)
    }
}
