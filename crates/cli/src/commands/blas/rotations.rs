//! Checks `rotg` and `rotmg` by the laws that define their rotations.

use anyhow::Result;
use wavelane_blas::classic::{Call, Routine};
use wavelane_blas::{Element, Vector, c32, c64};
use wavelane_hal::ElementType;
use wavelane_kcache::verify::{Comparison, Expected};

use super::array::{Array, Lookup, file_shape};
use crate::files::Ending;
use crate::run::Run;

/// A number, and the products that it should be the sum of.
type Law = (c64, [(c64, c64); 2]);

/// The rotation turns (a, b) into (r, 0), and keeps lengths.
fn givens([a, b]: [c64; 2], [r, c, s]: [c64; 3]) -> [Law; 3] {
    [
        (r, [(c, a), (s, b)]),
        (c64::ZERO, [(c, b), (-s.conj(), a)]),
        (c64::ONE, [(c, c), (s, s.conj())]),
    ]
}

/// The rotation turns (x1, y1) into (x1, 0), and keeps lengths once they are weighted by d1 and d2.
fn modified(
    [d1, d2, x1, y1]: [c64; 4],
    [new_d1, new_d2, new_x1]: [c64; 3],
    stored: [c64; 5],
) -> [Law; 4] {
    let ([flag, h11, h21, h12, h22], [zero, one]) = (stored, [c64::ZERO, c64::ONE]);
    let [h11, h21, h12, h22] = match flag.re {
        -2.0 => [one, zero, zero, one],
        0.0 => [one, h21, h12, one],
        1.0 => [h11, -one, one, h22],
        _ => [h11, h21, h12, h22],
    };
    // BLAS answers with zeros where the weighted length is no real number.
    let is_impossible = d1.re < 0.0 || (d1 * x1 * x1 + d2 * y1 * y1).re < 0.0;
    let [d1, d2] = if is_impossible { [zero; 2] } else { [d1, d2] };
    let y1 = if d2 == zero { zero } else { y1 };
    [
        (new_x1, [(h11, x1), (h12, y1)]),
        (zero, [(h21, x1), (h22, y1)]),
        (d1, [(new_d1 * h11, h11), (new_d2 * h21, h21)]),
        (d2, [(new_d1 * h12, h12), (new_d2 * h22, h22)]),
    ]
}

/// Checks every member, and saves the last array: the sine, or the modified rotation.
pub fn collect(run: &Run, call: &Call, arrays: &[Array]) -> Result<Option<Comparison>> {
    match call.types.input {
        ElementType::F32 => collect_as::<f32>(run, call, arrays),
        ElementType::F64 => collect_as::<f64>(run, call, arrays),
        ElementType::C32 => collect_as::<c32>(run, call, arrays),
        _ => collect_as::<c64>(run, call, arrays),
    }
}

fn collect_as<T: Element>(run: &Run, call: &Call, arrays: &[Array]) -> Result<Option<Comparison>> {
    let before = arrays.iter().map(Array::before).collect::<Result<Vec<_>>>()?;
    let now = arrays.iter().map(Array::now).collect::<Result<Vec<_>>>()?;
    let mut laws = Vec::new();
    for member in 0..call.members() {
        let at = |arrays: &[Lookup<'_>], array: usize| arrays[array]([member, 0, 0]);
        if call.function.routine() == Routine::Rotg {
            laws.extend(givens([0, 1].map(|i| at(&before, i)), [0, 2, 3].map(|i| at(&now, i))));
        } else {
            let stored = std::array::from_fn(|index| now[4]([member, index, 0]));
            let given = [0, 1, 2, 3].map(|i| at(&before, i));
            laws.extend(modified(given, [0, 1, 2].map(|i| at(&now, i)), stored));
        }
    }
    let found = Vec::from_iter(laws.iter().map(|law| T::from_c64(law.0)));
    let comparison = run.coverage().map(|coverage| {
        Comparison::of(Vector::from(&found[..]), coverage, |[index]| {
            let mut sum = Expected::default();
            laws[index].1.into_iter().for_each(|(a, b)| sum.add_product(a, b));
            sum
        })
    });
    let (last, len) = (&now[arrays.len() - 1], arrays[arrays.len() - 1].shape.extents[0]);
    run.save("result", &file_shape(call, &[len]), Ending::of(&comparison), || {
        let value = |index| T::from_c64(last([index / len, index % len, 0]));
        Ok(Vec::from_iter((0..call.members() * len).map(value)))
    })?;
    Ok(comparison)
}
