//! Handing the engine's operands to the CPU's kernels for [real numbers](crate::host).
//!
//! Each method computes nothing and returns `None` unless those kernels take its operands. It has
//! the safety contract of the [engine](super).
#![allow(clippy::undocumented_unsafe_blocks, reason = "each passes on the caller's promise")]

use wavelane_hal::{ElementType, Field};
use wavelane_primitives::Factor;
use wavelane_primitives::host::lines::share;

use super::accesses;
use crate::array::{Array, Structure, Symmetry};
use crate::gemm::GemmCall;
use crate::host::level3::{self, Triangular};
use crate::host::{Action, Band, Block, Columns, Line, Product, level2};
use crate::{Blas, Diagonal, Result, Side, Triangle};

/// Evaluates an expression in which `$type` is the real type of this name, if it is one.
macro_rules! for_real {
    ($blas:expr, $element:expr, $type:ident => $body:expr) => {
        match $element {
            ElementType::F32 if $blas.is_cpu() => {
                type $type = f32;
                $body
            }
            ElementType::F64 if $blas.is_cpu() => {
                type $type = f64;
                $body
            }
            _ => None,
        }
    };
}

impl Structure {
    /// With no address yet.
    fn columns<T: Field>(&self) -> Option<Columns<T>> {
        let is_transposed = self.is_along_rows();
        let Self { shape, strides, curves, below, above, .. } =
            if is_transposed { self.transposed() } else { *self };
        let (first, band) = (std::ptr::null_mut(), Band { below, above });
        let columns =
            Columns { first, step: strides[1], curve: curves[1], shape, band, is_transposed };
        (strides[0] == 1 && curves[0] == 0 && columns.has_short_sums()).then_some(columns)
    }

    fn diagonal(&self) -> Diagonal {
        if self.has_unit_diagonal.get() { Diagonal::Unit } else { Diagonal::Stored }
    }

    fn block<T>(&self) -> Block<T> {
        Block { first: std::ptr::null_mut(), strides: self.strides }
    }
}

impl Array<'_> {
    unsafe fn block_of<T>(&self, member: usize) -> Block<T> {
        Block { first: unsafe { self.origin_params().member(member) }, strides: self.form.strides }
    }

    unsafe fn line_of<T: Field>(&self, member: usize) -> Line<T> {
        unsafe { self.block_of(member) }.column()
    }

    unsafe fn placed<T>(&self, columns: Columns<T>, member: usize) -> Columns<T> {
        Columns { first: unsafe { self.block_of(member) }.first, ..columns }
    }
}

impl Blas {
    /// Runs `work` on each member of the last array, with the factors' values.
    unsafe fn each_member<T: Field>(
        &self,
        (arrays, factors): (&[&Array<'_>], [Factor<'_>; 2]),
        work_of_one: usize,
        work: &(dyn Fn(usize, [T; 2]) + Sync),
    ) -> Option<Result<()>> {
        let members = arrays.last()?.members;
        Some(self.on_host(&accesses(arrays, &factors), || {
            let values = factors.map(|factor| T::from_c64(unsafe { factor.read(T::TYPE) }));
            share(members, members.saturating_mul(work_of_one), |member| work(member, values));
        }))
    }

    pub(crate) unsafe fn real_matvec(
        &self,
        factors: [Factor<'_>; 2],
        [a, x, y]: [&Array<'_>; 3],
    ) -> Option<Result<()>> {
        for_real!(self, y.element, T => unsafe {
            let columns = a.form.columns::<T>()?;
            self.each_member((&[a, x, y], factors), columns.elements(), &|member, [alpha, beta]| {
                let (matrix, x, y) = (a.placed(columns, member), x.line_of(member), y.line_of(member));
                match a.form.symmetry {
                    Symmetry::None => level2::product(alpha, &matrix, x, beta, y),
                    _ => level2::symmetric_product(alpha, &matrix, x, beta, y),
                }
            })
        })
    }

    pub(crate) unsafe fn real_update(
        &self,
        alpha: Factor<'_>,
        rank: usize,
        [x, y, a]: [&Array<'_>; 3],
    ) -> Option<Result<()>> {
        for_real!(self, a.element, T => unsafe {
            let columns = a.form.columns::<T>()?;
            let update = if rank == 2 { level2::update::<T, true> } else { level2::update::<T, false> };
            self.each_member((&[x, y, a], [alpha; 2]), columns.elements(), &|member, [alpha, _]| {
                update(alpha, x.line_of(member), y.line_of(member), &a.placed(columns, member))
            })
        })
    }

    pub(crate) unsafe fn real_triangular(
        &self,
        (action, triangle): (Action, Triangle),
        alpha: Factor<'_>,
        [a, b]: [&Array<'_>; 2],
    ) -> Option<Result<()>> {
        let (diagonal, operands) = (a.form.diagonal(), (&[a, b][..], [alpha; 2]));
        for_real!(self, b.element, T => unsafe {
            if b.columns() == 1 && alpha.is(1.0) {
                let columns = a.form.columns::<T>()?;
                return self.each_member::<T>(operands, columns.elements(), &|member, _| {
                    level2::triangular(action, &a.placed(columns, member), diagonal, b.line_of(member))
                });
            }
            // One column may come with band or packed storage.
            let is_full = a.form.curves == [0; 2] && a.form.below.max(a.form.above) >= a.rows() as isize - 1;
            let scale = alpha.value().filter(|_| is_full)?.re as T;
            let with = |matrix, output| {
                Triangular::new((action, Side::Left), (matrix, triangle, diagonal), scale, (output, b.form.shape))
            };
            let unplaced = Some(with(a.form.block(), b.form.block())).filter(Triangular::is_taken)?;
            self.each_member::<T>(operands, unplaced.work(), &|member, _| {
                with(a.block_of(member), b.block_of(member)).run()
            })
        })
    }

    pub(crate) unsafe fn real_symmetric_product(
        &self,
        (side, triangle): (Side, Triangle),
        GemmCall { alpha, a, b, beta, c, .. }: &GemmCall<'_>,
    ) -> Option<Result<()>> {
        for_real!(self, c.element, T => unsafe {
            let (shape, scale) = ([c.rows(), c.columns(), a.columns()], alpha.value()?.re as T);
            let with = |[a, b, c]: [Block<T>; 3], beta| {
                Product { shape, alpha: scale, beta, a, b, c, band: Band::WHOLE }
            };
            let unplaced = Some(with([a, b, c].map(|it| it.form.block()), scale)).filter(Product::is_taken)?;
            self.each_member((&[a, b, c], [*alpha, *beta]), unplaced.work(), &|member, [_, beta]| {
                level3::symmetric_product(side, triangle, &with([a, b, c].map(|it| it.block_of(member)), beta))
            })
        })
    }
}
