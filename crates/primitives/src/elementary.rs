//! The CPU's twin of elementary.h. In `f32` nothing calls or branches, so loops over it vectorise.

use wavelane_hal::Real;

/// `f32` or `f64`, with the functions that layers need.
pub trait Elementary: Real {
    /// Infinity.
    const INFINITY: Self;
    /// The coefficients of `tail_series` in elementary.h.
    const TAIL_SERIES: &[Self];

    /// Rounds a number to this type.
    fn of(value: f64) -> Self;
    /// The absolute value.
    fn abs(self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// eˣ.
    fn exp(self) -> Self;
    /// eˣ for x up to zero, which is quicker.
    fn decay(self) -> Self;
    /// eˣ − 1, accurate near zero, for x up to zero.
    fn exp_m1(self) -> Self;
    /// The natural logarithm.
    fn ln(self) -> Self;
    /// The power, by the standard library.
    fn powf(self, exponent: Self) -> Self;
    /// The upper half of the significant bits, whose square is exact.
    fn upper_half(self) -> Self;

    /// Whether it is NaN.
    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// The larger of the two, or `self` if either is NaN.
    #[inline(always)]
    fn at_least(self, low: Self) -> Self {
        if self < low { low } else { self }
    }

    /// The smaller of the two, or `self` if either is NaN.
    #[inline(always)]
    fn at_most(self, high: Self) -> Self {
        if high < self { high } else { self }
    }

    /// ln(1 + x), accurate near zero, for finite x.
    #[inline(always)]
    fn ln_1p(self) -> Self {
        let sum = Self::ONE + self;
        let corrected = sum.ln() * (self / (sum - Self::ONE));
        if sum == Self::ONE { self } else { corrected }
    }

    /// 1 / (1 + e⁻ˣ).
    #[inline(always)]
    fn logistic(self) -> Self {
        let fall = (-self.abs()).decay();
        (if self < Self::ZERO { fall } else { Self::ONE }) / (Self::ONE + fall)
    }

    /// e^(−x²/2), with the square's rounding undone.
    #[inline(always)]
    fn bell(self) -> Self {
        let size = self.abs().at_most(Self::of(40.0));
        let (square, upper) = (size * size, size.upper_half());
        let lost = (upper * upper - square) + (size - upper) * (size + upper);
        let rough = (Self::of(-0.5) * square).decay();
        rough - Self::of(0.5) * rough * lost
    }

    /// The normal distribution's integral up to x, accurate in its lower tail too.
    #[inline(always)]
    fn normal_integral(self) -> Self {
        let t = Self::of(4.0) / (Self::of(4.0) + self.abs().at_most(Self::of(40.0)));
        let tail = self.bell() * t * polynomial(Self::TAIL_SERIES, t + t - Self::ONE);
        if self < Self::ZERO { tail } else { Self::ONE - tail }
    }
}

/// The highest power's coefficient comes first.
#[inline(always)]
fn polynomial<S: Real>(coefficients: &[S], x: S) -> S {
    let mut sum = coefficients[0];
    for &coefficient in &coefficients[1..] {
        sum = sum * x + coefficient;
    }
    sum
}

/// ln 2 in two parts. The first times any exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];

/// n and e^r − 1, where x = n ln 2 + r.
#[inline(always)]
fn reduced(x: f32) -> (i32, f32) {
    // Adding this leaves a number's nearest integer in its last bits.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    const SERIES: [f32; 5] = [0.001_392_620_4, 0.008_363_195, 0.041_666_556, 0.166_665_76, 0.5];
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let (whole, twos) = (shifted - ROUNDER, shifted.to_bits().wrapping_sub(ROUNDER.to_bits()));
    let rest = x - whole * LN_2[0] - whole * LN_2[1];
    (twos.cast_signed(), rest + rest * rest * polynomial(&SERIES, rest))
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(exponent.wrapping_add(127).cast_unsigned() << 23)
}

macro_rules! standard {
    ($real:ty: $($function:ident),*) => {
        const INFINITY: Self = <$real>::INFINITY;

        #[inline(always)]
        fn of(value: f64) -> Self {
            value as $real
        }

        #[inline(always)]
        fn powf(self, exponent: Self) -> Self {
            <$real>::powf(self, exponent)
        }

        #[inline(always)]
        fn upper_half(self) -> Self {
            let lower_bits = Self::MANTISSA_DIGITS.div_ceil(2);
            Self::from_bits(self.to_bits() >> lower_bits << lower_bits)
        }

        $(#[inline(always)]
        fn $function(self) -> Self {
            <$real>::$function(self)
        })*
    };
}

impl Elementary for f32 {
    const TAIL_SERIES: &[Self] = &[
        3.2530577e-05,
        4.476235e-05,
        -0.0003908425,
        -0.00087897974,
        0.0018805966,
        0.0151013695,
        0.04663096,
        0.096784174,
        0.15197414,
        0.18882129,
    ];

    standard!(f32: abs, sqrt);

    #[inline(always)]
    fn exp(self) -> Self {
        let (twos, growth) = reduced(self.at_least(-104.0).at_most(89.0));
        (1.0 + growth) * power_of_two(twos >> 1) * power_of_two(twos - (twos >> 1))
    }

    #[inline(always)]
    fn decay(self) -> Self {
        // A masked input must not become a product that underflows, which many processors trap on.
        let (is_zero, tiny) = (self < -104.0, power_of_two(-64));
        let (twos, growth) = reduced(if is_zero { 0.0 } else { self });
        let scale = if is_zero { 0.0 } else { tiny };
        (1.0 + growth) * power_of_two(twos.wrapping_add(64)) * scale
    }

    #[inline(always)]
    fn exp_m1(self) -> Self {
        let (twos, growth) = reduced(self.at_least(-20.0).at_most(0.0));
        power_of_two(twos) * growth + (power_of_two(twos) - 1.0)
    }

    #[inline(always)]
    fn ln(self) -> Self {
        const SERIES: [f32; 5] = [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0];
        // Subnormal numbers are scaled up first. The fraction is then between √½ and √2.
        let boost = if self < Self::MIN_POSITIVE { 24 } else { 0 };
        let bits = (self * power_of_two(boost)).to_bits();
        let exponent =
            bits.wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits()).cast_signed() >> 23;
        let fraction = Self::from_bits(bits.wrapping_sub(exponent.cast_unsigned() << 23));
        let (ratio, twos) = ((fraction - 1.0) / (fraction + 1.0), (exponent - boost) as f32);
        let value = twos * LN_2[0] + (polynomial(&SERIES, ratio * ratio) * ratio + twos * LN_2[1]);
        let special = if self == 0.0 { Self::NEG_INFINITY } else { f32::sqrt(self) };
        if self > 0.0 && self < Self::INFINITY { value } else { special }
    }
}

impl Elementary for f64 {
    const TAIL_SERIES: &[Self] = &[
        -5.343260003204202e-10,
        2.9069864714888956e-09,
        -1.837974751003569e-09,
        -1.875955384544849e-08,
        3.585198883079548e-08,
        6.622093583417735e-08,
        -2.526648381161897e-07,
        -1.568428946878676e-07,
        1.4785383019422715e-06,
        1.7911734005859228e-07,
        -8.785655706940933e-06,
        -4.770958479727822e-07,
        5.777362375506377e-05,
        3.333608972239273e-05,
        -0.00040770460030137236,
        -0.0008699230935233563,
        0.001885047240686353,
        0.01509914372284165,
        0.046630464489946725,
        0.09678435018555112,
        0.15197416049297272,
        0.18882128260393788,
    ];

    standard!(f64: abs, sqrt, exp, exp_m1, ln);

    #[inline(always)]
    fn decay(self) -> Self {
        self.exp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close<S: Elementary>(
        found: fn(S) -> S,
        right: fn(f64) -> f64,
        [low, high]: [f64; 2],
        roundings: f64,
    ) {
        let steps = (0..=20_000).map(|step| low + (high - low) * f64::from(step) / 20_000.0);
        for x in steps.chain([f64::NAN, 0.0]).map(S::of) {
            let (found, right) = (found(x).to_f64(), right(x.to_f64()));
            let allowed = roundings * S::EPSILON * right.abs().max(S::MIN_NORMAL);
            let is_same = found == S::of(right).to_f64() || (found.is_nan() && right.is_nan());
            assert!(
                is_same || (right.is_finite() && (found - right).abs() <= allowed),
                "{x:?}: {found}, not {right}"
            );
        }
    }

    #[test]
    fn single_precision_is_within_a_few_roundings() {
        assert_close::<f32>(Elementary::exp, f64::exp, [-120.0, 100.0], 2.0);
        for reach in [1e-20, 1.0, 100.0] {
            assert_close::<f32>(Elementary::decay, f64::exp, [-1.2 * reach, 0.0], 2.0);
            assert_close::<f32>(Elementary::exp_m1, f64::exp_m1, [-reach, 0.0], 2.0);
            assert_close::<f32>(Elementary::ln_1p, f64::ln_1p, [0.0, reach], 3.0);
        }
        for reach in [1e-40, 2.0, 1e39] {
            assert_close::<f32>(Elementary::ln, f64::ln, [-0.1 * reach, reach], 2.0);
        }
    }

    #[test]
    fn the_normal_integral_is_accurate_in_its_tail() {
        let right = |x: f64| 0.5 * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2);
        assert_close::<f32>(Elementary::normal_integral, right, [-50.0, 10.0], 5.0);
        // Here the oracle's own rounding of x / √2 is magnified by x².
        assert_close::<f64>(Elementary::normal_integral, right, [-2.0, 10.0], 8.0);
        assert_close::<f64>(Elementary::normal_integral, right, [-50.0, -2.0], 1500.0);
    }
}
