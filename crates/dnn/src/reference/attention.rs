//! Attention, head by head.

use wavelane_hal::{Float, Slice, Vector, View};
use wavelane_kcache::verify::{Expected, value_at};

use crate::{Attention, AttentionOutcome};

/// The right results of one call. Its views, those in the settings too, are on the CPU.
///
/// The tolerances let each weight of a softmax be rounded to `T`, as matrix cores need.
#[derive(Debug, Clone, Copy)]
pub struct AttentionSums<'a, T> {
    /// The settings.
    pub attention: Attention<'a, T>,
    /// `q`, `k` and `v`.
    pub inputs: [View<'a, T, 4>; 3],
}

/// A number, and the size that its roundings are proportional to.
#[derive(Clone, Copy)]
struct Term {
    value: f64,
    size: f64,
}

fn head<T: Float>(view: &View<'_, T, 4>, [member, head, token]: [usize; 3]) -> Vec<f64> {
    (0..view.shape()[3]).map(|column| value_at(view, [member, head, token, column]).re).collect()
}

fn dot(a: &[f64], b: &[f64]) -> Term {
    let products = a.iter().zip(b).map(|(a, b)| a * b);
    Term { value: products.clone().sum(), size: products.map(f64::abs).sum() }
}

/// The sum of some heads, each times a weight.
fn weighed<T: Float>(size: usize, scale: f64, terms: &[(Term, Vec<f64>)]) -> Vec<Expected> {
    let narrowing =
        T::EPSILON / f64::from(f32::EPSILON) / (4.0 * (1.0 + (terms.len() as f64).sqrt()));
    let sum = |column: usize| {
        let value: f64 = terms.iter().map(|(weight, head)| weight.value * head[column]).sum();
        let size = |Term { value, size }: Term| size + narrowing * value.abs().max(T::MIN_NORMAL);
        let size: f64 = terms.iter().map(|(weight, head)| size(*weight) * head[column].abs()).sum();
        Expected::of_sum(scale * value, scale.abs() * size, terms.len())
    };
    (0..size).map(sum).collect()
}

impl<T: Float> AttentionSums<'_, T> {
    /// The head of `o` at (member, head, query), and its log-sum.
    pub fn output(&self, row: [usize; 3]) -> (Vec<Expected>, Expected) {
        let q = head(&self.inputs[0], row);
        let scores = Vec::from_iter(
            (0..self.room()).filter_map(|key| Some((key, self.score(row, &q, key)?))),
        );
        let largest = scores.iter().fold(f64::MIN, |largest, (_, score)| score.value.max(largest));
        let sum: f64 = scores.iter().map(|(_, score)| (score.value - largest).exp()).sum();
        let weights =
            scores.iter().map(|&(key, score)| (key, Self::weight(score, largest + sum.ln())));
        let terms = Vec::from_iter(weights.map(|(key, weight)| (weight, self.key(2, row, key))));
        let size = terms.iter().map(|(weight, _)| weight.size).sum();
        (
            weighed::<T>(self.inputs[2].shape()[3], 1.0, &terms),
            Expected::of_sum(largest + sum.ln(), size, terms.len()),
        )
    }

    /// The head of `dq` at (member, head, query), from the forward pass's own results.
    pub fn query_gradient(
        &self,
        outcome: &AttentionOutcome<'_, T>,
        d_o: &View<'_, T, 4>,
        row: [usize; 3],
    ) -> Vec<Expected> {
        let term = |key| Some((self.meeting(outcome, d_o, row, key)?[1], self.key(1, row, key)));
        weighed::<T>(
            self.inputs[0].shape()[3],
            self.scale(),
            &Vec::from_iter((0..self.room()).filter_map(term)),
        )
    }

    /// The same for `dk` and `dv` at (member, key head, key).
    pub fn key_gradients(
        &self,
        outcome: &AttentionOutcome<'_, T>,
        d_o: &View<'_, T, 4>,
        [member, kv_head, key]: [usize; 3],
    ) -> [Vec<Expected>; 2] {
        let ([_, _, queries, size], mut of_k, mut of_v) =
            (self.inputs[0].shape(), Vec::new(), Vec::new());
        for own_head in kv_head * self.group()..(kv_head + 1) * self.group() {
            for row in (0..queries).map(|query| [member, own_head, query]) {
                let Some([weight, slope]) = self.meeting(outcome, d_o, row, key) else { continue };
                of_k.push((slope, head(&self.inputs[0], row)));
                of_v.push((weight, head(d_o, row)));
            }
        }
        [weighed::<T>(size, self.scale(), &of_k), weighed::<T>(d_o.shape()[3], 1.0, &of_v)]
    }

    fn scale(&self) -> f64 {
        self.attention.settings.scale.unwrap_or((self.inputs[0].shape()[3] as f64).powf(-0.5))
    }

    fn group(&self) -> usize {
        self.inputs[0].shape()[1] / self.inputs[1].shape()[1].max(1)
    }

    fn room(&self) -> usize {
        self.inputs[1].shape()[2]
            * self.attention.settings.pages.map_or(1, |table| table.shape()[1])
    }

    fn key(&self, input: usize, [member, own_head, _]: [usize; 3], key: usize) -> Vec<f64> {
        let ([pages, _, page_size, _], kv_head) =
            (self.inputs[input].shape(), own_head / self.group().max(1));
        let page = self
            .attention
            .settings
            .pages
            .map(|table| value_at(&table, [member, key / page_size]).re as usize);
        head(&self.inputs[input], [page.unwrap_or(member).min(pages - 1), kv_head, key % page_size])
    }

    /// `None` if the query does not see the key.
    fn score(
        &self,
        row @ [member, own_head, query]: [usize; 3],
        q: &[f64],
        key: usize,
    ) -> Option<Term> {
        let settings = &self.attention.settings;
        let length = |lengths: Option<Slice<'_, u32>>, room: usize| {
            lengths.map_or(room, |lengths| {
                room.min(value_at(&Vector::from(lengths), [member]).re as usize)
            })
        };
        let keys_after = length(settings.key_lengths, self.room()).checked_sub(key + 1)?;
        let queries_after =
            length(settings.query_lengths, self.inputs[0].shape()[2]).checked_sub(query + 1)?;
        if settings.is_causal
            && keys_after.checked_sub(queries_after)? >= settings.window.unwrap_or(usize::MAX)
        {
            return None;
        }
        let bias = Some(self.bias([member, own_head, query, key]))
            .filter(|&bias| bias != f64::NEG_INFINITY)?;
        let Term { value, size } = dot(q, &self.key(1, row, key));
        Some(Term {
            value: self.scale() * value + bias,
            size: self.scale().abs() * size + bias.abs(),
        })
    }

    fn bias(&self, index: [usize; 4]) -> f64 {
        let Some(mask) = self.attention.settings.mask else { return 0.0 };
        let own = mask.axes().zip(index.into_iter().skip(4usize.saturating_sub(mask.rank)));
        let step = |((extent, stride), i): ((usize, isize), usize)| {
            Some(i.min(extent.checked_sub(1)?) as isize * stride)
        };
        match own.map(step).sum::<Option<isize>>().filter(|_| mask.at.device().is_cpu()) {
            // SAFETY: the index is within the view, which is on the host.
            Some(offset) => unsafe { *mask.at.address().as_ptr::<T>().offset(offset) }.to_f64(),
            None => f64::NAN,
        }
    }

    fn weight(score: Term, log_sum: f64) -> Term {
        let value = (score.value - log_sum).exp();
        Term { value, size: value * (1.0 + score.size + log_sum.abs()) }
    }

    /// A key's weight in a row, and its score's gradient.
    fn meeting(
        &self,
        outcome: &AttentionOutcome<'_, T>,
        d_o: &View<'_, T, 4>,
        row: [usize; 3],
        key: usize,
    ) -> Option<[Term; 2]> {
        let weight = Self::weight(
            self.score(row, &head(&self.inputs[0], row), key)?,
            value_at(&outcome.log_sums, row).re,
        );
        let d_o = head(d_o, row);
        let (own, drift) = (dot(&d_o, &self.key(2, row, key)), dot(&d_o, &head(&outcome.o, row)));
        Some([
            weight,
            Term {
                value: weight.value * (own.value - drift.value),
                size: weight.size * (own.size + drift.size),
            },
        ])
    }
}
