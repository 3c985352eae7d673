//! Building for devices that are not there, and serving from what was built.

use testkit::Simulator;
use wavelane_kcache::hal::{Architecture, Backend, Device, Discovery};
use wavelane_kcache::select::Policy;
use wavelane_kcache::{
    Bundle, Cache, CodeObjectVersion, Compiler, Error, Handle, Kernel, Options, Source,
};

use crate::cache::{answer, gpu, kernel};
use crate::fill::{Filler, Library, offer, offer_with};
use crate::warnings;

/// It has no compiler, and takes any bytes for code.
pub fn bare_device(target: &str, compute_units: Option<u32>) -> Device {
    let discovery = Discovery::default().hiprtc_library("absent").nvrtc_library("absent");
    discovery.offline(&Architecture::new(target), compute_units).unwrap()
}

/// Stand-ins for the code of these kernels, which only an offline device may load.
pub fn mock_bundle(target: &str, values: impl IntoIterator<Item = u32>) -> Bundle {
    let mut bundle = Bundle::new();
    for value in values {
        let code = format!("{target:50}{value:50}").into_bytes();
        // SAFETY: an offline device does not look at its code.
        unsafe { bundle.insert(&kernel(value), &Architecture::new(target), code) };
    }
    bundle
}

#[test]
fn an_offline_device_holds_any_buffer_and_gives_no_result() {
    let device = bare_device("gfx90a:xnack-", Some(110));
    assert_eq!((device.properties().compute_units, device.properties().wave_size), (110, 64));
    assert_eq!(bare_device("sm_90a", None).properties().compute_units, 132);
    let stream = device.stream().unwrap();
    let buffer = stream.zeros::<f32>(1 << 36).unwrap();
    let refusal = stream.download(buffer.slice(..4).unwrap()).unwrap_err().to_string();
    assert!(refusal.contains("only selects and compiles"), "{refusal}");
    assert!(Device::offline(&Architecture::new("gfx942"), Some(0)).is_err());
    assert!(Device::offline(&Architecture::new("x86_64"), None).is_err());
}

#[test]
fn what_an_offline_device_selects_runs_on_a_real_one_with_no_compiler() {
    static SOLVER: Filler = Filler("fill", |size| {
        vec![offer_with("best", 1.0, kernel(size as u32)), offer_with("other", 2.0, kernel(0))]
    });
    let first = Simulator::shared().device();
    if !testkit::devices().contains(&first)
        || first.properties().architecture.processor() != "gfx942"
    {
        return testkit::skip("the simulated gfx942 is not selected");
    }
    let discovery = Simulator::shared().discovery();
    let offline = discovery.offline(&Architecture::new("gfx942"), None).unwrap();
    let builder = Cache::builder().build();
    assert_eq!(
        Library::on(&offline, builder.clone(), &[&SOLVER]).choice(5, Policy::new()),
        "fill/best"
    );
    let bundle = Bundle::from_bytes(&builder.offline_kernels().to_bytes()).unwrap();
    assert_eq!(bundle.len(), 1);

    let simulator = Simulator::private();
    let device = simulator.discovery().hiprtc_library("absent").inventory().devices.swap_remove(0);
    let cache = Cache::builder().bundle(bundle).build();
    assert_eq!(answer(&device, &cache.load(&device, &kernel(5)).unwrap()), 5);
    let refusal = cache.load(&device, &kernel(6)).unwrap_err().to_string();
    for advice in ["WAVELANE_HIPRTC_LIBRARY", "wavelane bundle --arch gfx942", "WAVELANE_BUNDLES"] {
        assert!(refusal.contains(advice), "{refusal}");
    }
}

#[test]
fn the_most_fitting_code_of_all_bundles_serves() {
    let targets = ["gfx11-generic", "gfx1100", "compute_80", "sm_80"];
    for (device, expected) in [
        ("gfx1100", "gfx1100"),
        ("gfx1151", "gfx11-generic"),
        ("sm_86", "sm_80"),
        ("sm_120", "compute_80"),
    ] {
        let bundles = targets.iter().map(|target| mock_bundle(target, [1]));
        let cache = bundles.fold(Cache::builder(), |builder, it| builder.bundle(it)).build();
        cache.load(&bare_device(device, None), &kernel(1)).unwrap();
        assert_eq!(cache.offline_kernels(), mock_bundle(expected, [1]), "{device}");
    }
}

#[test]
fn a_policy_can_refuse_bundles_even_once_they_have_served() {
    let cache = Cache::builder().bundle(mock_bundle("gfx942", [1])).build();
    let stream = bare_device("gfx942", None).stream().unwrap();
    let handle = Handle::new(&stream, Options::new().cache(cache)).unwrap();
    let load =
        |allowed| handle.with_policy(Policy::new().bundles(allowed)).loader().load(&kernel(1));
    assert_eq!([true, false, true].map(|allowed| load(allowed).is_ok()), [true, false, true]);
}

#[test]
fn a_bundled_kernel_whose_source_has_changed_is_reported_as_stale() {
    let cache = Cache::builder().bundle(mock_bundle("gfx942", [1])).build();
    let changed = Kernel::entry(&Source::new("answer.hip", "// changed"), "answer");
    warnings::expect_one("is stale", || {
        for _ in 0..2 {
            let refusal = cache.load(&bare_device("gfx942", None), &changed).unwrap_err();
            assert!(refusal.to_string().contains("the bundled one is stale"), "{refusal}");
        }
    });
}

#[test]
fn a_kernel_that_fails_to_build_costs_one_attempt_and_one_warning_over_all_shapes() {
    static SOLVER: Filler = Filler("fill", |_| {
        let broken = Kernel::entry(&Source::new("broken.hip", "#include <absent.h>"), "broken");
        vec![offer_with("broken", 1.0, broken), offer("sound", 2.0, 1.0, 0)]
    });
    let library = Library::on(&gpu(), Cache::builder().build(), &[&SOLVER]);
    warnings::expect_one("absent.h", || {
        // A compile for each of these would take a minute.
        let start = std::time::Instant::now();
        assert!((1..=10_000).all(|size| library.choice(size, Policy::new()) == "fill/sound"));
        assert!(start.elapsed().as_secs() < 20);
    });
}

/// The vendor's own compiler, and not the simulator's.
fn installed_compiler(backend: Backend, target: &str) -> Option<Compiler> {
    let compiler = Compiler::load(&Discovery::from_env(), backend).and_then(|compiler| {
        compiler.compile(&portable(), &Architecture::new(target)).map(|_| compiler)
    });
    match compiler {
        Err(Error::Compile { log, .. }) if !log.contains("needs ROCm") => panic!("{log}"),
        found => found.inspect_err(|error| testkit::skip(&error.to_string())).ok(),
    }
}

fn portable() -> Kernel {
    let text = "#include \"prelude.h\"\nextern \"C\" WL_GLOBAL void k(int* out) { *out = 1; }";
    Kernel::entry(&Source::new("k.hip", text), "k")
}

#[test]
fn nvrtc_builds_ptx_for_a_family() {
    let Some(nvrtc) = installed_compiler(Backend::Cuda, "sm_80") else { return };
    let ptx = nvrtc.compile(&portable(), &Architecture::new("compute_80")).unwrap();
    assert!(String::from_utf8_lossy(&ptx).contains(".target sm_80"));
}

#[test]
fn hiprtc_takes_features_and_a_code_object_version_and_survives_an_unknown_target() {
    const ABI_VERSION: usize = 8;
    let Some(hiprtc) = installed_compiler(Backend::Hip, "gfx90a:sramecc+:xnack-") else { return };
    assert!(hiprtc.compile(&portable(), &Architecture::new("gfx9999")).is_err());
    let older = hiprtc.code_object_version(CodeObjectVersion::V5);
    assert_eq!(older.compile(&portable(), &Architecture::new("gfx1100")).unwrap()[ABI_VERSION], 3);
}
