//! What calls cost on the host.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use wavelane_blas::SummedInto;
use wavelane_blas::{Blas, Device, Float, Stream, bf16, f16};
use wavelane_hal::DeviceId;
use wavelane_hal::Element as _;
use wavelane_kcache::Cache;

use crate::gemm::Element;
use crate::race::median;
use crate::rig;
use crate::vendor::EmptyKernel;

const ROUNDS: usize = 9;
const CALLS: u32 = 5000;

/// Wall-clock microseconds for each of many calls made back to back, and waited for once.
fn back_to_back(stream: &Stream, call: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..CALLS).try_for_each(|_| call())?;
    stream.synchronize()?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(CALLS))
}

pub fn overhead() -> Result<()> {
    fn compare<T: Float + SummedInto<T>>(stream: &Stream) -> Result<()> {
        let (blas, empty) = (Blas::new(stream)?, EmptyKernel::new(stream)?);
        let (a, mut c) = (stream.upload(&[T::from_f64(0.5); 1024])?, stream.zeros(1024)?);
        let [one, zero] = [1.0, 0.0].map(T::Compute::from_f64);
        let mut gemm = || {
            Ok(blas.gemm(one, a.matrix(32, 32)?, a.matrix(32, 32)?, zero, c.matrix_mut(32, 32)?)?)
        };
        let (mut bare, mut ours) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            bare.push(back_to_back(stream, &mut || empty.launch())?);
            ours.push(back_to_back(stream, &mut gemm)?);
        }
        ensure!(stream.download(&c)? == [T::from_f64(8.0); 1024], "the product is wrong");
        let (bare, ours) = (median(bare), median(ours));
        println!(
            "{} 32³: {ours:.2} µs a call, a bare launch {bare:.2} µs: {:.2} launches",
            T::TYPE,
            ours / bare
        );
        Ok(())
    }
    let stream = rig::open()?;
    compare::<f32>(&stream)?;
    compare::<bf16>(&stream)
}

pub fn startup() -> Result<()> {
    for (element, size) in [("f32", "4096"), ("bf16", "4096")] {
        let folder = tempfile::tempdir()?;
        for cache in ["empty", "warm", "warm"] {
            let mut child = Command::new(std::env::current_exe()?);
            // NVRTC has a cache of its own, which would hide the compile.
            child.env("WAVELANE_CACHE_DIR", folder.path()).env("CUDA_CACHE_DISABLE", "1");
            let output = child.args(["first-call", element, size]).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            print!("{element} {size}³, {cache} cache: {}", String::from_utf8_lossy(&output.stdout));
        }
    }
    Ok(())
}

pub fn first_call(element: Element, size: usize) -> Result<()> {
    fn time<T: Float + SummedInto<T>>(size: usize) -> Result<()> {
        // A device opened by name has not loaded the compiler yet, so that counts too.
        let stream = Device::open(DeviceId::Cuda(0))?.stream()?;
        let (a, mut c) =
            (stream.upload(&vec![T::from_f64(0.5); size * size])?, stream.zeros(size * size)?);
        stream.synchronize()?;
        let (start, [one, zero]) = (Instant::now(), [1.0, 0.0].map(T::Compute::from_f64));
        let a = a.matrix(size, size)?;
        Blas::new(&stream)?.gemm(one, a, a, zero, c.matrix_mut(size, size)?)?;
        stream.synchronize()?;
        println!("{:.1?}, {} compiled", start.elapsed(), Cache::shared()?.stats().compiled);
        Ok(())
    }
    match element {
        Element::F16 => time::<f16>(size),
        Element::Bf16 => time::<bf16>(size),
        Element::F32 => time::<f32>(size),
        Element::F64 => time::<f64>(size),
    }
}
