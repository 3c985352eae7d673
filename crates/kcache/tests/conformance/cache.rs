use tempfile::TempDir;
use wavelane_kcache::hal::{Device, Function, Geometry};
use wavelane_kcache::{Bundle, Cache, Compiler, Error, Kernel, Source};

/// A real GPU if there is one, else a simulated one.
pub fn gpu() -> Device {
    testkit::gpus().pop().unwrap_or_else(|| testkit::Simulator::shared().device())
}

pub fn kernel(value: u32) -> Kernel {
    static SOURCE: Source = Source::from_static(
        "answer.hip",
        r#"extern "C" __global__ void answer(unsigned* out) { *out = VALUE; }"#,
    );
    Kernel::entry(&SOURCE, "answer").with_int("VALUE", value)
}

pub fn answer(device: &Device, function: &Function) -> u32 {
    let stream = device.stream().unwrap();
    let mut buffer = stream.zeros(1).unwrap();
    let out = buffer.as_slice_mut().access();
    // SAFETY: one thread writes the one declared element.
    unsafe { stream.launch(function, Geometry::strided(1, 1), &[&out.address()], &[out]) }.unwrap();
    stream.download(&buffer).unwrap()[0]
}

pub fn compile(device: &Device, kernel: &Kernel) -> Vec<u8> {
    Compiler::for_device(device)
        .unwrap()
        .compile(kernel, &device.properties().architecture)
        .unwrap()
}

/// Loads and checks the kernel through a new cache in this folder, and counts the compiles.
fn compiles_in(folder: &std::path::Path, device: &Device) -> usize {
    let cache = Cache::builder().folder(folder).build();
    assert_eq!(answer(device, &cache.load(device, &kernel(7)).unwrap()), 7);
    cache.stats().compiled
}

#[test]
fn programs_are_looked_up_added_and_cleared() {
    for device in testkit::gpus() {
        let cache = Cache::builder().build();
        assert!(cache.lookup(&device, &kernel(1)).is_none());
        std::thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(|| cache.load(&device, &kernel(1)).unwrap())))
        });
        // SAFETY: the code is this kernel's.
        unsafe { cache.add(&device, &kernel(2), &compile(&device, &kernel(2))) }.unwrap();
        let held = [1, 2].map(|value| cache.lookup(&device, &kernel(value)).unwrap());
        assert_eq!(cache.stats().compiled, 1);

        cache.clear();
        assert!(cache.lookup(&device, &kernel(1)).is_none());
        assert_eq!(held.map(|function| answer(&device, &function)), [1, 2]);
    }
}

#[test]
fn a_compile_error_carries_the_log() {
    for device in testkit::gpus() {
        let broken = Kernel::entry(&Source::new("broken.hip", "\nint x = no_such_name;"), "x");
        let Err(Error::Compile { log, .. }) = Cache::builder().build().load(&device, &broken)
        else {
            panic!("it compiled");
        };
        assert!(log.contains("no_such_name") && log.contains("broken.hip"), "{log}");
    }
}

#[test]
fn a_bundle_serves_without_compiling() {
    for device in testkit::gpus() {
        let mut bundle = Bundle::new();
        // SAFETY: the code is this kernel's.
        unsafe {
            bundle.insert(
                &kernel(3),
                &device.properties().architecture,
                compile(&device, &kernel(3)),
            )
        };
        let cache = Cache::builder()
            .bundle(Bundle::from_bytes(&bundle.to_bytes()).unwrap())
            .without_compiling()
            .build();
        assert_eq!(answer(&device, &cache.load(&device, &kernel(3)).unwrap()), 3);
        assert!(matches!(cache.load(&device, &kernel(4)), Err(Error::MissingKernel { .. })));
        assert_eq!((cache.stats().bundled, cache.stats().compiled), (1, 0));
    }
}

#[test]
#[cfg_attr(not(feature = "sqlite"), ignore = "needs the sqlite feature")]
fn stored_kernels_are_reused_unless_they_fail_their_checksum() {
    let folder = TempDir::new().unwrap();
    for device in testkit::gpus() {
        assert_eq!([(); 2].map(|()| compiles_in(folder.path(), &device)), [1, 0]);
        let database = rusqlite::Connection::open(folder.path().join("kernels.sqlite")).unwrap();
        database
            .execute("UPDATE kernels SET code = substr(code, 1, length(code) - 1)", [])
            .unwrap();
        assert_eq!([(); 2].map(|()| compiles_in(folder.path(), &device)), [1, 0]);
    }
}

#[test]
fn the_cpu_gets_no_advice_to_build_a_bundle() {
    let error =
        Cache::builder().build().load(&wavelane_hal::Device::cpu(), &kernel(1)).unwrap_err();
    let text = error.to_string();
    assert!(text.contains("kernel compilation") && !text.contains("bundle"), "{text}");
}
