//! A transformer's layers, for one line.

use crate::{Dropout, Pairing};

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

fn centre_and_deviation(x: &[f64], is_centred: bool, epsilon: f64) -> (f64, f64) {
    let centre = if is_centred { mean(x.iter().copied()) } else { 0.0 };
    (centre, (mean(x.iter().map(|x| (x - centre).powi(2))) + epsilon).sqrt())
}

/// Layer or group norm before the scale and the shift. Unless it is centred, it is RMS norm.
pub fn normalize(x: &[f64], is_centred: bool, epsilon: f64) -> Vec<f64> {
    let (centre, deviation) = centre_and_deviation(x, is_centred, epsilon);
    x.iter().map(|x| (x - centre) / deviation).collect()
}

/// The gradient of [`normalize`]'s input, from that of its result.
pub fn normalize_backward(x: &[f64], dy: &[f64], is_centred: bool, epsilon: f64) -> Vec<f64> {
    let (y, (_, deviation)) =
        (normalize(x, is_centred, epsilon), centre_and_deviation(x, is_centred, epsilon));
    let drift = if is_centred { mean(dy.iter().copied()) } else { 0.0 };
    let slope = mean(y.iter().zip(dy).map(|(y, dy)| y * dy));
    y.iter().zip(dy).map(|(y, dy)| (dy - drift - y * slope) / deviation).collect()
}

/// `softmax(scale · x + mask)`, which is zero where the mask is −∞.
pub fn masked_softmax(x: &[f64], scale: f64, mask: &[f64]) -> Vec<f64> {
    let logits = x
        .iter()
        .zip(mask)
        .map(|(x, &mask)| (mask != f64::NEG_INFINITY).then_some(scale * x + mask));
    let largest = logits.clone().flatten().fold(f64::MIN, f64::max);
    let terms = logits.map(|logit| logit.map_or(0.0, |logit| (logit - largest).exp()));
    let sum: f64 = terms.clone().sum();
    terms.map(|term| if sum == 0.0 { 0.0 } else { term / sum }).collect()
}

/// The loss of a line of logits, and its gradient.
pub fn cross_entropy(logits: &[f64], label: i64) -> (f64, Vec<f64>) {
    let zeros = vec![0.0; logits.len()];
    let Some(label) = usize::try_from(label).ok().filter(|&label| label < logits.len()) else {
        return (0.0, zeros);
    };
    let mut gradient = masked_softmax(logits, 1.0, &zeros);
    gradient[label] -= 1.0;
    let largest = logits.iter().copied().fold(f64::MIN, f64::max);
    (
        logits.iter().map(|logit| (logit - largest).exp()).sum::<f64>().ln() + largest
            - logits[label],
        gradient,
    )
}

/// A head, with a pair turned by each angle.
pub fn rope(pairing: Pairing, head: &[f64], angles: &[f64]) -> Vec<f64> {
    let mut turned = head.to_vec();
    for (pair, angle) in angles.iter().enumerate().take(head.len() / 2) {
        let (i, j) = match pairing {
            Pairing::Halves => (pair, pair + angles.len().min(head.len() / 2)),
            Pairing::Neighbours => (2 * pair, 2 * pair + 1),
        };
        let point = wavelane_hal::c64::new(head[i], head[j]) * wavelane_hal::c64::cis(*angle);
        (turned[i], turned[j]) = (point.re, point.im);
    }
    turned
}

/// Whether the element with this row-major index is dropped. The seed's first output of SplitMix64
/// seeds another, which has an output for each element.
pub fn is_dropped(dropout: Dropout, index: u64) -> bool {
    let output = |seed: u64, steps: u64| {
        let mut state = seed.wrapping_add(steps.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        for (shift, factor) in [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)] {
            state = (state ^ state >> shift).wrapping_mul(factor);
        }
        state
    };
    (output(output(dropout.seed, 1), index.wrapping_add(1)) >> 11) as f64 / 2f64.powi(53)
        < dropout.probability
}
