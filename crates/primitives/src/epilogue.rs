//! What becomes of the sums of a product or a convolution. epilogue.h is the GPU's twin.

use wavelane_hal::{Access, DevicePtr, ElementType};
use wavelane_kcache::{apply, mirrored};

use crate::plan::Accesses;
use crate::{Activation, ActivationParams, Factor, Flag, ScalarParams, Wide};

/// `y = activation(normalization(alpha · sum + beta · y + bias) + residual)`, without its types.
#[derive(Debug, Clone, Copy)]
pub struct Epilogue<'a> {
    /// Alpha and beta. A zero ignores what it multiplies, even NaN.
    pub factors: [Factor<'a>; 2],
    /// For a product of fp8, the `f32` that each row's and each column's sums are first multiplied by,
    /// with their strides.
    pub scales: [Option<(Access<'a>, isize)>; 2],
    /// One for each channel, in the output's type.
    pub bias: Option<Access<'a>>,
    /// The scale, shift, mean and variance of each channel, in the type of the sums.
    pub statistics: Option<[Access<'a>; 4]>,
    /// What is added to the variance.
    pub epsilon: f64,
    /// A tensor that is laid out as the output is, and the bytes from each output to its residual.
    pub residual: Option<(Access<'a>, isize)>,
    /// What is applied last.
    pub activation: Activation,
}

/// Which epilogue a step of a plan applies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Ending {
    /// That of the call.
    Callers,
    /// The same, where it is known to do more than blend.
    Fused,
    /// None.
    Overwrite,
    /// It adds to what an earlier step wrote.
    Accumulate,
}

impl<'a> Epilogue<'a> {
    /// Stores the sums as they are.
    pub const OVERWRITE: Self = Self::blending([Factor::ONE, Factor::ZERO]);
    /// Adds the sums to the output.
    pub const ACCUMULATE: Self = Self::blending([Factor::ONE; 2]);

    /// Only alpha and beta.
    pub const fn blending(factors: [Factor<'a>; 2]) -> Self {
        let (scales, activation) = ([None; 2], Activation::Identity);
        Self {
            factors,
            scales,
            bias: None,
            statistics: None,
            epsilon: 0.0,
            residual: None,
            activation,
        }
    }

    /// Adds all that it reads.
    #[inline]
    pub fn declare(&self, accesses: &mut Accesses<'a>) {
        accesses.extend(self.factors.iter().filter_map(Factor::access));
        if !self.is_fused() && self.scales.iter().all(Option::is_none) {
            return;
        }
        accesses.extend(self.bias.into_iter().chain(self.residual.map(|(access, _)| access)));
        accesses.extend(self.statistics.into_iter().flatten());
        accesses.extend(self.scales.into_iter().flatten().map(|(access, _)| access));
    }

    /// Whether there is more to do than to blend.
    #[inline]
    pub fn is_fused(&self) -> bool {
        self.bias.is_some()
            || self.statistics.is_some()
            || self.residual.is_some()
            || self.activation != Activation::Identity
    }

    /// Whether alpha is known to be one, and beta zero.
    #[inline]
    pub fn overwrites(&self) -> bool {
        self.factors[0].is(1.0) && self.factors[1].is(0.0)
    }

    /// The scales of the rows and of the columns, as a kernel parameter.
    #[cfg(feature = "product")]
    #[inline]
    pub(crate) fn scales_params(&self) -> [ScalesParams; 2] {
        self.scales.map(|scales| {
            let (data, stride) = scales.map_or((DevicePtr::NULL, 0), |it| (it.0.address(), it.1));
            ScalesParams { data, stride }
        })
    }

    /// The kernel parameter, for an output of this type.
    #[inline]
    pub fn params(&self, element: ElementType) -> EpilogueParams {
        let address =
            |access: Option<Access<'_>>| access.map_or(DevicePtr::NULL, |it| it.address());
        let (is_fused, overwrites) = (self.is_fused(), self.overwrites());
        let residual_distance = self.residual.map_or(0, |(_, distance)| distance);
        let is_simple = overwrites && self.activation.is_straight() && residual_distance % 16 == 0;
        EpilogueParams {
            factors: self.factors.map(|factor| factor.params(element)),
            bias: address(self.bias),
            statistics: [0, 1, 2, 3].map(|i| address(self.statistics.map(|all| all[i]))),
            epsilon: Wide::new(element.real(), self.epsilon),
            residual_distance,
            activation: self.activation.params(element.real()),
            has_residual: self.residual.is_some().into(),
            is_activated: (self.activation != Activation::Identity).into(),
            is_fused: is_fused.into(),
            is_bare: (overwrites && !is_fused).into(),
            is_simple: is_simple.into(),
        }
    }
}

/// Mirrors `Epilogue` in epilogue.h.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub struct EpilogueParams {
    #[hip("alpha beta")]
    factors: [ScalarParams; 2],
    bias: DevicePtr,
    #[hip("scale shift mean variance")]
    statistics: [DevicePtr; 4],
    epsilon: Wide,
    residual_distance: isize,
    activation: ActivationParams,
    has_residual: Flag,
    is_activated: Flag,
    is_fused: Flag,
    is_bare: Flag,
    is_simple: Flag,
}

/// Mirrors `Scales` in scales.h.
#[cfg(feature = "product")]
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct ScalesParams {
    data: DevicePtr,
    stride: isize,
}

#[cfg(feature = "gemm")]
impl ScalesParams {
    /// # Safety
    /// They are on the host, and have this line.
    pub unsafe fn of(self, line: usize) -> f64 {
        let first = self.data.as_ptr::<f32>();
        if first.is_null() {
            1.0
        } else {
            // SAFETY: the caller's promise.
            unsafe { *first.offset(line as isize * self.stride) }.into()
        }
    }
}
