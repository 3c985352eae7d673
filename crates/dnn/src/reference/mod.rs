//! Plain loops in `f64`, to check results against. Views must be on the CPU.

mod activation;
mod attention;
mod blocks;
mod layers;
mod operations;
mod rows;
mod sums;

pub use activation::{activated, slope};
pub use attention::AttentionSums;
pub use blocks::dequantize;
pub use layers::{
    batch_norm, batch_norm_backward, batch_norm_gradients, batch_statistics, lrn, lrn_backward,
    pool, pool_backward, softmax, softmax_backward,
};
pub use operations::{binary, compare, ranking, reduce, unary};
pub use rows::{cross_entropy, is_dropped, masked_softmax, normalize, normalize_backward, rope};
pub use sums::Sums;

use wavelane_hal::{Element, Layout, Slice, Vector, View};
use wavelane_kcache::verify::{Expected, value_at};

use crate::{Activation, Blend, Epilogue, Normalization};

/// The bias gradient of one channel.
pub fn bias_gradient<T: Element, const N: usize>(dy: View<'_, T, N>, channel: usize) -> Expected {
    let (mut sum, mut shape) = (Expected::default(), dy.shape());
    shape[1] = 1;
    for mut index in Layout::row_major(shape).indices() {
        index[1] = channel;
        sum.add_product(value_at(&dy, index), 1.0);
    }
    sum
}

/// What a blend makes of a sum, given the output's `old` value.
pub fn blended<T: Element>(Blend { alpha, beta }: Blend, sum: Expected, old: T) -> Expected {
    sum.blend(T::Compute::from_f64(alpha), T::Compute::from_f64(beta), old)
}

/// What an epilogue on the CPU makes of the sum at `index`, given the output's `old` value.
pub fn finished<T: Element, const N: usize>(
    epilogue: &Epilogue<'_, T, N>,
    sum: Expected,
    index: [usize; N],
    old: T,
) -> Expected {
    fn of_channel<T: Element>(vector: Slice<'_, T>, channel: usize) -> f64 {
        value_at(&Vector::from(vector), [channel]).re
    }

    let (mut sum, channel) = (blended(epilogue.blend, sum, old), index[1]);
    if let Some(bias) = epilogue.bias {
        sum.add_product(of_channel(bias, channel), 1.0);
    }
    if let Some(Normalization { scale, shift, mean, variance, epsilon }) = epilogue.normalization {
        sum.add_product(of_channel(mean, channel), -1.0);
        let factor = of_channel(scale, channel) / (of_channel(variance, channel) + epsilon).sqrt();
        sum = sum.blend(factor, 1.0, of_channel(shift, channel));
    }
    if let Some(residual) = &epilogue.residual {
        sum.add_product(value_at(residual, index), 1.0);
    }
    if epilogue.activation == Activation::Identity {
        return sum;
    }
    // The function's own roundings are at the size of its result.
    let size = activated(epilogue.activation, sum.value().re);
    if size.is_finite() {
        sum.add_product(size, 1.0);
        sum.add_product(size, -1.0);
    }
    sum.map(|value| activated(epilogue.activation, value.re).into())
}
