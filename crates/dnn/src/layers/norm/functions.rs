//! What is done to each row. norm.hip is the GPU's twin, and says what the operands are.

use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::rows::{Row, RowFunction, Scalar};
use wavelane_primitives::{Elementary, Flag};

use super::Untyped;
use crate::operations::FLOATS;

static SOURCE: Source = embed!("norm.hip");
pub static NORMALIZE: RowFunction =
    RowFunction::new::<5, Settings>(&SOURCE, "wl::Normalize", FLOATS);
pub static GRADIENT: RowFunction =
    RowFunction::new::<6, Settings>(&SOURCE, "wl::NormGradient", FLOATS);
pub static PARAMETERS: RowFunction =
    RowFunction::new::<6, u32>(&SOURCE, "wl::NormParameters", FLOATS);

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Settings {
    epsilon: f64,
    is_centred: Flag,
    has_scale: Flag,
    has_shift: Flag,
    has_residual: Flag,
}

impl Settings {
    pub fn new(norm: &Untyped<'_>, has_residual: bool) -> Self {
        Self {
            epsilon: norm.epsilon,
            is_centred: norm.is_centred.into(),
            has_scale: norm.scale.is_some().into(),
            has_shift: norm.shift.is_some().into(),
            has_residual: has_residual.into(),
        }
    }

    /// The number that is subtracted from an operand, and the factor that follows.
    fn statistics<S: Scalar + Elementary, const N: usize>(
        &self,
        row: &Row<'_, N>,
        operand: usize,
    ) -> [S; 2] {
        let count = S::of(row.count() as f64);
        // Sums about a value near the mean do not cancel.
        let centre = |near: S| near + row.sum([operand], move |[x]: [S; 1]| x - near) / count;
        let is_centred = self.is_centred.get() && row.count() > 0;
        let mean = if is_centred { centre(row.first().get(operand)) } else { S::ZERO };
        let squares = row.sum([operand], move |[x]: [S; 1]| (x - mean) * (x - mean));
        [mean, S::ONE / (squares / count + S::of(self.epsilon)).sqrt()]
    }
}

pub(super) fn normalize<S: Scalar + Elementary>(settings: &Settings, row: &Row<'_, 5>) {
    if settings.has_residual.get() {
        row.strips().for_each(|strip| {
            strip.map(
                [1, 2],
                2,
                #[inline(always)]
                |_, [x, sum]: [S; 2]| x + sum,
            )
        });
    }
    let [mean, factor] = settings.statistics::<S, 5>(row, 2);
    let (has_scale, has_shift) = (settings.has_scale.get(), settings.has_shift.get());
    for strip in row.strips() {
        strip.map(
            [2, 3, 4],
            0,
            #[inline(always)]
            move |_, [x, scale, shift]: [S; 3]| {
                (x - mean) * factor * if has_scale { scale } else { S::ONE }
                    + if has_shift { shift } else { S::ZERO }
            },
        );
    }
}

pub(super) fn gradient<S: Scalar + Elementary>(settings: &Settings, row: &Row<'_, 6>) {
    let ([mean, factor], count) = (settings.statistics::<S, 6>(row, 1), S::of(row.count() as f64));
    row.first().write(4, &[mean]);
    row.first().write(5, &[factor]);
    let has_scale = settings.has_scale.get();
    let normal = move |[x, ..]: [S; 3]| (x - mean) * factor;
    let scaled = move |[_, dy, scale]: [S; 3]| if has_scale { dy * scale } else { dy };
    let drift =
        if settings.is_centred.get() { row.sum([1, 2, 3], scaled) / count } else { S::ZERO };
    let slope = row.sum([1, 2, 3], move |inputs| scaled(inputs) * normal(inputs)) / count;
    for strip in row.strips() {
        strip.map(
            [1, 2, 3],
            0,
            #[inline(always)]
            move |_, inputs| factor * (scaled(inputs) - drift - normal(inputs) * slope),
        );
    }
}

pub(super) fn parameter_gradients<S: Scalar + Elementary>(row: &Row<'_, 6>) {
    let of_scale = row.sum([0, 1, 2, 3], |[x, dy, mean, factor]: [S; 4]| dy * (x - mean) * factor);
    row.first().write(4, &[of_scale]);
    row.first().write(5, &[row.sum([1], |[dy]: [S; 1]| dy)]);
}
