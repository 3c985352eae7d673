//! ONNX's node cases for the tensor operations and a transformer's layers.

use wavelane_dnn::{
    Attention, Binary, Buffer, Comparison, Dnn, Dropout, Element, Float, Layout, Norm, Number,
    Order, Pairing, Reduce, Result, Rope, TensorView, TensorViewMut, Unary, bf16, f8e4m3,
    f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f16,
};

use super::{handles, is_slow};
use crate::onnx::{Case, Tensor, cases};

const BINARY: [(&str, Binary); 7] = {
    use Binary::*;
    [
        ("Add", Add),
        ("Sub", Subtract),
        ("Mul", Multiply),
        ("Div", Divide),
        ("Pow", Power),
        ("Max", Max),
        ("Min", Min),
    ]
};
const COMPARISONS: [(&str, Comparison); 5] = {
    use Comparison::*;
    [
        ("Equal", Equal),
        ("Less", Less),
        ("LessOrEqual", LessOrEqual),
        ("Greater", Greater),
        ("GreaterOrEqual", GreaterOrEqual),
    ]
};
const UNARY: [(&str, Unary); 14] = {
    use Unary::*;
    [
        ("Neg", Negate),
        ("Abs", Abs),
        ("Sign", Sign),
        ("Reciprocal", Reciprocal),
        ("Sqrt", Sqrt),
        ("Exp", Exp),
        ("Log", Log),
        ("Sin", Sin),
        ("Cos", Cos),
        ("Tanh", Tanh),
        ("Erf", Erf),
        ("Floor", Floor),
        ("Ceil", Ceil),
        ("Round", Round),
    ]
};
const REDUCTIONS: [(&str, Reduce); 4] = [
    ("ReduceSum", Reduce::Sum),
    ("ReduceMean", Reduce::Mean),
    ("ReduceMax", Reduce::Max),
    ("ReduceMin", Reduce::Min),
];
const OF_NUMBERS: [&str; 7] =
    ["Where", "ArgMax", "ArgMin", "TopK", "Gather", "GatherElements", "ScatterElements"];
const OF_FLOATS: [&str; 7] = [
    "Dropout",
    "LayerNormalization",
    "RMSNormalization",
    "GroupNormalization",
    "RotaryEmbedding",
    "Attention",
    "SoftmaxCrossEntropyLoss",
];
const FLOAT: i32 = 1;
const BOOL: i32 = 9;

/// Evaluates `$body` with `$T` as the type that has ONNX's code, or gives `None`.
macro_rules! with_type {
    (floats $code:expr, $T:ident => $body:expr) => {
        with_type!($code, $T => $body; 1 f32, 10 f16, 11 f64, 16 bf16, 17 f8e4m3, 18 f8e4m3fnuz, 19 f8e5m2, 20 f8e5m2fnuz)
    };
    (numbers $code:expr, $T:ident => $body:expr) => {
        with_type!($code, $T => $body; 1 f32, 2 u8, 3 i8, 6 i32, 7 i64, 9 u8, 10 f16, 11 f64, 12 u32)
    };
    ($code:expr, $T:ident => $body:expr; $($own:literal $type:ty),*) => {
        match $code {
            $($own => { type $T = $type; Some($body) })*
            _ => None,
        }
    };
}

fn shape(tensor: &Tensor) -> Vec<usize> {
    tensor.shape.iter().map(|&extent| extent as usize).collect()
}

/// `None` for a type that we lack.
fn values(tensor: &Tensor) -> Option<Vec<f64>> {
    fn of<T: Element>(tensor: &Tensor) -> Vec<f64> {
        let narrow = Vec::from_iter(
            tensor
                .narrow_values
                .iter()
                .flat_map(|bits| bits.to_le_bytes().into_iter().take(size_of::<T>())),
        );
        let bytes = [&tensor.bytes[..], &narrow].concat();
        bytes
            .chunks(size_of::<T>())
            .map(|bytes| bytemuck::pod_read_unaligned::<T>(bytes).to_c64().re)
            .collect()
    }
    with_type!(numbers tensor.data_type, T => of::<T>(tensor))
        .or_else(|| with_type!(floats tensor.data_type, T => of::<T>(tensor)))
}

fn find<T: Copy>(table: &[(&str, T)], case: &Case) -> Option<T> {
    table.iter().find(|(name, _)| *name == case.node.operator).map(|(_, found)| *found)
}

struct Array<T>(Buffer<T>, Vec<usize>);

impl<T: Element> Array<T> {
    fn new(dnn: &Dnn, values: impl IntoIterator<Item = f64>, shape: Vec<usize>) -> Self {
        Self(
            dnn.stream().upload(&Vec::from_iter(values.into_iter().map(T::from_f64))).unwrap(),
            shape,
        )
    }

    fn of(dnn: &Dnn, tensor: &Tensor) -> Self {
        Self::new(dnn, values(tensor).unwrap(), shape(tensor))
    }

    fn blank(dnn: &Dnn, shape: Vec<usize>) -> Self {
        Self::new(dnn, vec![77.0; shape.iter().product()], shape)
    }

    fn view(&self) -> TensorView<'_, T> {
        TensorView::new(self.0.as_slice(), &self.1).unwrap()
    }

    fn view_mut(&mut self) -> TensorViewMut<'_, T> {
        TensorView::new(self.0.as_slice_mut(), &self.1).unwrap()
    }

    fn values(&self, dnn: &Dnn) -> Vec<f64> {
        dnn.stream().download(&self.0).unwrap().into_iter().map(|value| value.to_c64().re).collect()
    }
}

fn given(case: &Case, index: usize) -> Option<&Tensor> {
    case.inputs.get(index).filter(|tensor| tensor.data_type != 0)
}

fn axis(case: &Case, default: i64) -> usize {
    case.integer("axis", default).rem_euclid(case.inputs[0].shape.len() as i64) as usize
}

fn of_numbers<T: Number>(dnn: &Dnn, case: &Case) -> Result<Vec<Vec<f64>>> {
    let (input, index) = (
        |i: usize| Array::<T>::of(dnn, &case.inputs[i]),
        |i: usize| Array::<i64>::of(dnn, &case.inputs[i]),
    );
    let (mut x, wanted) = (input(0), shape(&case.outputs[0]));
    let (mut y, mut indices) =
        (Array::<T>::blank(dnn, wanted.clone()), Array::<i64>::blank(dnn, wanted.clone()));
    if let Some(operation) = find(&BINARY, case) {
        dnn.cast(x.view(), y.view_mut())?;
        (1..case.inputs.len())
            .try_for_each(|i| dnn.binary_in_place(operation, y.view_mut(), input(i).view()))?;
    } else if let Some(comparison) = find(&COMPARISONS, case) {
        let mut holds = Array::<u8>::blank(dnn, wanted);
        dnn.compare(comparison, x.view(), input(1).view(), holds.view_mut())?;
        return Ok(vec![holds.values(dnn)]);
    } else if let Some(reduce) = find(&REDUCTIONS, case) {
        let named = given(case, 1).and_then(values).unwrap_or_default();
        let mut axes = Vec::from_iter(
            named.into_iter().map(|axis| axis.rem_euclid(x.1.len() as f64) as usize),
        );
        if axes.is_empty() && case.integer("noop_with_empty_axes", 0) == 0 {
            axes.extend(0..x.1.len());
        }
        dnn.reduce(reduce, &axes, x.view(), y.view_mut())?;
    }
    match &*case.node.operator {
        "Where" => dnn.select(
            Array::of(dnn, &case.inputs[0]).view(),
            input(1).view(),
            input(2).view(),
            y.view_mut(),
        )?,
        operator @ ("ArgMax" | "ArgMin") => {
            // The last of equals is the first of the line reversed.
            let (axis, is_last, mut strides) = (
                axis(case, 0),
                case.integer("select_last_index", 0) == 1,
                x.view().strides().to_vec(),
            );
            strides[axis] *= if is_last { -1 } else { 1 };
            let line = TensorView::strided(x.0.as_slice(), &x.1, &strides)?;
            if operator == "ArgMax" {
                dnn.argmax(&[axis], line, indices.view_mut())
            } else {
                dnn.argmin(&[axis], line, indices.view_mut())
            }?;
            let counted = |index| if is_last { x.1[axis] as f64 - 1.0 - index } else { index };
            return Ok(vec![indices.values(dnn).into_iter().map(counted).collect()]);
        }
        "TopK" => {
            let order =
                if case.integer("largest", 1) == 1 { Order::Descending } else { Order::Ascending };
            dnn.top_k(order, axis(case, -1), x.view(), y.view_mut(), indices.view_mut())?;
            return Ok(vec![y.values(dnn), indices.values(dnn)]);
        }
        "Gather" => {
            let (axis, mut chosen) = (axis(case, 0), index(1));
            y.1.clone_from(&x.1);
            y.1[axis] = chosen.0.len();
            chosen.1 =
                (axis..x.1.len()).map(|own| if own == axis { chosen.0.len() } else { 1 }).collect();
            dnn.gather(axis, x.view(), chosen.view(), y.view_mut())?;
        }
        "GatherElements" => dnn.gather(axis(case, 0), x.view(), index(1).view(), y.view_mut())?,
        "ScatterElements" => {
            dnn.scatter_add(axis(case, 0), input(2).view(), index(1).view(), x.view_mut())?;
            y = x;
        }
        _ => {}
    }
    Ok(vec![y.values(dnn)])
}

/// The layout of heads that have four axes, or are joined in three.
fn heads(shape: &[usize], count: i64) -> Layout<4> {
    match *shape {
        [batch, tokens, width] => {
            let size = width / count as usize;
            Layout::strided(
                [batch, count as usize, tokens, size],
                [tokens * width, size, width, 1].map(|it| it as isize),
            )
        }
        _ => Layout::row_major(shape.try_into().unwrap()),
    }
}

fn attention<T: Float>(dnn: &Dnn, case: &Case, y: &mut Array<T>) -> Result<()> {
    let (input, count) =
        (|i: usize| Array::<T>::of(dnn, &case.inputs[i]), |name| case.integer(name, 0));
    let (q, of_q) = (input(0), heads(&shape(&case.inputs[0]), count("q_num_heads")));
    let ([batch, _, queries, _], past) =
        (of_q.shape, given(case, 4).map_or(0, |past| past.shape[2] as usize));
    let [k, v] = [1, 2].map(|i| -> Result<_> {
        let new = heads(&shape(&case.inputs[i]), count("kv_num_heads"));
        let shape = [batch, new.shape[1], past + new.shape[2], new.shape[3]];
        let (mut cache, lengths) = (
            Array::<T>::blank(dnn, shape.into()),
            Array::new(dnn, vec![shape[2] as f64; batch], vec![]),
        );
        if past > 0 {
            dnn.cast(input(i + 3).view(), cache.0.view_mut(shape)?.narrow(2, ..past)?)?;
        }
        dnn.append_to_cache(
            &Attention::new().key_lengths(&lengths.0),
            input(i).0.view(new)?,
            cache.0.view_mut(shape)?,
        )?;
        Ok((cache.0, shape))
    });
    let ((k, of_k), (v, of_v)) = (k?, v?);
    // A mask may be boolean, and shorter than the keys.
    let mask = given(case, 3).map(|mask| {
        let (mut shape, all) = (shape(mask), values(mask).unwrap());
        let width = std::mem::replace(shape.last_mut().unwrap(), of_k[2]);
        let bias = |value: Option<&f64>| {
            value.map_or(f64::NEG_INFINITY, |&it| if mask.data_type == BOOL { it.ln() } else { it })
        };
        Array::<T>::new(
            dnn,
            all.chunks(width).flat_map(|row| (0..of_k[2]).map(|key| bias(row.get(key)))),
            shape,
        )
    });
    // ONNX aligns its causal mask at the first new key.
    let is_causal = count("is_causal") == 1;
    let keys = vec![if is_causal { past + queries } else { of_k[2] } as f64; batch];
    let lengths = Array::new(dnn, given(case, 6).and_then(values).unwrap_or(keys), vec![]);
    let settings = Attention::new()
        .key_lengths(&lengths.0)
        .scale(case.float("scale", (of_k[3] as f64).powf(-0.5)));
    let settings =
        mask.iter().fold(if is_causal { settings.causal() } else { settings }, |settings, mask| {
            settings.mask(mask.view())
        });
    dnn.attention(
        &settings,
        [q.0.view(of_q)?, k.view(of_k)?, v.view(of_v)?],
        y.0.view_mut(heads(&y.1, count("q_num_heads")))?,
    )
}

fn cross_entropy<T: Float>(dnn: &Dnn, case: &Case, x: &Array<T>) -> Result<Vec<f64>> {
    let ignored = case.integer("ignore_index", -1) as f64;
    let labels = Vec::from_iter(
        values(&case.inputs[1])
            .unwrap()
            .into_iter()
            .map(|label| if label == ignored { -100.0 } else { label }),
    );
    let (classes, mut losses) = (
        Array::<i64>::new(dnn, labels.clone(), shape(&case.inputs[1])),
        Array::blank(dnn, shape(&case.inputs[1])),
    );
    dnn.cross_entropy(1, x.view(), classes.view(), losses.view_mut())?;
    let of_class = given(case, 2).and_then(values).unwrap_or(vec![1.0; x.1[1]]);
    let weights =
        labels.iter().map(|&label| if label < 0.0 { 0.0 } else { of_class[label as usize] });
    let weighed =
        losses.values(dnn).into_iter().zip(weights.clone()).map(|(loss, weight)| loss * weight);
    Ok(match case.attribute("reduction").map(|it| &*it.text) {
        Some("none") => weighed.collect(),
        Some("sum") => vec![weighed.sum()],
        _ => vec![weighed.sum::<f64>() / weights.sum::<f64>()],
    })
}

fn of_floats<T: Float>(dnn: &Dnn, case: &Case) -> Result<Vec<Vec<f64>>> {
    let input = |i: usize| Array::<T>::of(dnn, &case.inputs[i]);
    let (x, mut y) = (input(0), Array::<T>::blank(dnn, shape(&case.outputs[0])));
    match &*case.node.operator {
        "Dropout" => dnn.dropout(Dropout { probability: 0.0, seed: 1 }, x.view(), y.view_mut())?,
        "Attention" => attention(dnn, case, &mut y)?,
        "SoftmaxCrossEntropyLoss" => return Ok(vec![cross_entropy(dnn, case, &x)?]),
        "RotaryEmbedding" => {
            let (layout, [cosines, sines]) = (
                heads(&x.1, case.integer("num_heads", 0)),
                [1, 2].map(|i| Array::of(dnn, &case.inputs[i])),
            );
            let ([batch, _, tokens, _], pairs) = (layout.shape, *cosines.1.last().unwrap());
            let counted = (0..batch * tokens).map(|position| position as f64).collect();
            let positions = Array::<i64>::new(
                dnn,
                given(case, 3).and_then(values).unwrap_or(counted),
                vec![batch, 1, tokens],
            );
            let pairing = if case.integer("interleaved", 0) == 1 {
                Pairing::Neighbours
            } else {
                Pairing::Halves
            };
            let table = [cosines.0.len() / pairs, pairs];
            let rope =
                Rope { pairing, cosines: cosines.0.view(table)?, sines: sines.0.view(table)? };
            dnn.rope(rope, positions.view(), x.0.view(layout)?, y.0.view_mut(layout)?)?;
        }
        operator if operator.ends_with("Normalization") => {
            let norm = match operator {
                "GroupNormalization" => Norm::group(case.integer("num_groups", 0) as usize),
                "RMSNormalization" => Norm::rms(x.1.len() - axis(case, -1)),
                _ => Norm::layer(x.1.len() - axis(case, -1)),
            };
            let (scale, shift) = (input(1), given(case, 2).map(|_| input(2)));
            let norm = norm.epsilon(case.float("epsilon", 1e-5)).scale(scale.view());
            dnn.normalize(
                shift.iter().fold(norm, |norm, shift| norm.shift(shift.view())),
                x.view(),
                y.view_mut(),
            )?;
        }
        _ => dnn.unary(find(&UNARY, case).unwrap(), x.view(), y.view_mut())?,
    }
    Ok(vec![y.values(dnn)])
}

fn cast<T: Element>(dnn: &Dnn, case: &Case) -> Option<Result<Vec<Vec<f64>>>> {
    let (source, x) = (&case.inputs[0], Array::<T>::of(dnn, &case.inputs[0]));
    // Going through f64 would have made the infinities of fp8 finite.
    let x = if size_of::<T>() > 1 {
        x
    } else {
        let bytes = Vec::from_iter(
            source.bytes.iter().copied().chain(source.narrow_values.iter().map(|&bits| bits as u8)),
        );
        Array(dnn.stream().upload(bytemuck::cast_slice(&bytes)).unwrap(), x.1)
    };
    with_type!(floats case.outputs[0].data_type, U => {
        let mut y = Array::<U>::blank(dnn, x.1.clone());
        dnn.cast(x.view(), y.view_mut()).map(|()| vec![y.values(dnn)])
    })
}

/// The leading outputs, or `None` if the case has a type or an option that we lack.
fn run(dnn: &Dnn, case: &Case) -> Option<Result<Vec<Vec<f64>>>> {
    let (operator, code) =
        (&*case.node.operator, case.inputs[usize::from(case.node.operator == "Where")].data_type);
    let is_lacking = match operator {
        "Pow" => case.inputs[1].data_type != code,
        // Those that drop anything expect NumPy's random numbers.
        "Dropout" => {
            [1, 2].iter().all(|&i| given(case, i).and_then(values).is_some_and(|it| it[0] != 0.0))
        }
        "Cast" => case.integer("saturate", 1) == 0,
        "ScatterElements" => case.attribute("reduction").is_none_or(|it| it.text != "add"),
        "Attention" => case.float("softcap", 0.0) != 0.0,
        // ONNX's truth values end at one, and our bytes at 255.
        _ => code == BOOL && case.inputs[0].shape.contains(&0),
    };
    match operator {
        _ if is_lacking => None,
        "Cast" => with_type!(floats code, T => cast::<T>(dnn, case))?,
        _ if OF_FLOATS.contains(&operator) || find(&UNARY, case).is_some() => {
            with_type!(code, T => of_floats::<T>(dnn, case); 1 f32, 10 f16)
        }
        _ => with_type!(numbers code, T => of_numbers::<T>(dnn, case)),
    }
}

#[test]
fn every_case_in_our_types_passes() {
    let tabled = BINARY
        .map(|it| it.0)
        .into_iter()
        .chain(COMPARISONS.map(|it| it.0))
        .chain(UNARY.map(|it| it.0))
        .chain(REDUCTIONS.map(|it| it.0));
    let operators = Vec::from_iter(tabled.chain(OF_NUMBERS).chain(OF_FLOATS).chain(["Cast"]));
    let Some(cases) = cases(&["node"], &operators) else { return };
    for dnn in handles(&["gfx942"]) {
        let mut passed = 0;
        for (name, case) in
            cases.iter().filter(|(_, case)| !is_slow(&dnn) || case.inputs[0].data_type == FLOAT)
        {
            let Some(found) = run(&dnn, case) else {
                println!("{name} is left out");
                continue;
            };
            for (output, found) in
                case.outputs.iter().zip(found.unwrap_or_else(|error| panic!("{name}: {error}")))
            {
                // The tolerances of ONNX's own runner. Its attention in f16 rounds every step.
                let relative = if name.starts_with("test_attention") && name.ends_with("fp16") {
                    2e-3
                } else {
                    1e-3
                };
                let is_close = |(expected, found): &(&f64, &f64)| {
                    expected == found
                        || (expected.is_nan() && found.is_nan())
                        || (*expected - *found).abs() <= 1e-7 + relative * expected.abs()
                };
                let expected = values(output).unwrap();
                let wrong = expected.iter().zip(&found).find(|pair| !is_close(pair));
                assert_eq!(
                    (wrong, expected.len()),
                    (None, found.len()),
                    "{name} on {}",
                    dnn.stream().device()
                );
            }
            passed += 1;
        }
        assert_eq!((passed, cases.len()), (if is_slow(&dnn) { 285 } else { 357 }, 455));
    }
}
