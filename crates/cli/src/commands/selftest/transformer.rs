//! The tensor operations and a transformer's layers have no command, so they are run here.

use std::time::Instant;

use anyhow::Result;
use wavelane_dnn::{
    Activation, Binary, BlockFormat, Buffer, Dnn, Dropout, Matrix, MatrixMut, Norm, Order, Pairing,
    QuantizedMatrix, Reduce, Rope, Unary, Vector, bf16, reference,
};
use wavelane_kcache::verify::{Comparison, Coverage, Expected, random};

use crate::report::Report;
use crate::run::Run;

const ROWS: usize = 5;
const WIDTH: usize = 256;

type Call<'a> = &'a dyn Fn(Matrix<'_, f32>, MatrixMut<'_, f32>) -> wavelane_dnn::Result<()>;
/// The right results for a row, from its number and its inputs.
type Right<'a> = &'a dyn Fn(usize, &[f64]) -> Vec<f64>;

struct Cases<'a> {
    dnn: &'a Dnn,
    /// Numbers that bf16 holds exactly.
    inputs: Vec<f32>,
    x: Buffer<f32>,
    reports: Vec<Report>,
}

impl Cases<'_> {
    /// The roundings of each result are those of `f32` at this size.
    fn add(&mut self, op: &str, size: f64, call: Call<'_>, right: Right<'_>) -> Result<()> {
        let wide = Vec::from_iter(self.inputs.iter().copied().map(f64::from));
        let expected =
            Vec::from_iter(wide.chunks(WIDTH).enumerate().flat_map(|(row, x)| right(row, x)));
        let (mut y, start) = (self.dnn.stream().zeros(expected.len())?, Instant::now());
        call(self.x.matrix(ROWS, WIDTH)?, y.matrix_mut(ROWS, expected.len() / ROWS)?)?;
        let (found, time) = (self.dnn.stream().download(&y)?, start.elapsed());
        let comparison = Some(Comparison::of(Vector::from(&found[..]), Coverage::Full, |[i]| {
            Expected::of_sum(expected[i], size, 1)
        }));
        let (op, problem, solver) = (op.to_owned(), "f32".to_owned(), "default".to_owned());
        self.reports.push(Report { op, problem, solver, time, comparison, ..Report::default() });
        Ok(())
    }

    fn operations(&mut self) -> Result<()> {
        let (dnn, places) = (self.dnn, self.dnn.stream().upload(&[7, -1, 7])?);
        let each = |function: fn(f64) -> f64| {
            move |_, x: &[f64]| x.iter().copied().map(function).collect()
        };
        self.add("binary", 1.0, &|x, y| dnn.binary(Binary::Multiply, x, x, y), &each(|x| x * x))?;
        self.add("unary", 1.0, &|x, y| dnn.unary(Unary::Cos, x, y), &each(f64::cos))?;
        self.add("reduce", 0.0, &|x, y| dnn.reduce(Reduce::Max, &[1], x, y), &|_, x| {
            vec![reference::reduce(Reduce::Max, x)]
        })?;
        self.add("gather", 0.0, &|x, y| dnn.gather(1, x, &places, y), &|_, x| {
            vec![x[7], x[WIDTH - 1], x[7]]
        })?;
        let sums = |_, x: &[f64]| vec![0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, x[0] + x[2], x[1]];
        self.add(
            "scatter-add",
            1.0,
            &|x, y| dnn.scatter_add(1, x.narrow(1, ..3)?, &places, y),
            &sums,
        )?;
        let best = |_, x: &[f64]| {
            reference::ranking(Order::Descending, x)[..3].iter().map(|&i| x[i]).collect()
        };
        self.add(
            "top-k",
            0.0,
            &|x, y| {
                dnn.top_k(
                    Order::Descending,
                    1,
                    x,
                    y,
                    dnn.stream().zeros::<u32>(ROWS * 3)?.matrix_mut(ROWS, 3)?,
                )
            },
            &best,
        )
    }

    fn layers(&mut self) -> Result<()> {
        let (dnn, stream, dropout) =
            (self.dnn, self.dnn.stream(), Dropout { probability: 0.5, seed: 1 });
        self.add("layer norm", 4.0, &|x, y| dnn.normalize(Norm::layer(1), x, y), &|_, x| {
            reference::normalize(x, true, 1e-5)
        })?;
        let gated = |_, x: &[f64]| {
            x.iter().map(|&x| reference::activated(Activation::Silu, x) * x).collect()
        };
        self.add("gate", 1.0, &|x, y| dnn.gate(Activation::Silu, x, x, y), &gated)?;
        self.add(
            "masked softmax",
            0.1,
            &|x, y| dnn.masked_softmax(1, 2.0, x, Some(x.into()), y),
            &|_, x| reference::masked_softmax(x, 2.0, x),
        )?;
        let kept = |row, x: &[f64]| {
            (row * WIDTH..)
                .zip(x)
                .map(|(i, x)| if reference::is_dropped(dropout, i as u64) { 0.0 } else { 2.0 * x })
                .collect()
        };
        self.add("dropout", 0.0, &|x, y| dnn.dropout(dropout, x, y), &kept)?;

        let (zeros, angles) = (stream.zeros::<u32>(ROWS)?, [0.5, 2.0]);
        let [cosines, sines] =
            [f64::cos, f64::sin].map(|of| stream.upload(&angles.map(|angle| of(angle) as f32)));
        let (cosines, sines) = (cosines?, sines?);
        let rope = Rope {
            pairing: Pairing::Halves,
            cosines: cosines.matrix(1, 2)?,
            sines: sines.matrix(1, 2)?,
        };
        self.add("rope", 2.0, &|x, y| dnn.rope(rope, &zeros, x, y), &|_, x| {
            reference::rope(Pairing::Halves, x, &angles)
        })?;
        let losses: Call<'_> = &|x, y| {
            dnn.cross_entropy(1, x.batched().permute([1, 2, 0])?, zeros.matrix(ROWS, 1)?, y)
        };
        self.add("cross-entropy", 8.0, losses, &|_, x| vec![reference::cross_entropy(x, 0).0])
    }

    /// The inputs, as weights, times themselves in bf16.
    fn product(&mut self, format: BlockFormat) -> Result<()> {
        let (dnn, blocks) = (self.dnn, format.quantize(&self.inputs)?);
        let (weights, exact) = (
            QuantizedMatrix::upload(dnn.stream(), format, [ROWS, WIDTH], &blocks)?,
            reference::dequantize(format, &blocks),
        );
        let call: Call<'_> = &|x, y| {
            let (mut narrow, mut sums) =
                (dnn.stream().zeros::<bf16>(ROWS * WIDTH)?, dnn.stream().zeros(ROWS * ROWS)?);
            dnn.cast(x, narrow.matrix_mut(ROWS, WIDTH)?)?;
            dnn.linear(narrow.matrix(ROWS, WIDTH)?, &weights, sums.matrix_mut(ROWS, ROWS)?)?;
            dnn.cast(sums.matrix(ROWS, ROWS)?, y)
        };
        let dots = |_, x: &[f64]| {
            exact
                .chunks(WIDTH)
                .map(|row| row.iter().zip(x).map(|(&w, x)| f64::from(w) * x).sum())
                .collect()
        };
        // The largest sums are near 85, where bf16 steps by a half.
        self.add(&format!("linear in {format}"), 0.5 / (8.0 * f64::from(f32::EPSILON)), call, &dots)
    }
}

pub fn reports(run: &Run, is_quick: bool) -> Result<Vec<Report>> {
    let dnn = Dnn::with_options(&run.stream, run.options())?;
    let inputs = Vec::from_iter(random::<bf16>(1).map(bf16::to_f32).take(ROWS * WIDTH));
    let mut cases =
        Cases { dnn: &dnn, x: run.stream.upload(&inputs)?, inputs, reports: Vec::new() };
    cases.product(BlockFormat::Q4_0)?;
    if !is_quick {
        cases.product(BlockFormat::Q8_0)?;
        cases.operations()?;
        cases.layers()?;
    }
    Ok(cases.reports)
}
