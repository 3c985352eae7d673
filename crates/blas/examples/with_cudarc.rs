//! Multiplies matrices that `cudarc` owns, on a stream that it owns. Nothing is copied between the
//! two libraries, and since both enqueue on the one stream, neither waits for the other.

use std::error::Error;

use cudarc::driver::{CudaContext, DevicePtr as _, DevicePtrMut as _};
use wavelane_blas::hal::{DeviceId, DevicePtr, ForeignMemory, RawStream};
use wavelane_blas::{Blas, Device, Slice, SliceMut, Stream};

fn main() -> Result<(), Box<dyn Error>> {
    // This comes first, since cudarc panics where there is no driver. Both use the primary context.
    let device = Device::open(DeviceId::Cuda(0))?;
    let theirs = CudaContext::new(0)?.new_stream()?;
    let a = theirs.clone_htod(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    let mut c = theirs.alloc_zeros::<f32>(4)?;

    // SAFETY: it is a stream of this device's primary context, and outlives ours.
    let stream =
        unsafe { Stream::from_raw(&device, RawStream::from_ptr(theirs.cu_stream().cast())) }?;
    let (blas, memory) = (Blas::new(&stream)?, ForeignMemory::on(&device));
    {
        // As the guards drop, cudarc records that the stream has used its buffers.
        let ((a, _read), (c, _written)) = (a.device_ptr(&theirs), c.device_ptr_mut(&theirs));
        let [a, c] = [a, c].map(|address| DevicePtr::from_ptr(address as *const f32));
        // SAFETY: the buffers have these lengths, and all work on them is on the one stream.
        let (a, c): (Slice<f32>, SliceMut<f32>) =
            unsafe { (memory.slice(a, 6), memory.slice(c, 4)) };
        let a = a.view([2, 3])?;
        blas.gemm(1.0, a, a.t(), 0.0, c.view([2, 2])?)?;
    }

    let product = theirs.clone_dtoh(&c)?;
    assert_eq!(product, [14.0, 32.0, 32.0, 77.0]);
    println!("cudarc reads {product:?} from {device}");
    Ok(())
}
