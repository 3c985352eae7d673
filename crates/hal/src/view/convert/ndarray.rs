use std::array::from_fn;

use bytemuck::Pod;
use ndarray::{ArrayView, ArrayViewMut, Axis, Dim, Dimension, ShapeBuilder, StrideShape};

use crate::{Error, Mutability, Result, View, ViewMut};

impl<'a, T: Pod, const N: usize> From<ArrayView<'a, T, Dim<[usize; N]>>> for View<'a, T, N>
where
    Dim<[usize; N]>: Dimension,
{
    fn from(array: ArrayView<'a, T, Dim<[usize; N]>>) -> Self {
        let (shape, strides) = (from_fn(|i| array.shape()[i]), from_fn(|i| array.strides()[i]));
        // SAFETY: the array borrows these elements for as long.
        unsafe { Self::of_host(array.as_ptr(), shape, strides) }
    }
}

impl<'a, T: Pod, const N: usize> From<ArrayViewMut<'a, T, Dim<[usize; N]>>> for ViewMut<'a, T, N>
where
    Dim<[usize; N]>: Dimension,
{
    fn from(mut array: ArrayViewMut<'a, T, Dim<[usize; N]>>) -> Self {
        let (shape, strides) = (from_fn(|i| array.shape()[i]), from_fn(|i| array.strides()[i]));
        // SAFETY: the array has these distinct elements to itself, and is given up.
        unsafe { Self::of_host(array.as_mut_ptr(), shape, strides) }
    }
}

/// Fails unless the view is on the CPU.
impl<'a, T: Pod, const N: usize> TryFrom<View<'a, T, N>> for ArrayView<'a, T, Dim<[usize; N]>>
where
    Dim<[usize; N]>: Dimension,
{
    type Error = Error;

    fn try_from(view: View<'a, T, N>) -> Result<Self> {
        let (shape, lowest) = upwards(&view)?;
        // SAFETY: the view borrows these elements for as long, and no CPU work outlasts its call.
        let mut array = unsafe { Self::from_shape_ptr(shape, lowest) };
        reversed_axes(&view).for_each(|axis| array.invert_axis(Axis(axis)));
        Ok(array)
    }
}

/// Fails unless the view is on the CPU.
impl<'a, T: Pod, const N: usize> TryFrom<ViewMut<'a, T, N>> for ArrayViewMut<'a, T, Dim<[usize; N]>>
where
    Dim<[usize; N]>: Dimension,
{
    type Error = Error;

    fn try_from(view: ViewMut<'a, T, N>) -> Result<Self> {
        let (shape, lowest) = upwards(&view)?;
        // SAFETY: as for a shared view. This one has its distinct elements to itself.
        let mut array = unsafe { Self::from_shape_ptr(shape, lowest) };
        reversed_axes(&view).for_each(|axis| array.invert_axis(Axis(axis)));
        Ok(array)
    }
}

fn reversed_axes<T: Pod, const N: usize>(
    view: &View<'_, T, N, impl Mutability>,
) -> impl Iterator<Item = usize> {
    (0..N).filter(|&axis| !view.is_empty() && view.shape()[axis] > 1 && view.strides()[axis] < 0)
}

/// The same elements from the lowest address up, since ndarray is not given negative strides.
fn upwards<T: Pod, const N: usize>(
    view: &View<'_, T, N, impl Mutability>,
) -> Result<(StrideShape<Dim<[usize; N]>>, *mut T)>
where
    Dim<[usize; N]>: Dimension,
{
    let (mut shape, mut strides) = (Dim::<[usize; N]>::default(), Dim::<[usize; N]>::default());
    for (axis, (extent, stride)) in view.shape().into_iter().zip(view.strides()).enumerate() {
        shape[axis] = extent;
        strides[axis] = if extent > 1 { stride.unsigned_abs() } else { 0 };
    }
    let origin = view.host_origin()?;
    Ok(if view.is_empty() {
        (shape.into(), std::ptr::dangling_mut())
    } else {
        (shape.strides(strides), origin.wrapping_sub(view.layout().offset))
    })
}
