//! Conversions between all element types, and constants.

use wavelane_hal::{Element, ElementType};
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::rows::{Room, RowFunction, Rows, Scalar, Strip};

use super::{NUMBERS, Number, Operand, TensorView, TensorViewMut, broadcast, in_scalar};
use crate::error::naming;
use crate::{Dnn, Result};

static SOURCE: Source = embed!("operations/", "cast.hip");
/// In the order of `Cast::operator()`.
const REALS: &[&[ElementType]] = &[ElementType::FLOATS, ElementType::INTEGERS, ElementType::FP8];
pub(super) static CAST: RowFunction = RowFunction::pointwise::<2, Cast>(&SOURCE, "wl::Cast", REALS);
pub(super) static FILL: RowFunction =
    RowFunction::pointwise::<1, Fill>(&SOURCE, "wl::Fill", NUMBERS);

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Cast {
    target: u32,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Fill {
    bits: u64,
}

impl Dnn {
    /// `y = x`, from any element type and layout to any other. `x` is broadcast.
    ///
    /// Floats round to nearest, and fp8 stops at its largest number. Integers wrap round. A float
    /// becomes an integer as with `as`: it loses its fraction and stops at the type's limits, and
    /// NaN gives zero. A complex number becomes real by losing its imaginary part.
    pub fn cast<'a, T: Element, U: Element>(
        &self,
        x: impl Into<TensorView<'a, T>>,
        y: impl Into<TensorViewMut<'a, U>>,
    ) -> Result<()> {
        let (x, y) = (x.into().tensor, y.into().tensor);
        // SAFETY: they are views, and have one shape.
        naming("cast", || unsafe { self.convert(broadcast("x", x, y.shape())?, y) })
    }

    /// Sets every element to one value.
    pub fn fill<'a, T: Number>(&self, value: T, y: impl Into<TensorViewMut<'a, T>>) -> Result<()> {
        let mut bits = 0u64;
        bytemuck::bytes_of_mut(&mut bits)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(&value));
        let y = y.into().tensor;
        // SAFETY: it is a mutable view.
        unsafe {
            match T::TYPE {
                ElementType::I64 => self.fill_with(bits.cast_signed(), bits, y),
                _ => self.fill_with(value.to_c64().re, bits, y),
            }
        }
    }

    /// # Safety
    /// `y` is a mutable view of numbers.
    unsafe fn fill_with<S: Scalar>(&self, value: S, bits: u64, y: Operand<'_>) -> Result<()> {
        let on_cpu =
            |strip: &Strip<'_, 1>| strip.write(0, Room::new().fill(strip.count(), |_| value));
        // SAFETY: the caller's promise.
        Ok(unsafe {
            self.context.each_strip((&FILL, y.element), Fill { bits }, Rows::new([y]), &on_cpu)
        }?)
    }

    /// # Safety
    /// The tensors are views of one shape, and `y` is mutable.
    pub(crate) unsafe fn convert<'a>(&self, x: Operand<'a>, y: Operand<'a>) -> Result<()> {
        fn on_cpu<S: Scalar>(strip: &Strip<'_, 2>) {
            strip.write(0, strip.read::<S>(1, &mut Room::new()));
        }
        let target = REALS.iter().copied().flatten().position(|&real| real == y.element);
        // SAFETY: the caller's promise, which holds for the parts of complex numbers too.
        unsafe {
            match target {
                None => {
                    self.convert(part(x, 0), part(y, 0))?;
                    match x.element.is_complex() {
                        true => self.convert(part(x, 1), part(y, 1)),
                        false => self.fill_with(0.0f64, 0, part(y, 1)),
                    }
                }
                Some(_) if x.element.is_complex() => self.convert(part(x, 0), y),
                Some(_) if x.element == y.element && ElementType::FLOATS.contains(&x.element) => {
                    Ok(self.context.copy(x, y)?)
                }
                Some(target) => Ok(self.context.each_strip(
                    (&CAST, x.element),
                    Cast { target: target as u32 },
                    Rows::new([y, x]),
                    &|strip| in_scalar!(x.element, on_cpu(strip)),
                )?),
            }
        }
    }
}

/// The real parts of a tensor, or the imaginary ones of a complex tensor.
fn part(tensor: Operand<'_>, index: usize) -> Operand<'_> {
    let element = tensor.element.real();
    let parts = (tensor.element.size() / element.size()) as isize;
    let at = tensor.at.byte_offset((index * element.size()) as isize);
    Operand {
        at,
        element,
        strides: tensor.strides.map(|stride| stride.wrapping_mul(parts)),
        ..tensor
    }
}
