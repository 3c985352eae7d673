//! The vector routines that work element by element.

use wavelane_hal::{DevicePtr, Element, ElementType, Field, Geometry, bf16, f16};
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::Fixed;
use wavelane_primitives::host::lines::{Line, share, vectorised};
use wavelane_primitives::plan::OriginParams;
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
    Axpby,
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
    rotations: OriginParams,
    change: Change,
}

impl Blas {
    /// # Safety
    /// See the [engine](crate::engine).
    pub(super) unsafe fn update(
        &self,
        change: Change,
        factors: &[Factor<'_>],
        rotations: Option<&Array<'_>>,
        x: Array<'_>,
        y: Array<'_>,
    ) -> Result<()> {
        if y.is_empty() {
            return Ok(());
        }
        let (sweep, element, mut accesses) = (
            Sweep::new(self, &x, &y, y.members, usize::MAX),
            y.element,
            accesses(&[&x, &y], factors),
        );
        rotations.inspect(|rotations| rotations.declare(&mut accesses));
        let rotations = rotations.map(Array::origin_params);
        let factors = std::array::from_fn(|i| factors.get(i).copied().unwrap_or(Factor::ZERO));
        if self.is_cpu() {
            // SAFETY: the caller's promise, and the operands are on the host.
            return self.on_host(&accesses, || unsafe {
                match element {
                    ElementType::F16 => on_cpu::<f16>(change, &sweep, factors, rotations),
                    ElementType::Bf16 => on_cpu::<bf16>(change, &sweep, factors, rotations),
                    _ => for_field!(element, on_cpu(change, &sweep, factors, rotations)),
                }
            });
        }
        let params = Params {
            sweep,
            factors: factors.map(|factor| factor.params(element)),
            rotations: rotations.unwrap_or(OriginParams::spaced(DevicePtr::NULL, 0)),
            change,
        };
        let geometry = Geometry::strided(sweep.members * sweep.shares, Sweep::THREADS);
        // SAFETY: the caller's promise.
        unsafe { self.launch((&UPDATE, element), geometry, &params, &accesses) }
    }
}

unsafe fn on_cpu<T: Numeric>(
    change: Change,
    sweep: &Sweep,
    factors: [Factor<'_>; 5],
    rotations: Option<OriginParams>,
) {
    let is_real = T::TYPE.is_complex() && factors[0].is_real();
    // SAFETY: the factors are on the host.
    let common = factors.map(|it| T::Compute::from_c64(unsafe { it.read(T::TYPE.compute()) }));
    // SAFETY: the caller's promise, and each task has its share to itself.
    share(sweep.members * sweep.shares, sweep.members * sweep.length, |index| unsafe {
        let own = |rotations: OriginParams| {
            rotations.member::<T::Compute>(index / sweep.shares).cast::<[_; 5]>().read()
        };
        let (range, lines) = sweep.share::<T>(index);
        let lines = lines.map(|line| Line { first: line.at(range.start), ..line });
        change_lines(change, rotations.map_or(common, own), is_real, range.len(), lines);
    });
}

/// # Safety
/// This thread has `len` elements of each line to itself.
unsafe fn change_lines<T: Numeric>(
    change: Change,
    factors @ [first, second, ..]: [T::Compute; 5],
    is_real: bool,
    len: usize,
    lines: [Line<T>; 2],
) {
    let zero = T::Compute::ZERO;
    // SAFETY: the caller's promise, and each body gets the addresses of one element of each vector.
    unsafe {
        let rotate = |[xx, xy, yx, yy]: [T::Compute; 4]| {
            each(len, lines, move |x, y| {
                let (old_x, old_y) = ((*x).widen(), (*y).widen());
                (*x, *y) = (T::narrow(xx * old_x + xy * old_y), T::narrow(yx * old_x + yy * old_y));
            });
        };
        let term = move |factor, value: *mut T| {
            if factor == zero { zero } else { factor * (*value).widen() }
        };
        match change {
            Change::Axpy if first == zero => {}
            Change::Axpy => {
                each(len, lines, move |x, y| *y = T::narrow(first * (*x).widen() + (*y).widen()))
            }
            Change::Axpby => {
                each(len, lines, move |x, y| *y = T::narrow(term(first, x) + term(second, y)))
            }
            // A real factor must not turn one part's infinity into the other's NaN.
            Change::Scale if is_real => {
                let real = first.to_c64().re;
                each(len, lines, move |x, _| *x = T::from_c64((*x).to_c64() * real))
            }
            Change::Scale => each(len, lines, move |x, _| *x = T::narrow(first * (*x).widen())),
            Change::Copy => each(len, lines, move |x, y| *y = *x),
            Change::Swap => each(len, lines, move |x, y| (*x, *y) = (*y, *x)),
            Change::Rotate => rotate([first, second, -second.conjugate(), first]),
            Change::RotateModified => modified_matrix(factors).into_iter().for_each(rotate),
        }
    }
}

/// The rows of a modified rotation, unless it is the identity.
#[inline]
pub(crate) fn modified_matrix<T: Field>([flag, h11, h21, h12, h22]: [T; 5]) -> Option<[T; 4]> {
    match flag.to_c64().re {
        -2.0 => None,
        0.0 => Some([T::ONE, h12, h21, T::ONE]),
        flag if flag > 0.0 => Some([h11, T::ONE, -T::ONE, h22]),
        _ => Some([h11, h12, h21, h22]),
    }
}

fn each<T>(len: usize, lines: [Line<T>; 2], body: impl Fn(*mut T, *mut T) + Copy) {
    vectorised(
        lines,
        #[inline(always)]
        move |[x, y]| {
            for i in 0..len {
                body(x.at(i), y.at(i));
            }
        },
    );
}
