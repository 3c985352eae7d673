//! The CPU solver, which halves the work until each share is small.

use std::slice;

use wavelane_hal::{ElementType, Properties, Real};
use wavelane_kcache::select::{Declined, Offer, Solver};
use wavelane_kcache::{Handle, Result};

use super::{Call, Plan, Problem};

/// Rows and entries that are not worth sharing between threads.
const SMALL_SHARE: usize = 1 << 15;

pub(super) struct Cpu;

impl Solver<Problem> for Cpu {
    fn name(&self) -> &'static str {
        "csr/cpu"
    }

    fn offers(
        &self,
        &problem: &Problem,
        device: &Properties,
    ) -> Result<Vec<Offer<Problem>>, Declined> {
        Declined::unless(!device.architecture.is_gpu(), "runs only on the CPU")?;
        Ok(vec![Offer::<Problem>::new("", problem.memory_seconds(device), move |_| {
            Ok(Box::new(CpuPlan(problem)))
        })])
    }
}

struct CpuPlan(Problem);

impl Plan for CpuPlan {
    unsafe fn run(&self, handle: &Handle, call: &Call<'_>) -> Result<()> {
        let multiply =
            if self.0.element == ElementType::F64 { multiply::<f64> } else { multiply::<f32> };
        // SAFETY: the caller vouches for the sizes, and `run_on_host` checks where the arrays are.
        Ok(handle.stream().run_on_host(&call.accesses(), || unsafe { multiply(&self.0, call) })?)
    }
}

/// # Safety
/// The call's arrays are on the host, and have the problem's type and sizes.
unsafe fn multiply<T: Real>(problem: &Problem, call: &Call<'_>) {
    let [rows, columns] = problem.shape;
    // SAFETY: the caller's promise.
    unsafe {
        let product = Product::<T> {
            indices: slice::from_raw_parts(call.indices.address().as_ptr(), problem.entries),
            values: slice::from_raw_parts(call.values.address().as_ptr(), problem.entries),
            x: slice::from_raw_parts(call.x.address().as_ptr(), columns),
            alpha: T::from_f64(call.alpha),
            beta: T::from_f64(call.beta),
        };
        let offsets = slice::from_raw_parts(call.offsets.address().as_ptr(), rows + 1);
        product.share(offsets, slice::from_raw_parts_mut(call.y.address().as_ptr(), rows));
    }
}

struct Product<'a, T> {
    indices: &'a [u32],
    values: &'a [T],
    x: &'a [T],
    alpha: T,
    beta: T,
}

impl<T: Real> Product<'_, T> {
    fn share(&self, offsets: &[u32], y: &mut [T]) {
        let (first, entries) = (offsets[0], offsets[y.len()] - offsets[0]);
        if y.len() < 2 || y.len() + entries as usize <= SMALL_SHARE {
            return self.rows(offsets, y);
        }
        let by_entries = offsets.partition_point(|offset| offset - first < entries / 2);
        // Kept near the middle, so that the recursion is shallow whatever the row lengths.
        let middle = by_entries.clamp(y.len().div_ceil(4), y.len() - y.len().div_ceil(4));
        let (top, bottom) = y.split_at_mut(middle);
        rayon::join(
            || self.share(&offsets[..=middle], top),
            || self.share(&offsets[middle..], bottom),
        );
    }

    fn rows(&self, offsets: &[u32], y: &mut [T]) {
        for (row, y) in offsets.windows(2).zip(y) {
            let entries = row[0] as usize..row[1] as usize;
            let terms = self.indices[entries.clone()].iter().zip(&self.values[entries]);
            let sum =
                terms.fold(T::ZERO, |sum, (&column, &value)| sum + value * self.x[column as usize]);
            *y = if self.beta == T::ZERO {
                self.alpha * sum
            } else {
                self.alpha * sum + self.beta * *y
            };
        }
    }
}
