//! The tensor operations against their references.

use wavelane_dnn::{
    Binary, Comparison, Dnn, Element, Float, Layout, Number, Order, Reduce, Result, TensorView,
    Unary, bf16, c32, c64, f8e4m3, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f16, reference,
};

use super::{
    assert_close, assert_refused, handles, in_types, is_slow, layouts, lines, picked, tensor,
    values,
};

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;

fn with_corners<T: Element>(mut values: Vec<f64>, first: usize) -> Vec<f64> {
    if T::EPSILON > 0.0 {
        values[first..first + 6].copy_from_slice(&[NAN, INFINITY, -INFINITY, 0.0, 1.0, -2.0]);
    }
    values
}

#[test]
fn arithmetic_broadcasts_at_any_strides() {
    fn check<T: Number>(dnn: &Dnn) -> Result<()> {
        use {Binary::*, Comparison::*};
        for layout in layouts() {
            let (count, width) = (layout.len(), layout.shape[2]);
            let (first, second) = (
                with_corners::<T>(values::<T>(1, count), 0),
                with_corners::<T>(values::<T>(2, width), 3),
            );
            let (a, b) =
                (tensor::<T, 3>(dnn, layout, &first), tensor::<T, 1>(dnn, [width], &second));
            let each = |value: &dyn Fn(f64, f64) -> f64| {
                Vec::from_iter((0..count).map(|i| value(first[i], second[i % width])))
            };
            let (mut y, mut holds) =
                (tensor::<T, 3>(dnn, layout, &[]), tensor::<u8, 3>(dnn, layout.shape, &[]));
            for operation in [Add, Subtract, Multiply, Divide, Power, Max, Min] {
                let is_unsigned = T::from_f64(-1.0).to_c64().re > 0.0;
                if is_unsigned && matches!(operation, Multiply | Power) {
                    continue;
                }
                let expected = each(&|a, b| match reference::binary(operation, a, b) {
                    value if T::EPSILON == 0.0 && !value.is_finite() => 0.0,
                    value => value,
                });
                dnn.binary(operation, a.view()?, b.view()?, y.view_mut()?)?;
                assert_close(dnn, &y, &format!("{operation:?}"), &expected, 0.0);
            }
            for comparison in [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual] {
                dnn.compare(comparison, a.view()?, b.view()?, holds.view_mut()?)?;
                assert_close(
                    dnn,
                    &holds,
                    &format!("{comparison:?}"),
                    &each(&|a, b| reference::compare(comparison, a, b).into()),
                    0.0,
                );
            }
            dnn.select(holds.view()?, a.view()?, b.view()?, y.view_mut()?)?;
            assert_close(dnn, &y, "select", &each(&|a, b| if a >= b { a } else { b }), 0.0);
            dnn.fill(T::from_f64(3.0), y.view_mut()?)?;
            dnn.binary_in_place(Add, y.view_mut()?, a.view()?)?;
            assert_close(dnn, &y, "in place", &each(&|a, _| a + 3.0), 0.0);
        }
        Ok(())
    }
    in_types!(&["gfx942"], check: f32, f16, bf16, f64, i8, u8, i32, u32, i64);
}

#[test]
fn the_elementary_functions_hold_for_any_argument() {
    fn check<T: Float>(dnn: &Dnn) -> Result<()> {
        use Unary::*;
        let mut inputs = with_corners::<T>(values::<T>(1, 1500), 0);
        inputs.iter_mut().skip(500).zip(-400..).for_each(|(x, power)| *x *= 2f64.powi(power));
        inputs.extend([
            0.5,
            1.5,
            -2.5,
            std::f64::consts::PI,
            1e22,
            6_381_956_970_095_103.0 * 2f64.powi(797),
            1e308,
        ]);
        inputs.iter_mut().for_each(|x| *x = T::from_f64(*x).to_f64());
        let (x, mut y) = (
            tensor::<T, 1>(dnn, [inputs.len()], &inputs),
            tensor::<T, 1>(dnn, [inputs.len()], &[]),
        );
        for function in [
            Negate,
            Abs,
            Sign,
            Reciprocal,
            Sqrt,
            ReciprocalSqrt,
            Exp,
            Log,
            Sin,
            Cos,
            Tanh,
            Erf,
            Floor,
            Ceil,
            Round,
        ] {
            dnn.unary(function, x.view()?, y.view_mut()?)?;
            let expected = Vec::from_iter(inputs.iter().map(|&x| reference::unary(function, x)));
            assert_close(dnn, &y, &format!("{function:?}"), &expected, 0.0);
        }
        Ok(())
    }
    in_types!(&["gfx942"], check: f32, f16);
    in_types!(&["gfx942"], check: f64, bf16);
}

fn cast<T: Element, U: Element>(dnn: &Dnn, values: &[T]) -> Vec<U> {
    let (x, mut y) =
        (dnn.stream().upload(values).unwrap(), dnn.stream().zeros(values.len()).unwrap());
    dnn.cast(&x, &mut y).unwrap();
    dnn.stream().download(&y).unwrap()
}

#[test]
fn casts_round_saturate_and_wrap() {
    for dnn in handles(&["gfx942"]) {
        let floats = [-1.9f32, 2.9, 300.0, -3e9, 1e19, f32::NAN, f32::INFINITY, 2_147_483_648.0];
        assert_eq!(cast::<_, u8>(&dnn, &floats), floats.map(|x| x as u8));
        assert_eq!(cast::<_, i8>(&dnn, &floats), floats.map(|x| x as i8));
        assert_eq!(cast::<_, i32>(&dnn, &floats), floats.map(|x| x as i32));
        assert_eq!(cast::<_, u32>(&dnn, &floats), floats.map(|x| x as u32));
        assert_eq!(cast::<_, i64>(&dnn, &floats), floats.map(|x| x as i64));
        assert_eq!(
            cast::<_, bf16>(&dnn, &floats[..5]),
            floats[..5].iter().map(|&x| bf16::from_f32(x)).collect::<Vec<_>>()
        );
        if is_slow(&dnn) {
            continue;
        }
        let integers = [-1, 257, i64::MAX, (1 << 53) + 1, i64::MIN];
        assert_eq!(cast::<_, u32>(&dnn, &integers), integers.map(|x| x as u32));
        assert_eq!(cast::<_, i64>(&dnn, &integers), integers);
        assert_eq!(cast::<_, f32>(&dnn, &integers), integers.map(|x| x as f32));
        assert_eq!(cast::<u8, i8>(&dnn, &[200]), [-56]);
        // Rounding through f32 would make a tie of this.
        assert_eq!(
            cast::<f64, f16>(&dnn, &[1.0 + 2f64.powi(-11) + 2f64.powi(-40)]),
            [f16::ONE + f16::EPSILON]
        );
        assert_eq!(cast::<_, c64>(&dnn, &[c32::new(1.0, -2.0)]), [c64::new(1.0, -2.0)]);
        assert_eq!(cast::<_, c32>(&dnn, &[7, 8]), [c32::new(7.0, 0.0), c32::new(8.0, 0.0)]);
        assert_eq!(cast::<_, f16>(&dnn, &[c64::new(1.0, -2.0)]), [f16::ONE]);
    }
}

#[test]
fn fp8_keeps_each_of_its_numbers_and_rounds_ties_to_even() {
    fn check<T: Element>(dnn: &Dnn, largest: f32, least: f32) {
        let all: Vec<T> = bytemuck::cast_slice(&Vec::from_iter(0..=u8::MAX)).to_vec();
        let wide = Vec::from_iter(all.iter().map(|x| x.to_c64().re as f32));
        let finite = Vec::from_iter(wide[..128].iter().copied().filter(|x| x.is_finite()));
        assert_eq!((finite[1], finite[finite.len() - 1]), (least, largest));
        if !is_slow(dnn) || T::TYPE == f8e5m2fnuz::TYPE {
            assert_eq!(format!("{:?}", cast::<T, f32>(dnn, &all)), format!("{wide:?}"));
        }
        for (nudge, upward) in [(0.999, 0), (1.0, 1), (1.001, 2)] {
            let between =
                Vec::from_iter(finite.windows(2).map(|pair| -(pair[0] + pair[1]) / 2.0 * nudge));
            let nearest =
                (0..between.len()).map(|code| -f64::from(finite[code + [0, code % 2, 1][upward]]));
            assert!(
                cast::<f32, T>(dnn, &between).into_iter().map(|x| x.to_c64().re).eq(nearest),
                "{}",
                T::TYPE
            );
        }
        let ends = cast::<f32, T>(dnn, &[f32::INFINITY, -1e9, f32::NAN])
            .into_iter()
            .map(|x| x.to_c64().re as f32);
        assert_eq!(
            format!("{:?}", Vec::from_iter(ends)),
            format!("{:?}", [largest, -largest, f32::NAN])
        );
    }
    for dnn in handles(&["gfx942"]) {
        check::<f8e4m3>(&dnn, 448.0, 2f32.powi(-9));
        check::<f8e5m2>(&dnn, 57344.0, 2f32.powi(-16));
        check::<f8e4m3fnuz>(&dnn, 240.0, 2f32.powi(-10));
        check::<f8e5m2fnuz>(&dnn, 57344.0, 2f32.powi(-17));
    }
}

#[test]
fn reductions_take_any_axes_and_the_first_of_equals() {
    fn check<T: Number>(dnn: &Dnn) -> Result<()> {
        let long = [Layout::row_major([2, 1, 9000]), Layout::column_major([3, 9001, 1])];
        for (turn, layout) in layouts().into_iter().chain(long).enumerate() {
            let mut inputs = values::<T>(1, layout.len());
            inputs.iter_mut().for_each(|x| *x = (*x * 2.0).round().min(5.0));
            let inputs = if turn == 1 { with_corners::<T>(inputs, 40) } else { inputs };
            let x = tensor::<T, 3>(dnn, layout, &inputs);
            for axes in [&[2][..], &[1], &[2, 0], &[0, 1, 2]]
                .into_iter()
                .filter(|axes| layout.len() < 9000 || layout.shape[axes[0]] > 1)
            {
                let shape: [_; 3] =
                    std::array::from_fn(
                        |axis| if axes.contains(&axis) { 1 } else { layout.shape[axis] },
                    );
                let lines = Vec::from_iter(
                    lines(layout.shape, axes).iter().map(|line| picked(&inputs, line)),
                );
                let each = |value: &dyn Fn(&[f64]) -> f64| {
                    Vec::from_iter(lines.iter().map(|line| value(line)))
                };
                let (mut y, mut indices) =
                    (tensor::<T, 3>(dnn, shape, &[]), tensor::<u32, 3>(dnn, shape, &[]));
                for reduce in [Reduce::Sum, Reduce::Max, Reduce::Min]
                    .into_iter()
                    .chain((T::EPSILON > 0.0).then_some(Reduce::Mean))
                {
                    dnn.reduce(reduce, axes, x.view()?, y.view_mut()?)?;
                    assert_close(
                        dnn,
                        &y,
                        &format!("{reduce:?} over {axes:?}"),
                        &each(&|line| reference::reduce(reduce, line)),
                        0.0,
                    );
                }
                let first = |order, line: &[f64]| {
                    line.iter()
                        .position(|x| x.is_nan())
                        .unwrap_or(reference::ranking(order, line)[0]) as f64
                };
                dnn.argmax(axes, x.view()?, indices.view_mut()?)?;
                assert_close(
                    dnn,
                    &indices,
                    "argmax",
                    &each(&|line| first(Order::Descending, line)),
                    0.0,
                );
                dnn.argmin(axes, x.view()?, indices.view_mut()?)?;
                assert_close(
                    dnn,
                    &indices,
                    "argmin",
                    &each(&|line| first(Order::Ascending, line)),
                    0.0,
                );
            }
        }
        Ok(())
    }
    in_types!(&["gfx942"], check: f32, bf16, f64, i8, i64);
}

#[test]
fn top_k_is_a_stable_sort_s_start() {
    fn check<T: Number>(dnn: &Dnn) -> Result<()> {
        for (layout, (order, axis, k)) in layouts().into_iter().zip([
            (Order::Descending, 2, 80),
            (Order::Descending, 2, 37),
            (Order::Ascending, 1, 3),
            (Order::Ascending, 2, 1),
        ]) {
            let inputs = with_corners::<T>(
                values::<T>(1, layout.len()).into_iter().map(f64::round).collect(),
                9,
            );
            let mut shape = layout.shape;
            shape[axis] = k;
            let (x, mut best, mut indices) = (
                tensor::<T, 3>(dnn, layout, &inputs),
                tensor::<T, 3>(dnn, shape, &[]),
                tensor::<i64, 3>(dnn, Layout::column_major(shape), &[]),
            );
            dnn.top_k(order, axis, x.view()?, best.view_mut()?, indices.view_mut()?)?;
            let (sources, results) = (lines(layout.shape, &[axis]), lines(shape, &[axis]));
            let ranks = |line: usize| {
                reference::ranking(order, &picked(&inputs, &sources[line])).into_iter()
            };
            assert_close(
                dnn,
                &indices,
                "indices",
                &super::by_line(&results, |line, _| ranks(line).map(|i| i as f64).collect()),
                0.0,
            );
            assert_close(
                dnn,
                &best,
                "values",
                &super::by_line(&results, |line, _| {
                    ranks(line).map(|i| inputs[sources[line][i]]).collect()
                }),
                0.0,
            );
        }
        Ok(())
    }
    in_types!(&["gfx942"], check: f32, bf16, f64, i32);
}

#[test]
fn indices_off_the_axis_neither_read_nor_write() {
    fn check<T: Number>(dnn: &Dnn) -> Result<()> {
        for (layout, is_shared) in layouts().into_iter().zip([true, false, true, false]) {
            let ([outer, extent, width], inputs) = (layout.shape, values::<T>(1, layout.len()));
            let (wide, of_indices) = (
                Layout::row_major([outer, 9, width]),
                Layout::row_major([1, 9, if is_shared { 1 } else { width }]),
            );
            let mut chosen = values::<i32>(2, of_indices.len());
            chosen[..2].copy_from_slice(&[-9e18, 4e18]);
            let source = |[i, j, k]: [usize; 3]| {
                let index = chosen[of_indices.position([0, j, k % of_indices.shape[2]])];
                let index = if index < 0.0 { index + extent as f64 } else { index };
                (0.0..extent as f64)
                    .contains(&index)
                    .then(|| (i * extent + index as usize) * width + k)
            };
            let (mut x, indices, mut y) = (
                tensor::<T, 3>(dnn, layout, &inputs),
                tensor::<i64, 3>(dnn, of_indices, &chosen),
                tensor::<T, 3>(dnn, wide, &[]),
            );
            dnn.gather(1, x.view()?, indices.view()?, y.view_mut()?)?;
            assert_close(
                dnn,
                &y,
                "gather",
                &Vec::from_iter(wide.indices().map(|at| source(at).map_or(0.0, |it| inputs[it]))),
                0.0,
            );
            let mut sums = inputs.clone();
            wide.indices()
                .filter_map(source)
                .for_each(|position| sums[position] += inputs[position]);
            dnn.scatter_add(1, y.view()?, indices.view()?, x.view_mut()?)?;
            assert_close(dnn, &x, "scatter_add", &sums, 0.0);
        }
        Ok(())
    }
    in_types!(&["gfx942"], check: f32, bf16, f64, u8, i64);
}

#[test]
fn ranks_are_taken_at_run_time_and_wrong_shapes_are_named() -> Result<()> {
    let Some(dnn) = handles(&[]).into_iter().next() else { return Ok(()) };
    let (x, mut y, mut indices) = (
        dnn.stream().upload(&[1f32, 2., 3., 4., 5., 6.])?,
        dnn.stream().zeros::<f32>(2)?,
        dnn.stream().zeros::<u32>(2)?,
    );
    let of = |shape: &[usize]| TensorView::new(x.as_slice(), shape);
    dnn.reduce(Reduce::Max, &[0, 1, 2, 4, 5, 6, 7], of(&[1, 1, 1, 2, 1, 1, 1, 3])?, &mut y)?;
    assert_eq!(dnn.stream().download(&y)?, [3.0, 6.0]);
    dnn.reduce(Reduce::Min, &[1], of(&[2, 0])?, &mut y)?;
    dnn.binary_in_place(Binary::Min, &mut y, of(&[])?)?;
    assert_eq!(dnn.stream().download(&y)?, [1.0; 2]);
    assert_refused(of(&[1; 9]), "shape");
    assert_refused(dnn.binary(Binary::Add, of(&[2])?, of(&[3])?, &mut y), "b");
    assert_refused(dnn.reduce(Reduce::Sum, &[1, 1], of(&[2, 3])?, &mut y), "axes");
    assert_refused(dnn.reduce(Reduce::Sum, &[0], of(&[2, 3])?, &mut y), "y");
    assert_refused(dnn.argmax(&[1], of(&[2, 0])?, &mut indices), "x");
    assert_refused(dnn.top_k(Order::Ascending, 0, of(&[1])?, &mut y, &mut indices), "values");
    assert_refused(dnn.gather(1, of(&[6])?, &indices, &mut y), "axis");
    Ok(())
}
