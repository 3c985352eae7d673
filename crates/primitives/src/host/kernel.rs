//! The inner loops, in the widest vectors that the processor has.

use bytemuck::Pod;
use pulp::{Arch, MemMask, Simd, WithSimd};
use wavelane_hal::Real;

/// The columns of a panel and of a block of sums.
pub const WIDTH: usize = 64;
/// The rows whose sums are in registers at once.
pub(super) const HEIGHT: usize = 6;

/// The `f32` in one of this processor's vectors.
pub fn register_lanes() -> usize {
    struct Lanes;
    impl WithSimd for Lanes {
        type Output = usize;

        fn with_simd<V: Simd>(self, _: V) -> usize {
            V::F32_LANES
        }
    }
    Arch::new().dispatch(Lanes)
}

/// A type that sums are kept in.
pub trait Sum: Real {
    /// A register of them.
    type Vector<V: Simd>: Pod;
    /// Some of a register's lanes.
    type Mask<V: Simd>: Copy;

    /// A register of one value.
    fn splat<V: Simd>(simd: V, value: Self) -> Self::Vector<V>;
    /// `a + b`
    fn add<V: Simd>(simd: V, terms: [Self::Vector<V>; 2]) -> Self::Vector<V>;
    /// `a · b + c`
    fn mul_add<V: Simd>(
        simd: V,
        factors: [Self::Vector<V>; 2],
        c: Self::Vector<V>,
    ) -> Self::Vector<V>;
    /// The sum of the lanes.
    fn total<V: Simd>(simd: V, of: Self::Vector<V>) -> Self;
    /// The first lanes.
    fn mask<V: Simd>(simd: V, lanes: usize) -> Self::Mask<V>;
    /// Reads some lanes, and zeros the others.
    ///
    /// # Safety
    /// Those can be read.
    unsafe fn load<V: Simd>(simd: V, mask: Self::Mask<V>, from: *const Self) -> Self::Vector<V>;
    /// Reads the nth register from an element on, or some lanes of it.
    ///
    /// # Safety
    /// Those can be read.
    #[inline(always)]
    unsafe fn read<V: Simd>(
        simd: V,
        mask: Option<Self::Mask<V>>,
        first: *const Self,
        nth: usize,
    ) -> Self::Vector<V> {
        let from = first.cast::<Self::Vector<V>>().wrapping_add(nth);
        // SAFETY: the caller's promise.
        unsafe {
            match mask {
                Some(mask) => Self::load(simd, mask, from.cast()),
                None => from.read_unaligned(),
            }
        }
    }
    /// Writes some lanes.
    ///
    /// # Safety
    /// Those can be written.
    unsafe fn store<V: Simd>(simd: V, mask: Self::Mask<V>, into: *mut Self, of: Self::Vector<V>);
}

macro_rules! sum {
    ($type:ty: $vector:ident $mask:ident, $splat:ident $add:ident $mul_add:ident $total:ident, $between:ident $load:ident $store:ident) => {
        impl Sum for $type {
            type Vector<V: Simd> = V::$vector;
            type Mask<V: Simd> = V::$mask;

            #[inline(always)]
            fn splat<V: Simd>(simd: V, value: Self) -> V::$vector {
                simd.$splat(value)
            }

            #[inline(always)]
            fn add<V: Simd>(simd: V, [a, b]: [V::$vector; 2]) -> V::$vector {
                simd.$add(a, b)
            }

            #[inline(always)]
            fn mul_add<V: Simd>(simd: V, [a, b]: [V::$vector; 2], c: V::$vector) -> V::$vector {
                simd.$mul_add(a, b, c)
            }

            #[inline(always)]
            fn total<V: Simd>(simd: V, of: V::$vector) -> Self {
                simd.$total(of)
            }

            // The bare mask takes one instruction, where pulp's own would call a function.
            #[inline(always)]
            fn mask<V: Simd>(simd: V, lanes: usize) -> V::$mask {
                simd.$between(0, lanes as _).mask()
            }

            #[inline(always)]
            unsafe fn load<V: Simd>(simd: V, mask: V::$mask, from: *const Self) -> V::$vector {
                // SAFETY: the caller's promise.
                unsafe { simd.$load(MemMask::new(mask), from) }
            }

            #[inline(always)]
            unsafe fn store<V: Simd>(simd: V, mask: V::$mask, into: *mut Self, of: V::$vector) {
                // SAFETY: the caller's promise.
                unsafe { simd.$store(MemMask::new(mask), into, of) }
            }
        }
    };
}
sum!(f32: f32s m32s, splat_f32s add_f32s mul_add_e_f32s reduce_sum_f32s, mask_between_m32s mask_load_ptr_f32s mask_store_ptr_f32s);
sum!(f64: f64s m64s, splat_f64s add_f64s mul_add_e_f64s reduce_sum_f64s, mask_between_m64s mask_load_ptr_f64s mask_store_ptr_f64s);

/// One row of a panel or of a block of sums, on its own cache lines.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Line<S>(pub [S; WIDTH]);

impl<S: Sum> Line<S> {
    /// All zeros.
    pub const ZERO: Self = Self([S::ZERO; WIDTH]);

    /// Adds another line.
    #[inline(always)]
    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, term)| *sum += term);
    }
}

/// Where a row starts in the source, in the sums and in the output.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub source: isize,
    pub sums: usize,
    pub output: isize,
}

/// Where a term lies in each row of the source, and where its line starts in the panel.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub source: isize,
    pub panel: isize,
}

/// How the factors are read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    /// The panel's lines are padded to whole vectors.
    Padded,
    /// Nothing past their columns is read.
    Exact,
    /// The same, and column j reads the source j elements further on.
    Depthwise,
}

/// `sums[i][j] += Σ source[rows[i] + terms[t]] · panel[terms[t] + j]`, for each of the columns.
pub(super) struct Multiply<'a, S> {
    pub source: *const S,
    pub panel: *const S,
    /// Their lines are padded to whole vectors.
    pub sums: *mut S,
    /// If there is one, it takes the new sums.
    pub output: Option<*mut S>,
    pub rows: &'a [Row],
    pub terms: &'a [Term],
    pub columns: usize,
    /// Whether the sums are zero before, whatever they hold.
    pub is_first: bool,
    pub reading: Reading,
}

impl<S: Sum> Multiply<'_, S> {
    /// # Safety
    /// Every element that the formula reads or writes is there.
    pub unsafe fn run(&self) {
        match self.reading {
            Reading::Padded => Arch::new().dispatch(Vouched::<_, false, false>(self)),
            Reading::Exact => Arch::new().dispatch(Vouched::<_, true, false>(self)),
            Reading::Depthwise => Arch::new().dispatch(Vouched::<_, true, true>(self)),
        }
    }

    /// Asks for some rows, whose short runs the processor would not foresee.
    #[inline(always)]
    fn prefetch(&self, rows: &[Row]) {
        const PER_CACHE_LINE: usize = 16;
        for [term, ..] in self.terms.as_chunks::<PER_CACHE_LINE>().0 {
            for row in rows.iter().take(HEIGHT) {
                prefetch(self.source.wrapping_offset(row.source + term.source).cast());
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn prefetch(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has the instruction, and it takes any address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
}

/// The same, but only as far as the second cache.
#[inline(always)]
pub(super) fn prefetch_far(_address: *const i8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as above.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address)
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn prefetch(_address: *const i8) {}

/// Made only by [`Multiply::run`].
struct Vouched<'a, S, const IS_EXACT: bool, const IS_DEPTHWISE: bool>(&'a Multiply<'a, S>);

impl<S: Sum, const IS_EXACT: bool, const IS_DEPTHWISE: bool> WithSimd
    for Vouched<'_, S, IS_EXACT, IS_DEPTHWISE>
{
    type Output = ();

    #[inline(always)]
    fn with_simd<V: Simd>(self, simd: V) {
        let (lanes, mut column) = (size_of::<S::Vector<V>>() / size_of::<S>(), 0);
        while column < self.0.columns {
            column += match (self.0.columns - column).div_ceil(lanes) {
                4.. if V::REGISTER_COUNT >= 32 => self.strip::<V, 4>(simd, column),
                3 if V::REGISTER_COUNT >= 32 => self.strip::<V, 3>(simd, column),
                2.. => self.strip::<V, 2>(simd, column),
                _ => self.strip::<V, 1>(simd, column),
            };
        }
    }
}

impl<S: Sum, const IS_EXACT: bool, const IS_DEPTHWISE: bool>
    Vouched<'_, S, IS_EXACT, IS_DEPTHWISE>
{
    /// Sums some columns of every row, and returns how many.
    #[inline(always)]
    fn strip<V: Simd, const VECTORS: usize>(&self, simd: V, column: usize) -> usize {
        let lanes = size_of::<S::Vector<V>>() / size_of::<S>();
        let (width, mut rows) = ((self.0.columns - column).min(VECTORS * lanes), self.0.rows);
        let last = (S::mask(simd, width - (VECTORS - 1) * lanes), width == VECTORS * lanes);
        while !rows.is_empty() {
            // Few sums would wait for themselves, so narrow blocks repeat a row more readily.
            if rows.len() > if VECTORS > 2 { 4 } else { 2 } {
                let (own, later) = rows.split_at(rows.len().min(HEIGHT));
                self.0.prefetch(later);
                self.block::<V, HEIGHT, VECTORS>(simd, own, column, last);
                rows = later;
            } else {
                let (own, later) = rows.split_at(rows.len().min(2));
                self.block::<V, 2, VECTORS>(simd, own, column, last);
                rows = later;
            }
        }
        width
    }

    /// The last vector has the lanes of `mask`, which may be all.
    #[inline(always)]
    fn block<V: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: V,
        rows: &[Row],
        column: usize,
        (mask, is_whole): (S::Mask<V>, bool),
    ) {
        let (job, zero) = (self.0, S::splat(simd, S::ZERO));
        let source = job.source.wrapping_add(if IS_DEPTHWISE { column } else { 0 });
        let mut sources = [source; ROWS];
        for (i, source) in sources.iter_mut().enumerate() {
            *source = source.wrapping_offset(rows[i.min(rows.len() - 1)].source);
        }
        let (panel, mut sums) = (job.panel.wrapping_add(column), [[zero; VECTORS]; ROWS]);
        // SAFETY: the promise made to `run`.
        unsafe {
            for term in job.terms {
                let factors = Self::read::<V, VECTORS>(simd, mask, panel.offset(term.panel));
                if VECTORS > 2 && !IS_DEPTHWISE {
                    // For later blocks, where the rows are neighbours and the terms lie far apart.
                    prefetch(sources[0].wrapping_offset(term.source + 32).cast());
                }
                for i in 0..ROWS {
                    let first = sources[i].wrapping_offset(term.source);
                    let values = match IS_DEPTHWISE {
                        true => Self::read::<V, VECTORS>(simd, mask, first),
                        false => [S::splat(simd, *first); VECTORS],
                    };
                    for j in 0..VECTORS {
                        sums[i][j] = S::mul_add(simd, [values[j], factors[j]], sums[i][j]);
                    }
                }
            }
            for (i, mut sums) in sums.into_iter().enumerate() {
                let Some(row) = rows.get(i) else { break };
                let line = job.sums.add(row.sums + column).cast::<S::Vector<V>>();
                let into = job.output.map_or(line, |it| it.offset(row.output).add(column).cast());
                for (j, sum) in sums.iter_mut().enumerate() {
                    // The old sums come last, which keeps each chain of additions short.
                    if !job.is_first {
                        *sum = <S as Sum>::add(simd, [*sum, line.add(j).read_unaligned()]);
                    }
                    match j + 1 < VECTORS || is_whole || job.output.is_none() {
                        true => into.add(j).write_unaligned(*sum),
                        false => S::store(simd, mask, into.add(j).cast(), *sum),
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn read<V: Simd, const VECTORS: usize>(
        simd: V,
        mask: S::Mask<V>,
        first: *const S,
    ) -> [S::Vector<V>; VECTORS] {
        let mut vectors = [S::splat(simd, S::ZERO); VECTORS];
        for (j, vector) in vectors.iter_mut().enumerate() {
            let mask = if IS_EXACT && j + 1 == VECTORS { Some(mask) } else { None };
            // SAFETY: the caller's promise.
            *vector = unsafe { S::read(simd, mask, first, j) };
        }
        vectors
    }
}
