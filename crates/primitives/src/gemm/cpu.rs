//! The CPU solver.

use wavelane_hal::{
    ElementType, Properties, bf16, c32, c64, f8e4m3, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f16,
};
use wavelane_kcache::select::{Declined, Solver};

use super::{Offers, Problem, Types};
use crate::host::dense::multiply;
use crate::plan::Plan;
use crate::product::Extents;

pub(super) struct Cpu;

impl Solver<Problem> for Cpu {
    fn name(&self) -> &'static str {
        "cpu"
    }

    fn offers(&self, &problem: &Problem, device: &Properties) -> Offers {
        use ElementType::*;
        Declined::unless(!device.architecture.is_gpu(), "runs only on the CPU")?;
        let (Types { element, .. }, Extents { batch, rows, columns, depth }) =
            (problem.types(), problem.extents());
        // The `gemm` crate's own `f16` path can sum in `f16`, and `f64` sums bytes exactly.
        let multiply = match element {
            F16 => multiply::<f16, f32>,
            Bf16 => multiply::<bf16, f32>,
            F8E4M3 => multiply::<f8e4m3, f32>,
            F8E5M2 => multiply::<f8e5m2, f32>,
            F8E4M3Fnuz => multiply::<f8e4m3fnuz, f32>,
            F8E5M2Fnuz => multiply::<f8e5m2fnuz, f32>,
            I8 => multiply::<i8, f64>,
            F32 => multiply::<f32, f32>,
            F64 => multiply::<f64, f64>,
            C32 => multiply::<c32, c32>,
            C64 => multiply::<c64, c64>,
            _ => return Err(Declined::new("does not know this element type")),
        };
        let work: f64 = [batch, rows, columns, depth].map(|size| size as f64).iter().product();
        Ok(vec![Plan::offer("", device, |plan| {
            let seconds =
                work * plan.costs.host.dense_multiply_add / f64::from(device.compute_units);
            // SAFETY: whoever runs a plan vouches for its problem, and the memory is the host's.
            plan.on_host(seconds, move |running| unsafe { multiply(&problem, running) });
            Ok(())
        })?])
    }
}
