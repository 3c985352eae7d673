use testkit::Simulator;
use wavelane_hal::{
    Backend, Buffer, Device, DeviceId, DeviceRequest, Discovery, Error, Event, Graph, Stream,
    Workspace,
};

fn nothing_installed() -> Discovery {
    Discovery::default().hip_library("absent-hip").cuda_library("absent-cuda")
}

#[test]
fn every_device_describes_itself() {
    for device in testkit::devices() {
        let properties = device.properties();
        assert!(!properties.name.is_empty() && properties.compute_units > 0, "{properties:?}");
        assert!((1..=properties.global_memory).contains(&device.free_memory().unwrap()));
        assert_eq!(properties.architecture.is_gpu(), !device.is_cpu());
        if !device.is_cpu() {
            assert!(
                [32, 64].contains(&properties.wave_size) && properties.runtime_version.is_some()
            );
            let counts =
                [properties.clock_mhz, properties.threads_per_unit, properties.registers_per_unit];
            assert!(
                !counts.contains(&0) && properties.shared_memory_per_block >= 48 << 10,
                "{properties:?}"
            );
        }
    }
}

#[test]
fn the_simulator_has_both_wave_sizes() {
    if std::env::var_os("HIPSIM_DEVICES").is_some() {
        return testkit::skip("HIPSIM_DEVICES chooses the simulated devices");
    }
    let sizes =
        Simulator::shared().devices().into_iter().map(|device| device.properties().wave_size);
    assert_eq!(sizes.collect::<Vec<_>>(), [64, 32, 32]);
}

#[test]
fn names_parse_or_say_what_is_expected() {
    assert_eq!("cuda:1".parse(), Ok(DeviceRequest::Named(DeviceId::Cuda(1))));
    assert_eq!(" HIP:0".parse(), Ok(DeviceRequest::Named(DeviceId::Hip(0))));
    assert_eq!("2".parse(), Ok(DeviceRequest::NthGpu(2)));
    for name in ["", "gpu", "hip", "hip:-1", "cpu:0"] {
        assert!(
            matches!(name.parse::<DeviceRequest>(), Err(Error::UnknownDevice { .. })),
            "{name}"
        );
    }
}

#[test]
fn the_automatic_choice_falls_back_and_keeps_the_reasons() {
    let choice = nothing_installed().open(DeviceRequest::Auto).unwrap();
    assert!(choice.device.is_cpu());
    assert_eq!(
        choice.skipped.iter().map(|skip| skip.backend).collect::<Vec<_>>(),
        [Backend::Hip, Backend::Cuda]
    );
    assert!(choice.skipped[0].reason.to_string().contains("absent-hip"));
}

#[test]
fn a_gpu_needs_a_compiler_or_prebuilt_kernels_to_be_the_default() {
    let simulator = Simulator::private();
    let no_compiler = simulator.discovery().hiprtc_library("absent-hiprtc");
    let choice = no_compiler.open(DeviceRequest::Auto).unwrap();
    assert!(
        choice.device.is_cpu()
            && choice.skipped.iter().any(|skip| skip.reason.to_string().contains("absent-hiprtc"))
    );
    for discovery in [no_compiler.with_prebuilt_kernels(), simulator.discovery()] {
        assert_eq!(discovery.open(DeviceRequest::Auto).unwrap().device.id(), DeviceId::Hip(0));
    }
}

#[test]
fn a_named_device_never_falls_back() {
    let simulated = Simulator::shared().discovery();
    let devices = Simulator::shared().devices();
    for (place, device) in (0..).zip(&devices) {
        assert_eq!(&simulated.open(DeviceRequest::NthGpu(place)).unwrap().device, device);
        assert_eq!(device.id(), DeviceId::Hip(place));
    }
    assert_eq!(
        simulated.open(DeviceId::Hip(9)).unwrap_err().to_string(),
        format!("hip:9 is unavailable: the driver reports {} device(s)", devices.len())
    );
    for request in [DeviceId::Cuda(0).into(), DeviceRequest::NthGpu(0)] {
        assert!(matches!(nothing_installed().open(request), Err(Error::Unavailable { .. })));
    }
}

#[cfg(feature = "hip-link")]
#[test]
fn the_linked_runtime_is_started_without_loading_one() {
    match Discovery::default().open(DeviceId::Hip(0)) {
        Ok(choice) => assert!(choice.device.properties().architecture.is_gpu()),
        Err(error) => assert!(error.to_string().contains("the driver did not start"), "{error}"),
    }
}

const _: fn() = || {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Device, Stream, Buffer<f32>, Event, Graph, Workspace)>();
};
