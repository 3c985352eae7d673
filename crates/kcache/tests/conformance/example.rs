//! The example of a kernel of one's own.

#[path = "../../examples/own_kernel/smooth.rs"]
mod smooth;

use std::time::Duration;

use wavelane_kcache::{Cache, Options};

#[test]
fn ones_own_kernel_is_compiled_tuned_and_then_found_on_disk() {
    for device in testkit::gpus().iter().take(2) {
        let (stream, folder) = (device.stream().unwrap(), tempfile::tempdir().unwrap());
        let open = || {
            let cache = Cache::builder().folder(folder.path()).build();
            (smooth::Smoother::new(&stream, Options::new().cache(cache.clone())).unwrap(), cache)
        };
        let (smoother, cache) = open();
        let timings = smoother.tune(1000, Duration::MAX).unwrap();
        assert_eq!((timings.len(), cache.stats().compiled), (3, 3));

        let x = stream.upload(&Vec::from_iter((0..1002).map(|i| i as f32))).unwrap();
        let (mut y, (smoother, cache)) = (stream.zeros(1000).unwrap(), open());
        assert_eq!(smoother.smooth(x.as_slice(), y.as_slice_mut()).unwrap(), timings[0].solver);
        assert!(stream.download(&y).unwrap().into_iter().eq((1..=1000).map(|i| i as f32)));
        assert_eq!(cache.stats().compiled, 0);
    }
}
