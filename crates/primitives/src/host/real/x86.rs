//! AVX2 and AVX-512.
#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "`self` proves that the instructions exist, and `Simd` says what memory is touched"
)]

use std::arch::x86_64::*;
use std::mem::transmute_copy;

use wavelane_hal::Field;

use super::simd::Simd;

/// With FMA.
#[derive(Clone, Copy)]
pub struct Avx2(pub pulp::x86::V3);

/// With its DQ and VL parts.
#[derive(Clone, Copy)]
pub struct Avx512(pub pulp::x86::V4);

/// Calls the intrinsic for `T`. Registers are held as those of `f32`, and casts cost nothing.
macro_rules! by_type {
    ($single:ident | $double:ident ($($argument:expr),*)) => {
        unsafe {
            if const { size_of::<T>() == 4 } {
                cast($single($(cast($argument)),*))
            } else {
                cast($double($(cast($argument)),*))
            }
        }
    };
}

/// # Safety
/// The result is the value, or its low bytes.
#[inline(always)]
unsafe fn cast<From, To>(value: From) -> To {
    unsafe { transmute_copy(&value) }
}

macro_rules! arithmetic {
    ($($name:ident($($argument:ident),*): $single:ident | $double:ident;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: Self::Vector),*) -> Self::Vector {
            by_type!($single | $double($($argument),*))
        }
    )*};
}

impl<T: Field> Simd<T> for Avx2 {
    type Vector = __m256;
    type Mask = __m256i;
    const LANES: usize = 32 / size_of::<T>();
    const TILE_VECTORS: usize = 2;
    const TRANSPOSED: [usize; 2] = [32 / size_of::<T>(), 16 / size_of::<T>()];

    #[inline(always)]
    fn enabled<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma")]
        #[inline(never)]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn mask(self, start: usize, end: usize) -> __m256i {
        let words = size_of::<T>() / 4;
        unsafe {
            let index = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            let before_start = _mm256_cmpgt_epi32(_mm256_set1_epi32((start * words) as i32), index);
            let before_end = _mm256_cmpgt_epi32(_mm256_set1_epi32((end * words) as i32), index);
            _mm256_andnot_si256(before_start, before_end)
        }
    }

    #[inline(always)]
    fn splat(self, value: T) -> __m256 {
        by_type!(_mm256_set1_ps | _mm256_set1_pd(value))
    }

    #[inline(always)]
    unsafe fn load(self, from: *const T, mask: Option<__m256i>) -> __m256 {
        match mask {
            Some(mask) => by_type!(_mm256_maskload_ps | _mm256_maskload_pd(from, mask)),
            None => unsafe { _mm256_loadu_ps(from.cast()) },
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut T, mask: Option<__m256i>, value: __m256) {
        match mask {
            Some(mask) => by_type!(_mm256_maskstore_ps | _mm256_maskstore_pd(to, mask, value)),
            None => unsafe { _mm256_storeu_ps(to.cast(), value) },
        }
    }

    arithmetic! {
        add(a, b): _mm256_add_ps | _mm256_add_pd;
        mul(a, b): _mm256_mul_ps | _mm256_mul_pd;
        div(a, b): _mm256_div_ps | _mm256_div_pd;
        mul_add(a, b, c): _mm256_fmadd_ps | _mm256_fmadd_pd;
    }

    #[inline(always)]
    fn abs(self, a: __m256) -> __m256 {
        unsafe { _mm256_andnot_ps(self.splat(-T::ZERO), a) }
    }

    #[inline(always)]
    fn sum(self, a: __m256) -> T {
        let (low, high) = unsafe { (_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a)) };
        let halves: __m128 = by_type!(_mm_add_ps | _mm_add_pd(low, high));
        let quarters: __m128 =
            by_type!(_mm_add_ps | _mm_add_pd(halves, _mm_movehl_ps(halves, halves)));
        unsafe {
            if const { size_of::<T>() == 4 } {
                cast(_mm_add_ss(quarters, _mm_movehdup_ps(quarters)))
            } else {
                cast(quarters)
            }
        }
    }

    #[inline(always)]
    fn four_sums(self, [a, b, c, d]: [__m256; 4]) -> [T; 4] {
        macro_rules! halves {
            ($low:ident, $high:ident) => {
                Simd::<T>::add(
                    self,
                    _mm256_permute2f128_ps::<0x20>($low, $high),
                    _mm256_permute2f128_ps::<0x31>($low, $high),
                )
            };
        }
        let (ac, bd) = unsafe { (halves!(a, c), halves!(b, d)) };
        let low = by_type!(_mm256_unpacklo_ps | _mm256_unpacklo_pd(ac, bd));
        let high = by_type!(_mm256_unpackhi_ps | _mm256_unpackhi_pd(ac, bd));
        let quarters = Simd::<T>::add(self, low, high);
        unsafe {
            if const { size_of::<T>() == 4 } {
                let [ab, cd]: [__m128; 2] = cast(quarters);
                cast(_mm_add_ps(_mm_movelh_ps(ab, cd), _mm_movehl_ps(cd, ab)))
            } else {
                cast(quarters)
            }
        }
    }

    /// Loads put two rows into a register's halves, so no shuffle crosses between those.
    #[inline(always)]
    unsafe fn transpose(self, (from, down): (*const T, isize), (to, across): (*mut T, isize)) {
        macro_rules! rows {
            ($($row:literal),*) => {[$({
                let half = (16 / size_of::<T>()) as isize;
                _mm256_loadu2_m128(from.offset(($row + half) * down).cast(), from.offset($row * down).cast())
            }),*]};
        }
        unsafe {
            let columns: &[__m256d] = if const { size_of::<T>() == 4 } {
                let [a, b, c, d] = rows!(0, 1, 2, 3);
                let low: [__m256d; 2] = cast([_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)]);
                let high: [__m256d; 2] = cast([_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)]);
                &[
                    _mm256_unpacklo_pd(low[0], low[1]),
                    _mm256_unpackhi_pd(low[0], low[1]),
                    _mm256_unpacklo_pd(high[0], high[1]),
                    _mm256_unpackhi_pd(high[0], high[1]),
                ]
            } else {
                let [a, b]: [__m256d; 2] = cast(rows!(0, 1));
                &[_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b)]
            };
            for (index, &column) in columns.iter().enumerate() {
                _mm256_storeu_pd(to.offset(index as isize * across).cast(), column);
            }
        }
    }
}

impl Avx512 {
    #[inline(always)]
    fn half(self) -> Avx2 {
        Avx2(*self.0)
    }

    /// The sum of its halves.
    #[inline(always)]
    fn folded<T: Field>(self, a: __m512) -> __m256 {
        let (low, high) = unsafe { (_mm512_castps512_ps256(a), _mm512_extractf32x8_ps::<1>(a)) };
        Simd::<T>::add(self.half(), low, high)
    }
}

impl<T: Field> Simd<T> for Avx512 {
    type Vector = __m512;
    type Mask = u16;
    const LANES: usize = 64 / size_of::<T>();
    const TILE_VECTORS: usize = 4;
    const TRANSPOSED: [usize; 2] = <Avx2 as Simd<T>>::TRANSPOSED;

    #[inline(always)]
    fn enabled<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512dq,avx512vl,avx2,fma,bmi2")]
        #[inline(never)]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn mask(self, start: usize, end: usize) -> u16 {
        (!(u32::MAX << end) & u32::MAX << start) as u16
    }

    #[inline(always)]
    fn splat(self, value: T) -> __m512 {
        by_type!(_mm512_set1_ps | _mm512_set1_pd(value))
    }

    #[inline(always)]
    unsafe fn load(self, from: *const T, mask: Option<u16>) -> __m512 {
        match mask {
            Some(mask) => by_type!(_mm512_maskz_loadu_ps | _mm512_maskz_loadu_pd(mask, from)),
            None => unsafe { _mm512_loadu_ps(from.cast()) },
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut T, mask: Option<u16>, value: __m512) {
        match mask {
            Some(mask) => by_type!(_mm512_mask_storeu_ps | _mm512_mask_storeu_pd(to, mask, value)),
            None => unsafe { _mm512_storeu_ps(to.cast(), value) },
        }
    }

    arithmetic! {
        add(a, b): _mm512_add_ps | _mm512_add_pd;
        mul(a, b): _mm512_mul_ps | _mm512_mul_pd;
        div(a, b): _mm512_div_ps | _mm512_div_pd;
        mul_add(a, b, c): _mm512_fmadd_ps | _mm512_fmadd_pd;
        abs(a): _mm512_abs_ps | _mm512_abs_pd;
    }

    #[inline(always)]
    fn sum(self, a: __m512) -> T {
        self.half().sum(self.folded::<T>(a))
    }

    #[inline(always)]
    fn four_sums(self, [a, b, c, d]: [__m512; 4]) -> [T; 4] {
        self.half().four_sums([
            self.folded::<T>(a),
            self.folded::<T>(b),
            self.folded::<T>(c),
            self.folded::<T>(d),
        ])
    }

    #[inline(always)]
    unsafe fn transpose(self, from: (*const T, isize), to: (*mut T, isize)) {
        unsafe { self.half().transpose(from, to) }
    }
}
