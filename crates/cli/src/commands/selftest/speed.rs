//! How close GEMM comes to a GPU's limits.

use anyhow::{Context, Result};
use wavelane_hal::ElementType;
use wavelane_primitives::product::peak_flops;

use super::Case;
use crate::commands::demo::Scale;
use crate::run::Run;

/// Returns the number of failures.
pub fn report(run: &Run) -> Result<usize> {
    let device = run.stream.device();
    // The tall matrix is several times as large as any card's cache.
    let (side, tall) =
        if Scale::of(device) == Scale::LargeGpu { (4096, 16384) } else { (128, 256) };
    let square = 2.0 * (side as f64).powi(3);
    let limits = [
        (side, side, square, peak_flops(device.properties(), ElementType::F16), "FLOP/s"),
        (tall, 1, 2.0 * (tall * tall) as f64, device.properties().memory_bandwidth as f64, "B/s"),
    ];
    let mut failures = 0;
    for (m, n, work, peak, unit) in limits {
        let line = format!("blas -f gemm -r f16_r --transposeA T -m {m} -n {n} -k {m}");
        let outcome = Case::run(run, &line).and_then(|mut all| all.pop().context("no result"));
        let text = outcome.map_err(|error| format!("{error:#}")).and_then(|report| {
            let rate = work / report.time.as_secs_f64();
            let share = match peak > 0.0 {
                true => format!("{:.0}% of the card's {:.2}", 100.0 * rate / peak, peak / 1e12),
                false => "the card states no peak".to_owned(),
            };
            let text = format!("{:.2} T{unit}, {share}, by {}", rate / 1e12, report.solver);
            report.failure().map_or(Ok(text), |failure| Err(failure.to_string()))
        });
        failures += usize::from(text.is_err());
        let text = text.unwrap_or_else(|failure| format!("FAILED: {failure}"));
        run.say(format_args!("f16 GEMM {m}×{n}×{m}: {text}"))?;
    }
    Ok(failures)
}
