//! The host's side of finishing.h.

use wavelane_hal::{DevicePtr, ElementType};
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::{ActivationParams, Wide};

use crate::epilogue::PlacedFinishing;

/// Mirrors `Finishing` in finishing.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct FinishingParams {
    scaling: [Wide; 2],
    bias: DevicePtr,
    #[hip("scale shift mean variance")]
    statistics: [DevicePtr; 4],
    epsilon: Wide,
    residual_distance: isize,
    activation: ActivationParams,
    has_residual: u32,
    is_fused: u32,
    is_bare: u32,
    is_simple: u32,
}

impl FinishingParams {
    pub fn new(finishing: PlacedFinishing, element: ElementType) -> Self {
        let wide = |value| Wide::new(element, value);
        Self {
            scaling: [finishing.blend.alpha, finishing.blend.beta].map(wide),
            bias: finishing.bias.unwrap_or(DevicePtr::NULL),
            statistics: finishing.statistics.unwrap_or([DevicePtr::NULL; 4]),
            epsilon: wide(finishing.epsilon),
            residual_distance: finishing.residual_distance.unwrap_or(0),
            activation: finishing.activation.params(element),
            has_residual: finishing.residual_distance.is_some().into(),
            is_fused: finishing.is_fused().into(),
            is_bare: finishing.is_bare().into(),
            is_simple: finishing.is_simple().into(),
        }
    }
}
