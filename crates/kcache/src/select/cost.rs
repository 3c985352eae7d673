//! The units that solvers estimate in.

use wavelane_hal::Properties;

/// What any launch costs before it does useful work.
pub const LAUNCH_SECONDS: f64 = 2e-6;

/// Seconds for one compute unit to run this many cycles.
#[inline]
pub fn cycles_to_seconds(device: &Properties, cycles: f64) -> f64 {
    cycles / (f64::from(device.clock_mhz.max(100)) * 1e6)
}

/// Seconds to move this many bytes through global memory at its peak rate.
#[inline]
pub fn bytes_to_seconds(device: &Properties, bytes: usize) -> f64 {
    const IF_UNKNOWN: u64 = 1 << 34;
    bytes as f64 / device.memory_bandwidth.max(IF_UNKNOWN) as f64
}

/// The time of things that go on at once: the longest, and a little more if another comes close.
pub fn overlapped<const N: usize>(times: [f64; N]) -> f64 {
    times.iter().map(|time| time.powi(4)).sum::<f64>().sqrt().sqrt()
}
