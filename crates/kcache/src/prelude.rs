//! The headers that every kernel may include.

use wavelane_hal::ElementType;

use crate::{Source, embed};

pub(crate) static HEADERS: &[Source] = &[
    embed!("prelude.h"),
    embed!("platform_amd.h"),
    embed!("platform_nvidia.h"),
    embed!("complex.h"),
    embed!("elementary.h"),
    embed!("fp8.h"),
    embed!("numbers.h"),
    embed!("reduce.h"),
    embed!("rounding.h"),
    embed!("scaling.h"),
    embed!("trigonometry.h"),
];

/// The kernel parameter `wl::Scaling` of `scaling.h`: output = alpha · sum + beta · output.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Scaling([u64; 2]);

impl Scaling {
    /// The two scalars, in the compute type of `element`.
    pub fn new(element: ElementType, alpha: f64, beta: f64) -> Self {
        Self([alpha, beta].map(|scalar| match element.compute() {
            ElementType::F64 => scalar.to_bits(),
            _ => (scalar as f32).to_bits().into(),
        }))
    }
}
