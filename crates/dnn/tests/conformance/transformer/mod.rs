//! Tensor operations, a transformer's layers, attention and small weights.
//!
//! The CPU and real GPUs run every type. A simulated GPU runs few, since each costs a compilation.

mod attention;
mod layers;
mod linear;
mod model;
mod onnx;
mod operations;

use testkit::Arrangement;
use wavelane_dnn::kcache::verify::{Expected, Specimen, random};
use wavelane_dnn::{Dnn, Element, Error, Layout, Result};

/// The CPU, real GPUs, and those of the simulated ones that are named.
fn handles(simulated: &[&str]) -> Vec<Dnn> {
    let has_turn = |stream: &&wavelane_dnn::Stream| testkit::has_turn(stream.device(), simulated);
    testkit::streams().iter().filter(has_turn).map(crate::layers::dnn_on).collect()
}

fn is_slow(dnn: &Dnn) -> bool {
    testkit::is_slow(dnn.stream().device())
}

/// Runs a generic check in the first type, and unless the device is slow in the others.
macro_rules! in_types {
    ($simulated:expr, $check:ident: $first:ty $(, $other:ty)*) => {
        for dnn in super::handles($simulated) {
            $check::<$first>(&dnn).unwrap();
            if !super::is_slow(&dnn) {
                $($check::<$other>(&dnn).unwrap();)*
            }
        }
    };
}
use in_types;

/// Whole packs, an odd size, and two that are neither contiguous nor in order.
fn layouts() -> [Layout<3>; 4] {
    let awkward = Arrangement {
        order: [1, 2, 0],
        step: 2,
        pitch: 3,
        reversed: [false, true, true],
        offset: 1,
    };
    [
        [3, 4, 80].into(),
        [2, 6, 531].into(),
        Layout::column_major([16, 6, 10]),
        awkward.of([3, 4, 22]),
    ]
}

/// Seeded numbers that `T` holds exactly. Integers may repeat.
fn values<T: Element>(seed: u64, count: usize) -> Vec<f64> {
    let own = |value: f64| if T::EPSILON == 0.0 { 9.0 * value } else { 3.0 * value };
    random(seed).map(|value| T::from_f64(own(value)).to_c64().re).take(count).collect()
}

/// With NaN in its gaps, and wherever the values have run out.
fn tensor<T: Element, const N: usize>(
    dnn: &Dnn,
    layout: impl Into<Layout<N>>,
    values: &[f64],
) -> Specimen<T, N> {
    Specimen::from_values(
        dnn.stream(),
        layout.into(),
        values.iter().map(|&value| T::from_f64(value)),
    )
    .unwrap()
}

/// Checks a result against row-major values, which come from terms of this size.
#[track_caller]
fn assert_close<T: Element, const N: usize>(
    dnn: &Dnn,
    result: &Specimen<T, N>,
    what: &str,
    expected: &[f64],
    size: f64,
) {
    let order = Layout::row_major(result.layout().shape);
    testkit::assert_matches(
        dnn.stream(),
        result,
        &format!("{what} at {:?}", result.layout()),
        |index| {
            let value = expected[order.position(index)];
            let value = if T::EPSILON == 0.0 { T::from_f64(value).to_c64().re } else { value };
            Expected::of_sum(value, if value.is_finite() { size + value.abs() } else { 0.0 }, 1)
        },
    );
}

/// The row-major positions of each line along some axes.
fn lines<const N: usize>(shape: [usize; N], axes: &[usize]) -> Vec<Vec<usize>> {
    let across = Layout::<N>::row_major(std::array::from_fn(|axis| {
        if axes.contains(&axis) { 1 } else { shape[axis] }
    }));
    let mut lines = vec![Vec::new(); across.len()];
    for (position, index) in Layout::row_major(shape).indices().enumerate() {
        lines[across.position(std::array::from_fn(|axis| index[axis] % across.shape[axis]))]
            .push(position);
    }
    lines
}

fn picked(values: &[f64], line: &[usize]) -> Vec<f64> {
    line.iter().map(|&position| values[position]).collect()
}

/// Row-major values, from those of each line.
fn by_line(lines: &[Vec<usize>], mut of_line: impl FnMut(usize, &[usize]) -> Vec<f64>) -> Vec<f64> {
    let mut all = vec![f64::NAN; lines.iter().map(Vec::len).sum()];
    for (number, line) in lines.iter().enumerate() {
        line.iter().zip(of_line(number, line)).for_each(|(&position, value)| all[position] = value);
    }
    all
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, name: &str) {
    assert!(matches!(&outcome, Err(Error::Invalid { field, .. }) if *field == name), "{outcome:?}");
}
