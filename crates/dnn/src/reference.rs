//! Plain loops in higher precision, to check results against. Views must be on the CPU.

use wavelane_hal::{Float, View};
use wavelane_kcache::verify::{Expected, value_at};

use crate::Convolution;

/// A forward convolution whose shapes [`Convolution::output_shape`] accepts.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub struct Forward<'a, T> {
    pub convolution: Convolution,
    pub x: View<'a, T, 4>,
    pub w: View<'a, T, 4>,
}

impl<T: Float> Forward<'_, T> {
    /// One element of the result.
    pub fn output(&self, [n, k, p, q]: [usize; 4]) -> Expected {
        let Convolution { stride, dilation, padding_before: padding, groups, .. } =
            self.convolution;
        let ([outputs, channels, taps_y, taps_x], [.., height, width]) =
            (self.w.shape(), self.x.shape());
        let group = (k * groups).checked_div(outputs).unwrap_or(0);
        let mut sum = Expected::default();
        for r in 0..taps_y {
            for s in 0..taps_x {
                let y = (p * stride[0] + r * dilation[0]).wrapping_sub(padding[0]);
                let x = (q * stride[1] + s * dilation[1]).wrapping_sub(padding[1]);
                for c in (0..channels).filter(|_| y < height && x < width) {
                    let pixel = value_at(&self.x, [n, group * channels + c, y, x]);
                    sum.add_product(pixel, value_at(&self.w, [k, c, r, s]));
                }
            }
        }
        sum
    }
}
