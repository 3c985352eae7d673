//! Sums and maxima of a run. The compiler may not reorder them into vectors, so it is done by hand.

use pulp::Simd;
use wavelane_hal::ElementType;

use crate::Elementary;

/// Folds four vectors at a time, then their lanes, and then the odd values.
macro_rules! folded {
    ($simd:ident, $values:ident, $neutral:expr, $merge:expr; $split:ident $splat:ident $step:ident $reduce:ident) => {{
        let (vectors, odd) = V::$split(bytemuck::cast_slice($values));
        let ((fours, rest), mut own) = (vectors.as_chunks::<4>(), [$simd.$splat($neutral); 4]);
        for four in fours {
            for (own, &vector) in own.iter_mut().zip(four) {
                *own = $simd.$step(*own, vector);
            }
        }
        let mut all = $simd.$step($simd.$step(own[0], own[1]), $simd.$step(own[2], own[3]));
        for &vector in rest {
            all = $simd.$step(all, vector);
        }
        bytemuck::cast(odd.iter().copied().fold($simd.$reduce(all), $merge))
    }};
}

#[inline(always)]
pub(super) fn sum<V: Simd, S: Elementary>(simd: V, values: &[S]) -> S {
    match S::TYPE {
        ElementType::F32 => {
            folded!(simd, values, 0.0, |a, b| a + b; as_simd_f32s splat_f32s add_f32s reduce_sum_f32s)
        }
        _ => {
            folded!(simd, values, 0.0, |a, b| a + b; as_simd_f64s splat_f64s add_f64s reduce_sum_f64s)
        }
    }
}

/// With a NaN among the values, it is any of them.
#[inline(always)]
pub(super) fn largest<V: Simd, S: Elementary>(simd: V, values: &[S]) -> S {
    match S::TYPE {
        ElementType::F32 => {
            folded!(simd, values, f32::NEG_INFINITY, Elementary::at_least; as_simd_f32s splat_f32s max_f32s reduce_max_f32s)
        }
        _ => {
            folded!(simd, values, f64::NEG_INFINITY, Elementary::at_least; as_simd_f64s splat_f64s max_f64s reduce_max_f64s)
        }
    }
}
