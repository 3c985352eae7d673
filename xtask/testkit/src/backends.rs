use std::sync::LazyLock;

use wavelane_hal::{Device, Discovery, Stream};
use wavelane_kcache::{Cache, Options};

use crate::simulator::{Simulator, beside_executable};
use crate::{skip, skip_part};

static DEVICES: LazyLock<Vec<Device>> = LazyLock::new(|| {
    let wanted = std::env::var("WAVELANE_TEST_BACKENDS").ok();
    let backend = |name| match name {
        "cpu" => vec![Device::cpu()],
        "sim" => Simulator::shared().devices(),
        "gpu" => real_gpus(wanted.is_some()),
        _ => panic!("WAVELANE_TEST_BACKENDS: '{name}' is not cpu, sim or gpu"),
    };
    wanted.as_deref().unwrap_or("cpu,sim,gpu").split(',').flat_map(backend).collect()
});

fn real_gpus(are_required: bool) -> Vec<Device> {
    let mut inventory = Discovery::from_env().inventory();
    inventory.devices.retain(|device| device.compiler_library().is_ok());
    if inventory.devices.is_empty() {
        assert!(!are_required, "no GPU with a compiler: {:?}", inventory.skipped);
        skip_part("the real GPU", "none with a compiler was found");
    }
    inventory.devices
}

/// Every back end: the CPU, the simulator at both wave sizes and as Hopper, and any real GPU.
pub fn devices() -> Vec<Device> {
    DEVICES.clone()
}

/// The back ends that run kernels.
pub fn gpus() -> Vec<Device> {
    let gpus: Vec<_> = devices().into_iter().filter(|device| !device.is_cpu()).collect();
    if gpus.is_empty() {
        skip("no simulated or real GPU is selected");
    }
    gpus
}

/// Whether the simulator stands in for this device.
pub fn is_simulated(device: &Device) -> bool {
    device.properties().name == "Simulated GPU"
}

/// Whether a device can afford only small problems, and few: the simulator, and a GPU under
/// compute-sanitizer, which `WAVELANE_TEST_SANITIZED` announces.
pub fn is_slow(device: &Device) -> bool {
    is_simulated(device)
        || !device.is_cpu() && std::env::var_os("WAVELANE_TEST_SANITIZED").is_some()
}

/// Whether the sanitizer is racecheck, which is slower by far than its other tools.
pub fn checks_races() -> bool {
    std::env::var_os("WAVELANE_TEST_SANITIZED").is_some_and(|tool| tool == "racecheck")
}

/// Whether a device should run a case that, of the usual simulated GPUs, only those listed run.
pub fn has_turn(device: &Device, simulated: &[&str]) -> bool {
    let processor = device.properties().architecture.processor();
    let is_usual = is_simulated(device) && std::env::var_os("HIPSIM_DEVICES").is_none();
    !is_usual || simulated.contains(&processor)
}

/// The back ends for work that would take the simulator minutes.
pub fn real_devices() -> Vec<Device> {
    let real = Vec::from_iter(devices().into_iter().filter(|device| !is_simulated(device)));
    if real.is_empty() {
        skip("its problems are too large for the simulator");
    }
    real
}

/// The GPUs that can hold and fill arrays of more than 2³¹ elements.
pub fn large_gpus() -> Vec<Device> {
    let is_large = |device: &Device| {
        !device.is_cpu() && !is_simulated(device) && device.properties().global_memory > 32 << 30
    };
    let large = Vec::from_iter(devices().into_iter().filter(is_large));
    if large.is_empty() {
        skip("it needs a real GPU with more than 32 GiB");
    }
    large
}

/// A new stream on every back end.
pub fn streams() -> Vec<Stream> {
    devices().iter().map(|device| device.stream().expect("a stream")).collect()
}

/// A cache in the build folder, so that tests never touch the user's. Tests must not tune in it.
pub fn cache() -> Cache {
    static CACHE: LazyLock<Cache> =
        LazyLock::new(|| Cache::builder().folder(beside_executable("test-kernels")).build());
    CACHE.clone()
}

/// Handle options that use [`cache`].
pub fn options() -> Options {
    Options::new().cache(cache())
}

/// The terms in a test of long sums: 10⁸ where real GPUs are tested, and else as few as show a
/// fault of one accumulator.
pub fn long_sum_terms(device: &Device) -> usize {
    let is_thorough = devices().iter().any(|device| !device.is_cpu() && !is_slow(device));
    match is_slow(device) {
        true => 40_000,
        false if is_thorough => 100_000_000,
        false => 2_000_000,
    }
}
