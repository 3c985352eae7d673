//! The CPU as Linux's `/proc` describes it on x86-64.

use std::fs::read_to_string;

use super::{Memory, Processor};

pub(super) fn processor() -> Processor {
    let text = read_to_string("/proc/cpuinfo").unwrap_or_default();
    let clock = value(&text, "cpu MHz").and_then(|mhz| mhz.parse::<f64>().ok());
    Processor {
        name: value(&text, "model name").map(str::to_owned),
        clock_mhz: clock.map_or(0, |mhz| mhz as u32),
    }
}

pub(super) fn memory() -> Memory {
    let text = read_to_string("/proc/meminfo").unwrap_or_default();
    let kibibytes = |key| value(&text, key)?.strip_suffix(" kB")?.parse::<usize>().ok();
    let [total, available] =
        ["MemTotal", "MemAvailable"].map(|key| kibibytes(key).unwrap_or(0).saturating_mul(1024));
    Memory { total, available }
}

/// From the first line of the form `key: value`.
fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

#[cfg(test)]
mod tests {
    use super::super::portable;
    use super::*;

    #[test]
    fn it_agrees_with_sysinfo() {
        let (ours, theirs) = (processor(), portable::processor());
        assert_eq!(ours.name, theirs.name);
        // The clock and the free memory change from one moment to the next.
        assert!([ours, theirs].iter().all(|cpu| (100..10_000).contains(&cpu.clock_mhz)));
        let (ours, theirs) = (memory(), portable::memory());
        assert_eq!(ours.total, theirs.total);
        assert!(ours.available.abs_diff(theirs.available) < ours.total / 4);
    }
}
