//! A transformer's layers against their references, and those against finite differences.

use wavelane_dnn::{
    Activation, Dnn, Dropout, Float, Norm, NormGradients, Pairing, Result, Rope, bf16, f16,
    reference,
};

use super::{
    assert_close, assert_refused, by_line, handles, in_types, layouts, lines, picked, tensor,
    values,
};

#[test]
fn norms_and_their_gradients_match() {
    fn check<T: Float>(dnn: &Dnn) -> Result<()> {
        for (turn, layout) in layouts().into_iter().chain([[70, 4, 8].into()]).enumerate() {
            let (shape @ [batch, channels, width], count) = (layout.shape, layout.len());
            let groups = lines([batch, 2, channels / 2 * width], &[2]);
            let kinds = [
                (Norm::layer(1), true, lines(shape, &[2]), 2),
                (Norm::rms(2), false, lines(shape, &[1, 2]), 2),
                (Norm::group(2), true, groups, 1),
            ];
            for (norm, is_centred, rows, axis) in kinds {
                let ([first, second, dy], scales) =
                    ([1, 2, 3].map(|seed| values::<T>(seed, count)), values::<T>(4, shape[axis]));
                let own = |i: usize| if axis == 2 { i % width } else { i / width % channels };
                let sums = Vec::from_iter(
                    first.iter().zip(&second).map(|(a, b)| T::from_f64(a + b).to_f64()),
                );
                let normal = by_line(&rows, |_, row| {
                    reference::normalize(&picked(&sums, row), is_centred, 0.01)
                });
                let [x, mut residual, gradient, mut y] =
                    [&first[..], &second, &dy, &[]].map(|it| tensor::<T, 3>(dnn, layout, it));
                let scale = tensor::<T, 1>(dnn, [shape[axis]], &scales);
                let (plain, norm) = (
                    norm.epsilon(0.01),
                    norm.epsilon(0.01).scale(scale.view()?).shift(scale.view()?),
                );
                dnn.add_and_normalize(norm, x.view()?, residual.view_mut()?, y.view_mut()?)?;
                assert_close(dnn, &residual, "residual", &sums, 0.0);
                assert_close(
                    dnn,
                    &y,
                    "norm",
                    &Vec::from_iter((0..count).map(|i| (normal[i] + 1.0) * scales[own(i)])),
                    10.0,
                );
                dnn.normalize(plain, residual.view()?, y.view_mut()?)?;
                assert_close(dnn, &y, &format!("plain norm {turn}"), &normal, 3.0);

                let scaled = Vec::from_iter((0..count).map(|i| dy[i] * scales[own(i)]));
                let dx = by_line(&rows, |_, row| {
                    reference::normalize_backward(
                        &picked(&sums, row),
                        &picked(&scaled, row),
                        is_centred,
                        0.01,
                    )
                });
                let [mut of_scale, mut of_shift] =
                    [(); 2].map(|()| tensor::<T::Compute, 1>(dnn, [shape[axis]], &[]));
                let is_whole = is_centred.then_some(());
                let (scale, shift) = (of_scale.view_mut()?.into(), of_shift.view_mut()?.into());
                let gradients = NormGradients {
                    x: y.view_mut()?.into(),
                    scale: is_whole.map(|()| scale),
                    shift: is_whole.map(|()| shift),
                };
                dnn.normalize_backward(norm, residual.view()?, gradient.view()?, gradients)?;
                assert_close(dnn, &y, "dx", &dx, 10.0);
                for (result, power) in
                    [(&of_scale, 1), (&of_shift, 0)].into_iter().filter(|_| is_centred)
                {
                    let mut totals = vec![0.0; shape[axis]];
                    (0..count).for_each(|i| totals[own(i)] += dy[i] * normal[i].powi(power));
                    assert_close(
                        dnn,
                        result,
                        "a parameter's gradient",
                        &totals,
                        (count / shape[axis]) as f64,
                    );
                }
            }
        }
        Ok(())
    }
    in_types!(&["gfx942"], check: f32, f16, bf16, f64);
}

#[test]
fn a_norm_keeps_its_digits_far_from_zero() -> Result<()> {
    for dnn in handles(&["gfx942"]) {
        let inputs = Vec::from_iter((0..5000).map(|i| f64::from(10_000 + i % 3)));
        let (x, mut y) =
            (tensor::<f32, 1>(&dnn, [5000], &inputs), tensor::<f32, 1>(&dnn, [5000], &[]));
        dnn.normalize(Norm::layer(1), x.view()?, y.view_mut()?)?;
        assert_close(&dnn, &y, "norm", &reference::normalize(&inputs, true, 1e-5), 3000.0);
        assert_refused(dnn.normalize(Norm::layer(2), x.view()?, y.view_mut()?), "axes");
        assert_refused(
            dnn.normalize(Norm::rms(1).scale(x.view()?.narrow(0, ..2)?), x.view()?, y.view_mut()?),
            "scale",
        );
    }
    Ok(())
}

#[test]
fn the_references_gradients_are_slopes() {
    let (x, dy) = (values::<f64>(1, 7), values::<f64>(2, 7));
    let assert_slopes = |loss: &dyn Fn(&[f64]) -> f64, gradient: Vec<f64>| {
        for (i, gradient) in gradient.into_iter().enumerate() {
            let moved = |step: f64| {
                loss(&Vec::from_iter((0..7).map(|j| x[j] + if i == j { step } else { 0.0 })))
            };
            assert!(((moved(1e-6) - moved(-1e-6)) / 2e-6 - gradient).abs() < 1e-7);
        }
    };
    for is_centred in [false, true] {
        let loss = |x: &[f64]| {
            reference::normalize(x, is_centred, 0.1).iter().zip(&dy).map(|(y, dy)| y * dy).sum()
        };
        assert_slopes(&loss, reference::normalize_backward(&x, &dy, is_centred, 0.1));
    }
    assert_slopes(&|x| reference::cross_entropy(x, 3).0, reference::cross_entropy(&x, 3).1);
}

#[test]
fn rope_turns_either_pairing_and_back() {
    fn check<T: Float>(dnn: &Dnn) -> Result<()> {
        for (layout, (pairing, pairs)) in layouts().into_iter().zip([
            (Pairing::Halves, 40),
            (Pairing::Neighbours, 260),
            (Pairing::Halves, 1),
            (Pairing::Neighbours, 11),
        ]) {
            let ([tokens, heads, _], inputs, angles) =
                (layout.shape, values::<T>(1, layout.len()), values::<f64>(2, 5 * pairs));
            let places = Vec::from_iter((0..tokens).map(|token| [4.0, 4e9, 2.0][token % 3]));
            let [cosines, sines] = [f64::cos, f64::sin].map(|of| {
                tensor::<T::Compute, 2>(
                    dnn,
                    [5, pairs],
                    &Vec::from_iter(angles.iter().copied().map(of)),
                )
            });
            let (rope, positions) = (
                Rope { pairing, cosines: cosines.view()?, sines: sines.view()? },
                tensor::<u32, 2>(dnn, [tokens, 1], &places),
            );
            let turned = |sign: f64| {
                by_line(&lines(layout.shape, &[2]), |number, line| {
                    let mut head = picked(&inputs, line);
                    let Some(angles) = angles.chunks(pairs).nth(places[number / heads] as usize)
                    else {
                        head[..2 * pairs].fill(0.0);
                        return head;
                    };
                    reference::rope(
                        pairing,
                        &head,
                        &Vec::from_iter(angles.iter().map(|angle| sign * angle)),
                    )
                })
            };
            let (mut x, mut y) =
                (tensor::<T, 3>(dnn, layout, &inputs), tensor::<T, 3>(dnn, layout, &[]));
            dnn.rope_backward(rope, positions.view()?, x.view()?, y.view_mut()?)?;
            assert_close(dnn, &y, "rope_backward", &turned(-1.0), 6.0);
            dnn.rope_in_place(rope, positions.view()?, x.view_mut()?)?;
            assert_close(dnn, &x, "rope", &turned(1.0), 6.0);
        }
        Ok(())
    }
    in_types!(&["gfx942"], check: f32, f16, bf16, f64);
}

#[test]
fn logits_take_masks_and_labels() {
    fn check<T: Float>(dnn: &Dnn) -> Result<()> {
        for (layout, axis) in layouts().into_iter().zip([2, 2, 1, 2]) {
            let (rows, count) = (lines(layout.shape, &[axis]), layout.len());
            let (mut inputs, mut biases) = (values::<T>(1, count), values::<T>(2, count));
            let logits = tensor::<T, 3>(dnn, layout, &inputs);
            let labels =
                Vec::from_iter((0..rows.len()).map(|row| [-100.0, 0.0, 5.0, 9999.0, 3.0][row % 5]));
            let (shape, weights) =
                ([layout.shape[0], layout.shape[3 - axis]], values::<f32>(3, rows.len()));
            let (classes, mut losses, mut y) = (
                tensor::<i32, 2>(dnn, shape, &labels),
                tensor::<T::Compute, 2>(dnn, shape, &[]),
                tensor::<T, 3>(dnn, layout, &[]),
            );
            let entropy = |row: usize| {
                reference::cross_entropy(&picked(&inputs, &rows[row]), labels[row] as i64)
            };
            dnn.cross_entropy(axis, logits.view()?, classes.view()?, losses.view_mut()?)?;
            assert_close(
                dnn,
                &losses,
                "losses",
                &Vec::from_iter((0..rows.len()).map(|row| entropy(row).0)),
                3.0,
            );
            dnn.cross_entropy_backward(
                axis,
                logits.view()?,
                classes.view()?,
                tensor::<T::Compute, 2>(dnn, shape, &weights).view()?,
                y.view_mut()?,
            )?;
            assert_close(
                dnn,
                &y,
                "dlogits",
                &by_line(&rows, |row, _| {
                    entropy(row).1.iter().map(|it| it * weights[row]).collect()
                }),
                3.0,
            );

            rows[1].iter().chain(&rows[2][2..]).for_each(|&hidden| {
                (inputs[hidden], biases[hidden]) = (f64::NAN, f64::NEG_INFINITY)
            });
            let (x, mask) =
                (tensor::<T, 3>(dnn, layout, &inputs), tensor::<T, 3>(dnn, layout.shape, &biases));
            dnn.masked_softmax(axis, 0.5, x.view()?, Some(mask.view()?.into()), y.view_mut()?)?;
            let expected = by_line(&rows, |_, row| {
                reference::masked_softmax(&picked(&inputs, row), 0.5, &picked(&biases, row))
            });
            assert_close(dnn, &y, "masked_softmax", &expected, 0.1);
            if !super::is_slow(dnn) {
                let (kept, mut dx) = (
                    Vec::from_iter(y.values()?.into_iter().map(T::to_f64)),
                    tensor::<T, 3>(dnn, layout, &[]),
                );
                dnn.masked_softmax_backward(axis, 0.5, y.view()?, y.view()?, dx.view_mut()?)?;
                let slopes = |y: Vec<f64>| {
                    y.iter()
                        .map(|own| 0.5 * own * (own - y.iter().map(|it| it * it).sum::<f64>()))
                        .collect()
                };
                assert_close(
                    dnn,
                    &dx,
                    "its gradient",
                    &by_line(&rows, |_, row| slopes(picked(&kept, row))),
                    1.0,
                );
            }
        }
        Ok(())
    }
    in_types!(&["gfx942"], check: f32, f16, bf16, f64);
}

#[test]
fn gates_and_dropout_match() {
    fn check<T: Float>(dnn: &Dnn) -> Result<()> {
        for (layout, activation) in layouts().into_iter().zip([
            Activation::Silu,
            Activation::GeluErf,
            Activation::Relu,
            Activation::Gelu,
        ]) {
            let [gates, inputs, slopes] = [1, 2, 3].map(|seed| values::<T>(seed, layout.len()));
            let [gate, x, dy, mut y, mut dx] =
                [&gates[..], &inputs, &slopes, &[], &[]].map(|it| tensor::<T, 3>(dnn, layout, it));
            let each = |value: &dyn Fn(usize) -> f64| Vec::from_iter((0..layout.len()).map(value));
            let dropout = Dropout { probability: 0.25, seed: 7 };
            dnn.dropout(dropout, x.view()?, y.view_mut()?)?;
            assert_close(
                dnn,
                &y,
                "dropout",
                &each(&|i| {
                    if reference::is_dropped(dropout, i as u64) { 0.0 } else { inputs[i] / 0.75 }
                }),
                0.0,
            );
            if super::is_slow(dnn) && activation != Activation::Silu {
                continue;
            }
            dnn.gate(activation, gate.view()?, x.view()?, y.view_mut()?)?;
            assert_close(
                dnn,
                &y,
                "gate",
                &each(&|i| reference::activated(activation, gates[i]) * inputs[i]),
                1.0,
            );
            dnn.gate_backward(
                activation,
                gate.view()?,
                x.view()?,
                dy.view()?,
                y.view_mut()?,
                dx.view_mut()?,
            )?;
            assert_close(
                dnn,
                &y,
                "dgate",
                &each(&|i| reference::slope(activation, gates[i]) * inputs[i] * slopes[i]),
                9.0,
            );
            assert_close(
                dnn,
                &dx,
                "dx",
                &each(&|i| reference::activated(activation, gates[i]) * slopes[i]),
                1.0,
            );
        }
        Ok(())
    }
    in_types!(&["gfx942"], check: f32, f16, bf16, f64);
    let dropped = (0..100_000)
        .filter(|&i| reference::is_dropped(Dropout { probability: 0.25, seed: 0 }, i))
        .count();
    assert!(dropped.abs_diff(25_000) < 600, "{dropped}");
}
