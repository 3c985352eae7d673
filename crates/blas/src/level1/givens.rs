//! Constructing plane rotations. givens.hip has the same steps for scalars on a GPU.

use wavelane_hal::{Element, ElementType, Field, Float, Geometry, Real, Slice, SliceMut, c64};
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::Fixed;
use wavelane_primitives::plan::OriginParams;

use crate::array::Array;
use crate::engine::{accesses, for_field, template};
use crate::routine::{Invocation, Routine};
use crate::{Blas, Result};

static SOURCE: Source = embed!("givens.hip");
pub(crate) static GIVENS: Fixed = Fixed {
    elements: ElementType::FIELDS,
    kernel: |element| template(&SOURCE, "wl::Givens", element).with_params::<Params>(),
};
pub(crate) static MODIFIED_GIVENS: Fixed = Fixed {
    elements: &[ElementType::F32, ElementType::F64],
    kernel: |element| template(&SOURCE, "wl::ModifiedGivens", element).with_params::<Params>(),
};
const THREADS: u32 = 64;

/// The rotation that turns (a, b) into (r, 0): BLAS's `rotg`.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Givens<T: Field> {
    /// What `a` becomes.
    pub r: T,
    /// For real numbers, what BLAS leaves in `b` to recover the rotation from. Else `b` itself.
    pub z: T,
    /// The cosine.
    pub c: T::Real,
    /// The sine.
    pub s: T,
}

impl<T: Field> Givens<T> {
    /// Computes the rotation on the host.
    pub fn new(a: T, b: T) -> Self {
        let (wide_a, wide_b, is_real) = (a.to_c64(), b.to_c64(), !T::TYPE.is_complex());
        let (size_a, size_b) = (wide_a.norm(), wide_b.norm());
        // Leaving early keeps 0 / 0 from raising the invalid flag, which Fortran programs report.
        if size_b == 0.0 {
            return Self { r: a, z: T::ZERO, c: Element::from_f64(1.0), s: T::ZERO };
        }
        let length = size_a.hypot(size_b);
        let (phase, c) = if is_real && size_b >= size_a {
            (wide_b / size_b, wide_a.re / length * wide_b.re.signum())
        } else if size_a == 0.0 {
            (c64::ONE, 0.0)
        } else {
            (wide_a / size_a, size_a / length)
        };
        let s = phase * (wide_b / length).conj();
        let z = match () {
            () if size_a > size_b => s.re,
            () if c != 0.0 => 1.0 / c,
            () => 1.0,
        };
        Self {
            r: T::from_c64(phase * length),
            z: if is_real { T::from_f64(z) } else { b },
            c: Element::from_f64(c),
            s: T::from_c64(s),
        }
    }
}

/// The rotation without square roots that zeros the second of (√d₁ · x₁, √d₂ · y₁): BLAS's `rotmg`.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct ModifiedGivens<T> {
    /// The new d₁ and d₂.
    pub d: [T; 2],
    /// The new x₁.
    pub x1: T,
    /// A flag, and then h₁₁, h₂₁, h₁₂ and h₂₂. Flag 0 implies ones on the diagonal, flag 1 implies
    /// 1 and −1 off it, and flag −2 the identity. What is implied is zero here.
    pub rotation: [T; 5],
}

impl<T: Real> ModifiedGivens<T> {
    /// Computes the rotation on the host.
    pub fn new(d: [T; 2], x1: T, y1: T) -> Self {
        const STEP: f64 = 4096.0;
        let (mut d, mut x1, y1) = (d.map(Float::to_f64), x1.to_f64(), y1.to_f64());
        let (p1, p2) = (d[0] * x1, d[1] * y1);
        if d[0] >= 0.0 && p2 == 0.0 {
            let identity = [-2.0, 0.0, 0.0, 0.0, 0.0].map(T::from_f64);
            return Self { d: d.map(T::from_f64), x1: T::from_f64(x1), rotation: identity };
        }
        let x_leads = (p1 * x1).abs() > (p2 * y1).abs();
        let u = if x_leads { 1.0 + p2 / p1 * (y1 / x1) } else { 1.0 + p1 / p2 * (x1 / y1) };
        let (mut flag, mut h) = (-1.0, [[0.0; 2]; 2]);
        if d[0] < 0.0 || (if x_leads { u <= 0.0 } else { p2 * y1 < 0.0 }) {
            (d, x1) = ([0.0; 2], 0.0);
        } else if x_leads {
            (flag, h, d, x1) = (0.0, [[1.0, p2 / p1], [-y1 / x1, 1.0]], d.map(|d| d / u), x1 * u);
        } else {
            (flag, h, d, x1) =
                (1.0, [[p1 / p2, 1.0], [-1.0, x1 / y1]], [d[1] / u, d[0] / u], y1 * u);
        }

        for row in 0..2 {
            let is_extreme = |d: f64| {
                d != 0.0 && d.is_finite() && (d.abs() <= STEP.powi(-2) || d.abs() >= STEP.powi(2))
            };
            while is_extreme(d[row]) {
                let factor = if d[row].abs() < 1.0 { 1.0 / STEP } else { STEP };
                (flag, d[row], h[row]) =
                    (-1.0, d[row] / (factor * factor), h[row].map(|h| h * factor));
                x1 *= if row == 0 { factor } else { 1.0 };
            }
        }
        let unless = |implied_by: f64, value| if flag == implied_by { 0.0 } else { value };
        let rotation = [
            flag,
            unless(0.0, h[0][0]),
            unless(1.0, h[1][0]),
            unless(1.0, h[0][1]),
            unless(0.0, h[1][1]),
        ];
        Self { d: d.map(T::from_f64), x1: T::from_f64(x1), rotation: rotation.map(T::from_f64) }
    }
}

impl Blas {
    /// [`Givens::new`] for numbers on the device, without waiting. `a` becomes r, and `b` becomes z.
    pub fn rotg<T: Field>(
        &self,
        [a, b]: [SliceMut<'_, T>; 2],
        c: SliceMut<'_, T::Real>,
        s: SliceMut<'_, T>,
    ) -> Result<()> {
        self.rotg_each([a.slice(..1)?, b], c, s)
    }

    /// [`rotg`](Self::rotg) for each element of `a`.
    pub fn rotg_each<T: Field>(
        &self,
        [a, b]: [SliceMut<'_, T>; 2],
        c: SliceMut<'_, T::Real>,
        s: SliceMut<'_, T>,
    ) -> Result<()> {
        let count = a.len();
        let (b, c, s) = (b.slice(..count)?, c.slice(..count)?, s.slice(..count)?);
        let numbers = |element, access| Array::packed(element, access, count, [1, 1]);
        let [a, b, s] = [&a, &b, &s].map(|slice| numbers(T::TYPE, slice.access()));
        self.perform(Routine::Rotg.of(&[], &[a, b, numbers(T::TYPE.real(), c.access()), s]))
    }

    /// [`ModifiedGivens::new`] for numbers on the device, without waiting.
    pub fn rotmg<T: Real>(
        &self,
        [d1, d2, x1]: [SliceMut<'_, T>; 3],
        y1: Slice<'_, T>,
        rotation: SliceMut<'_, T>,
    ) -> Result<()> {
        self.rotmg_each([d1.slice(..1)?, d2, x1], y1, rotation)
    }

    /// [`rotmg`](Self::rotmg) for each element of `d1`. The rotations lie one after another.
    pub fn rotmg_each<T: Real>(
        &self,
        [d1, d2, x1]: [SliceMut<'_, T>; 3],
        y1: Slice<'_, T>,
        rotations: SliceMut<'_, T>,
    ) -> Result<()> {
        let count = d1.len();
        let (d2, x1, y1) = (d2.slice(..count)?, x1.slice(..count)?, y1.slice(..count)?);
        let rotations = rotations.slice(..count.saturating_mul(5))?;
        let numbers = |access, each| Array::packed(T::TYPE, access, count, [each, 1]);
        let [d1, d2, x1] = [&d1, &d2, &x1].map(|slice| numbers(slice.access(), 1));
        let operands = [d1, d2, x1, numbers(y1.access(), 1), numbers(rotations.access(), 5)];
        self.perform(Routine::Rotmg.of(&[], &operands))
    }

    /// The operands all have one count of members, and the routine's sizes.
    pub(crate) fn make_rotations(&self, call: &Invocation<'_>) -> Result<()> {
        let Array { element, members, .. } = call.operands[0];
        let arrays: [_; 5] = std::array::from_fn(|i| &call.operands[i % call.operands.len()]);
        let accesses = accesses(&arrays[..call.operands.len()], &[]);
        self.stream().check_operands(&accesses)?;
        let params = Params { numbers: arrays.map(Array::origin_params), members };
        let is_modified = call.routine == Routine::Rotmg;
        if members == 0 {
            return Ok(());
        } else if self.is_cpu() {
            // SAFETY: the operands are on the host.
            return self.on_host(&accesses, || unsafe {
                match element {
                    ElementType::F32 if is_modified => modified_on_cpu::<f32>(&params),
                    _ if is_modified => modified_on_cpu::<f64>(&params),
                    _ => for_field!(element, on_cpu(&params)),
                }
            });
        }
        let kernel = if is_modified { &MODIFIED_GIVENS } else { &GIVENS };
        let geometry = Geometry::strided(members.div_ceil(THREADS as usize), THREADS);
        // SAFETY: the kernel touches just the routine's numbers of each member.
        unsafe { self.launch((kernel, element), geometry, &params, &accesses) }
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    /// In the order of BLAS's arguments.
    numbers: [OriginParams; 5],
    members: usize,
}

unsafe fn on_cpu<T: Field>(&Params { numbers: [a, b, c, s, _], members }: &Params) {
    for member in 0..members {
        // SAFETY: the caller's promise.
        unsafe {
            let [a, b, s] = [a, b, s].map(|origin| origin.member::<T>(member));
            let rotation = Givens::new(*a, *b);
            (*a, *b, *c.member(member), *s) = (rotation.r, rotation.z, rotation.c, rotation.s);
        }
    }
}

unsafe fn modified_on_cpu<T: Real>(&Params { numbers, members }: &Params) {
    for member in 0..members {
        // SAFETY: the caller's promise.
        unsafe {
            let [d1, d2, x1, y1, rotation] = numbers.map(|origin| origin.member::<T>(member));
            let result = ModifiedGivens::new([*d1, *d2], *x1, *y1);
            ([*d1, *d2], *x1, *rotation.cast()) = (result.d, result.x1, result.rotation);
        }
    }
}
