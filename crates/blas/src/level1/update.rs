//! The vector routines that work element by element.

use wavelane_hal::{Element, ElementType, Field, Geometry, bf16, f16};
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::Fixed;
use wavelane_primitives::host::lines::{share, vectorised};
use wavelane_primitives::{Factor, ScalarParams};

use super::{Numeric, Sweep};
use crate::array::Array;
use crate::engine::{accesses, for_field, template};
use crate::{Blas, Result};

static SOURCE: Source = embed!("update.hip");
pub(crate) static UPDATE: Fixed = Fixed {
    elements: crate::engine::VECTOR_ELEMENTS,
    kernel: |element| template(&SOURCE, "wl::Update", element).with_params::<Params>(),
};

/// Mirrors `Change` in update.hip.
#[apply(mirrored!)]
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub(super) enum Change {
    Axpy,
    Scale,
    Copy,
    Swap,
    Rotate,
    RotateModified,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    sweep: Sweep,
    factors: [ScalarParams; 5],
    change: Change,
}

impl Blas {
    /// # Safety
    /// See the [engine](crate::engine).
    pub(super) unsafe fn update(
        &self,
        change: Change,
        factors: &[Factor<'_>],
        x: Array<'_>,
        y: Array<'_>,
    ) -> Result<()> {
        if y.is_empty() {
            return Ok(());
        }
        let (sweep, element, accesses) = (
            Sweep::new(self, &x, &y, y.members, usize::MAX),
            y.element,
            accesses(&[&x, &y], factors),
        );
        let factors = std::array::from_fn(|i| factors.get(i).copied().unwrap_or(Factor::ZERO));
        if self.is_cpu() {
            // SAFETY: the caller's promise, and the operands are on the host.
            return self.on_host(&accesses, || unsafe {
                match element {
                    ElementType::F16 => on_cpu::<f16>(change, &sweep, factors),
                    ElementType::Bf16 => on_cpu::<bf16>(change, &sweep, factors),
                    _ => for_field!(element, on_cpu(change, &sweep, factors)),
                }
            });
        }
        let params =
            Params { sweep, factors: factors.map(|factor| factor.params(element)), change };
        let geometry = Geometry::strided(sweep.members * sweep.shares, Sweep::THREADS);
        // SAFETY: the caller's promise.
        unsafe { self.launch((&UPDATE, element), geometry, &params, &accesses) }
    }
}

unsafe fn on_cpu<T: Numeric>(change: Change, sweep: &Sweep, factors: [Factor<'_>; 5]) {
    let (one, is_real) = (T::Compute::ONE, T::TYPE.is_complex() && factors[0].is_real());
    // SAFETY: the factors are on the host.
    let values = factors.map(|factor| unsafe { factor.read(T::TYPE.compute()) });
    let ([first, second, h21, h12, h22], real) = (values.map(T::Compute::from_c64), values[0].re);
    // SAFETY: the caller's promise, and each body gets the addresses of one element of each vector.
    unsafe {
        let rotate = |[xx, xy, yx, yy]: [T::Compute; 4]| {
            each(sweep, move |x: *mut T, y| {
                let (old_x, old_y) = ((*x).widen(), (*y).widen());
                (*x, *y) = (T::narrow(xx * old_x + xy * old_y), T::narrow(yx * old_x + yy * old_y));
            });
        };
        match change {
            Change::Axpy if first == T::Compute::ZERO => {}
            Change::Axpy => {
                each(sweep, move |x: *mut T, y| *y = T::narrow(first * (*x).widen() + (*y).widen()))
            }
            // A real factor must not turn one part's infinity into the other's NaN.
            Change::Scale if is_real => {
                each(sweep, move |x: *mut T, _| *x = T::from_c64((*x).to_c64() * real))
            }
            Change::Scale => each(sweep, move |x: *mut T, _| *x = T::narrow(first * (*x).widen())),
            Change::Copy => each(sweep, move |x: *mut T, y| *y = *x),
            Change::Swap => each(sweep, move |x: *mut T, y| (*x, *y) = (*y, *x)),
            Change::Rotate => rotate([first, second, -second.conjugate(), first]),
            Change::RotateModified if real == -2.0 => {}
            Change::RotateModified if real == 0.0 => rotate([one, h12, h21, one]),
            Change::RotateModified if real > 0.0 => rotate([second, one, -one, h22]),
            Change::RotateModified => rotate([second, h12, h21, h22]),
        }
    }
}

/// # Safety
/// The vectors are on the host, and have this type.
unsafe fn each<T>(sweep: &Sweep, body: impl Fn(*mut T, *mut T) + Sync + Send + Copy) {
    share(sweep.members * sweep.shares, sweep.members * sweep.length, |index| {
        // SAFETY: the caller's promise.
        let ((range, lines), body) = (unsafe { sweep.share::<T>(index) }, body);
        vectorised(
            lines,
            #[inline(always)]
            move |[x, y]| {
                for i in range.clone() {
                    body(x.at(i), y.at(i));
                }
            },
        );
    });
}
