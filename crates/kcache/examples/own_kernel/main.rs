//! Compiles, caches and tunes a HIP kernel of one's own, on an AMD or NVIDIA GPU. A second run
//! compiles nothing, and starts with the tuned kernel.

mod smooth;

use std::time::Duration;

use wavelane_kcache::hal::Device;
use wavelane_kcache::{Cache, Options};

const LENGTH: usize = 1 << 20;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let stream = Device::best()?.stream()?;
    if stream.device().is_cpu() {
        return Err("this example needs a GPU".into());
    }
    let smoother = smooth::Smoother::new(&stream, Options::new())?;
    let x = stream.upload(&Vec::from_iter((0..LENGTH + 2).map(|i| i as f32)))?;
    let mut y = stream.zeros(LENGTH)?;

    println!("first: {}", smoother.smooth(x.as_slice(), y.as_slice_mut())?);
    for solution in smoother.tune(LENGTH, Duration::from_secs(10))? {
        println!("    {} takes {:.1?}", solution.solver, solution.time);
    }
    println!("tuned: {}", smoother.smooth(x.as_slice(), y.as_slice_mut())?);
    assert!(stream.download(&y)?.into_iter().eq((1..=LENGTH).map(|i| i as f32)));
    println!("{} kernels compiled", Cache::shared()?.stats().compiled);
    Ok(())
}
