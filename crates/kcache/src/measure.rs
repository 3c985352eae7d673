use std::time::Duration;

use wavelane_hal::Stream;

/// A GPU sample lasts about this long, so that the events around it do not count.
const SAMPLE_TIME: Duration = Duration::from_micros(200);
const MOST_CALLS_IN_A_SAMPLE: u32 = 20;

/// The median time that the device spends on one call of `work`, after a warm-up.
///
/// On a GPU, the work is replayed as a graph, so it may not wait for the host.
pub fn median_time<E: From<wavelane_hal::Error>>(
    stream: &Stream,
    samples: usize,
    mut work: impl FnMut() -> Result<(), E>,
) -> Result<Duration, E> {
    let time = |work: &mut dyn FnMut() -> Result<(), E>| -> Result<Duration, E> {
        let start = stream.record()?;
        work()?;
        Ok(stream.record()?.elapsed_since(&start)?)
    };
    work()?;
    let mut calls = 1;
    let mut graph = None;
    if stream.can_capture() {
        let fitting = SAMPLE_TIME.div_duration_f64(time(&mut work)?) as u32;
        calls = fitting.clamp(1, MOST_CALLS_IN_A_SAMPLE);
        graph = Some(stream.capture(|| (0..calls).try_for_each(|_| work()))?);
    }
    let mut sample = || graph.as_ref().map_or_else(&mut work, |graph| Ok(stream.replay(graph)?));
    let mut times =
        (0..samples.max(1)).map(|_| time(&mut sample)).collect::<Result<Vec<_>, _>>()?;
    times.sort_unstable();
    Ok(times[times.len() / 2] / calls)
}
