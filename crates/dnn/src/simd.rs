//! The CPU's inner loops for attention and for products with small weights, in `f32`.

use bytemuck::{Pod, Zeroable};
use pulp::{Arch, Simd, WithSimd};
use wavelane_hal::{DevicePtr, ElementType, f16};
use wavelane_primitives::Run;
use wavelane_primitives::rows::Scalar;

/// The columns of a panel.
pub(crate) const WIDTH: usize = 64;
/// The rows whose sums are in registers at once.
pub(crate) const HEIGHT: usize = 6;

/// One row of a panel or of its sums, on its own cache lines.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [f32; WIDTH]);

impl Line {
    pub const ZERO: Self = Self([0.0; WIDTH]);
}

/// Runs code for the processor's widest vectors. On x86 those come with the conversions of `f16`.
#[inline(always)]
pub(crate) fn dispatch<W: WithSimd>(work: W) -> W::Output {
    #[cfg(target_arch = "x86_64")]
    if let Arch::V3(simd) = Arch::new() {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn with_halves<W: WithSimd>(simd: pulp::x86::V3, work: W) -> W::Output {
            work.with_simd(simd)
        }
        if !is_x86_feature_detected!("f16c") {
            return Arch::Scalar.dispatch(work);
        }
        // SAFETY: the processor has those features.
        return unsafe { with_halves(simd, work) };
    }
    Arch::new().dispatch(work)
}

/// Converts 16 halves, inside [`dispatch`].
#[inline(always)]
pub(crate) fn widen_halves<V: Simd>(halves: [f16; 16]) -> [f32; 16] {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: `dispatch` gives vectors this wide only with these instructions.
    unsafe {
        use std::arch::x86_64::{__m128i, _mm256_cvtph_ps, _mm512_cvtph_ps};
        if V::F32_LANES == 16 {
            return bytemuck::cast(_mm512_cvtph_ps(bytemuck::cast(halves)));
        }
        if V::F32_LANES == 8 {
            let [low, high]: [__m128i; 2] = bytemuck::cast(halves);
            return bytemuck::cast([_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)]);
        }
    }
    let mut values = [0.0; 16];
    half::slice::HalfFloatSliceExt::convert_to_f32_slice(&halves[..], &mut values);
    values
}

/// Asks for the cache line of an address, which need not exist.
#[inline(always)]
pub(crate) fn prefetch(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it cannot fault.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_address.cast());
    }
}

/// Evenly spaced floats of 32 bits or fewer in the host's memory.
#[derive(Clone, Copy)]
pub(crate) struct Floats {
    pub element: ElementType,
    pub first: DevicePtr,
    pub stride: isize,
}

impl Floats {
    pub fn skip(self, count: usize) -> Self {
        let bytes = self.stride.wrapping_mul((count * self.element.size()) as isize);
        Self { first: self.first.byte_offset(bytes), ..self }
    }

    fn run(self, len: usize) -> Run {
        Run { element: self.element, first: self.first, stride: self.stride, len }
    }

    /// # Safety
    /// There is an element for each value.
    #[inline]
    pub unsafe fn read(self, values: &mut [f32]) {
        // SAFETY: the caller's promise.
        unsafe { f32::load(self.run(values.len()), values.as_mut_ptr()) }
    }

    /// # Safety
    /// There is an element for each value, which nothing else uses meanwhile.
    #[inline]
    pub unsafe fn write(self, values: &[f32]) {
        // SAFETY: the caller's promise.
        unsafe { f32::store(self.run(values.len()), values) }
    }
}

/// `sums[i][j] += Σ a[i · strides[0] + d · strides[1]] · panel[d][j]`, for at least the first `columns`.
pub(crate) struct Product<'a> {
    pub sums: &'a mut [Line],
    pub a: &'a [f32],
    pub strides: [usize; 2],
    pub panel: &'a [Line],
    pub columns: usize,
}

impl Product<'_> {
    pub fn add(self) {
        if let (Some(row), Some(depth)) =
            (self.sums.len().checked_sub(1), self.panel.len().checked_sub(1))
        {
            assert!(
                row * self.strides[0] + depth * self.strides[1] < self.a.len()
                    && self.columns <= WIDTH
            );
            Arch::new().dispatch(self);
        }
    }

    /// The same, slowly, but a zero hides an infinity or NaN.
    pub fn add_skipping_zeros(self) {
        for (row, sums) in self.sums.iter_mut().enumerate() {
            for (depth, line) in self.panel.iter().enumerate() {
                let a = self.a[row * self.strides[0] + depth * self.strides[1]];
                for (sum, &b) in sums.0.iter_mut().zip(&line.0) {
                    *sum += if a == 0.0 || b == 0.0 { 0.0 } else { a * b };
                }
            }
        }
    }

    /// `ROWS` rows from `top` on, by `VECTORS` registers from the `left`th on.
    #[inline(always)]
    fn block<V: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: V,
        top: usize,
        left: usize,
    ) {
        assert!((left + VECTORS) * V::F32_LANES <= WIDTH);
        let mut sums = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
        let ([down, along], mut a) = (self.strides, self.a[top * self.strides[0]..].as_ptr());
        for line in self.panel {
            // SAFETY: just checked, and a line is aligned for any vector.
            let b = unsafe {
                line.0.as_ptr().cast::<V::f32s>().add(left).cast::<[V::f32s; VECTORS]>().read()
            };
            for (row, sums) in sums.iter_mut().enumerate() {
                // SAFETY: `add` has checked the last of them.
                let a = simd.splat_f32s(unsafe { *a.add(row * down) });
                for i in 0..VECTORS {
                    sums[i] = simd.mul_add_e_f32s(a, b[i], sums[i]);
                }
            }
            a = a.wrapping_add(along);
        }
        for (line, sums) in self.sums[top..top + ROWS].iter_mut().zip(&sums) {
            for (old, &sum) in
                V::as_mut_simd_f32s(&mut line.0).0[left..left + VECTORS].iter_mut().zip(sums)
            {
                *old = simd.add_f32s(*old, sum);
            }
        }
    }

    #[inline(always)]
    fn in_strips<V: Simd, const VECTORS: usize>(mut self, simd: V) {
        for left in (0..self.columns.div_ceil(V::F32_LANES)).step_by(VECTORS) {
            let mut top = 0;
            while top < self.sums.len() {
                let rows = [HEIGHT, 2, 1]
                    .into_iter()
                    .find(|rows| top + rows <= self.sums.len())
                    .unwrap_or(1);
                match rows {
                    HEIGHT => self.block::<V, HEIGHT, VECTORS>(simd, top, left),
                    2 => self.block::<V, 2, VECTORS>(simd, top, left),
                    _ => self.block::<V, 1, VECTORS>(simd, top, left),
                }
                top += rows;
            }
        }
    }
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<V: Simd>(self, simd: V) {
        if V::REGISTER_COUNT >= 32 && self.columns > 2 * V::F32_LANES {
            self.in_strips::<V, 4>(simd)
        } else {
            self.in_strips::<V, 2>(simd)
        }
    }
}
