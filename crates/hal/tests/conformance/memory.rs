use std::sync::{Arc, Mutex};

use testkit::Simulator;
use wavelane_hal::{Allocator, Buffer, Device, DevicePtr, Error, PinnedBuffer, Stream, Workspace};

#[test]
fn copies_reach_exactly_their_sub_buffers() {
    for stream in testkit::streams() {
        let (source, mut target) =
            (stream.upload(&[1u16, 2, 3, 4, 5]).unwrap(), stream.zeros(6).unwrap());
        let (mut left, right) = target.as_slice_mut().split_at(3).unwrap();
        stream.write(&[7, 8, 9], left.reborrow()).unwrap();
        stream.fill_zero(left.slice(1..2).unwrap()).unwrap();
        stream.copy(source.slice(3..).unwrap(), right.slice(..=1).unwrap()).unwrap();
        assert_eq!(stream.download(&target).unwrap(), [7, 0, 9, 4, 5, 0]);

        assert_eq!(
            stream.copy(&source, &mut target),
            Err(Error::LengthMismatch { from: 5, into: 6 })
        );
        assert!(matches!(source.slice(2..6), Err(Error::OutOfBounds { end: 6, len: 5, .. })));
        assert_eq!(stream.download(&stream.upload::<f64>(&[]).unwrap()).unwrap(), []);
    }
}

#[test]
fn a_pinned_buffer_waits_for_its_copy() {
    for stream in testkit::streams() {
        let other = stream.device().stream().unwrap();
        let (mut pinned, mut buffer) =
            (PinnedBuffer::zeros(stream.device(), 2).unwrap(), stream.zeros(2).unwrap());
        pinned.wait().unwrap().copy_from_slice(&[1u32, 2]);
        stream.write_async(&mut pinned, &mut buffer).unwrap();
        // This overwrites the pinned memory, and must come after the copy that reads it.
        other.read_async(&other.upload(&[3, 4]).unwrap(), &mut pinned).unwrap();
        assert_eq!(pinned.wait().unwrap(), [3, 4]);
        assert!(pinned.is_ready().unwrap());
        assert_eq!(stream.download(&buffer).unwrap(), [1, 2]);

        stream.write_async(&mut pinned, &mut buffer).unwrap();
        drop(pinned);
        assert_eq!(stream.download(&buffer).unwrap(), [3, 4]);
    }
}

#[test]
fn too_much_memory_is_an_error_and_the_stream_goes_on() {
    for stream in testkit::streams() {
        let all = stream.device().properties().largest_allocation;
        assert!(matches!(stream.zeros::<u8>(all + 1), Err(Error::OutOfMemory { .. })));
        assert!(matches!(stream.zeros::<f64>(usize::MAX / 2), Err(Error::Overflow { .. })));
        let held = stream.upload(&[5u8]).unwrap();
        if !stream.device().is_cpu() {
            assert!(
                matches!(stream.zeros::<u8>(all), Err(Error::OutOfMemory { .. })),
                "the driver refuses"
            );
        }
        assert_eq!(stream.download(&held).unwrap(), [5]);
    }
}

#[test]
fn the_pool_reuses_limits_and_gives_back() {
    let simulator = Simulator::private();
    let (device, stream) = (simulator.device(), simulator.device().stream().unwrap());
    let address = stream.zeros::<u8>(4096).unwrap().as_slice().access().address();
    let again = stream.zeros::<u8>(4000).unwrap();
    assert_eq!((again.as_slice().access().address(), simulator.live_allocations()), (address, 1));

    device.set_memory_limit(Some(5000));
    assert_eq!(
        stream.zeros::<u8>(1024).unwrap_err(),
        Error::OutOfMemory { device: device.id(), requested: 1024, in_use: 4096 }
    );
    device.set_memory_limit(None);
    drop(again);
    assert_eq!((device.memory_usage().in_use, device.memory_usage().cached), (0, 4096));

    // When the driver has no room, the cached block goes back before a second try.
    simulator.fail_allocation(0);
    let small = stream.zeros::<u8>(16).unwrap();
    assert_eq!((device.memory_usage().cached, simulator.live_allocations()), (0, 1));
    drop(small);
    device.trim_memory().unwrap();
    assert_eq!(simulator.live_allocations(), 0);
}

/// Hands out one block, and notes what it holds when it comes back.
struct OneBlock {
    stream: Stream,
    memory: Buffer<u8>,
    is_lent: Mutex<bool>,
    returned: Mutex<Vec<u8>>,
}

// SAFETY: the block has one borrower at a time, and is read only once it is back.
unsafe impl Allocator for OneBlock {
    fn allocate(&self, _device: &Device, bytes: usize) -> Option<DevicePtr> {
        let is_free = bytes <= self.memory.len()
            && !std::mem::replace(&mut *self.is_lent.lock().unwrap(), true);
        is_free.then(|| self.memory.as_slice().access().address())
    }

    unsafe fn free(&self, _device: &Device, _address: DevicePtr, _bytes: usize) {
        *self.returned.lock().unwrap() = self.stream.download(&self.memory).unwrap();
        *self.is_lent.lock().unwrap() = false;
    }
}

#[test]
fn the_callers_allocator_gets_its_block_back_after_the_work() {
    for stream in testkit::streams() {
        let own = stream.device().stream().unwrap();
        let memory = own.upload(&[9; 16]).unwrap();
        let allocator = Arc::new(OneBlock {
            stream: own,
            memory,
            is_lent: false.into(),
            returned: Mutex::default(),
        });
        let stream = stream.with_allocator(allocator.clone());
        let buffer = stream.zeros::<u8>(16).unwrap();
        assert!(matches!(stream.zeros::<u8>(16), Err(Error::OutOfMemory { .. })));
        drop(buffer);
        assert_eq!(*allocator.returned.lock().unwrap(), [0; 16]);
    }
}

#[test]
fn raw_buffers_and_streams_go_in_and_out() {
    for stream in crate::gpu_streams() {
        let mut owner = stream.upload(&[1u32, 2]).unwrap();
        // SAFETY: both outlive their borrowers, and are not used beside them.
        let (borrowed_stream, mut borrowed) = unsafe {
            let address = owner.as_slice_mut().access().address();
            (
                Stream::from_raw(stream.device(), stream.as_raw().unwrap()).unwrap(),
                Buffer::<u32>::from_raw(stream.device(), address, 1),
            )
        };
        borrowed_stream.fill_zero(&mut borrowed).unwrap();
        drop((borrowed, borrowed_stream));
        assert_eq!(stream.download(&owner).unwrap(), [0, 2]);
    }
}

#[test]
fn a_borrowed_stream_may_be_destroyed_before_its_buffers_are_used_again() {
    for device in testkit::gpus() {
        let (owner, later) = (device.stream().unwrap(), device.stream().unwrap());
        let (source, mut target) = (later.upload(&[7u32, 8]).unwrap(), later.zeros(2).unwrap());
        // SAFETY: the borrowed stream is not used after its owner is dropped.
        let borrowed = unsafe { Stream::from_raw(&device, owner.as_raw().unwrap()) }.unwrap();
        borrowed.copy(&source, &mut target).unwrap();
        drop((owner, borrowed));
        assert_eq!(later.download(&target).unwrap(), [7, 8]);
    }
}

#[test]
fn a_workspace_in_use_does_not_block_its_own_thread() {
    for stream in testkit::streams() {
        let workspace = Workspace::growing();
        let mut leases = [(); 2].map(|()| workspace.lease(&stream, 8).unwrap());
        let [outer, inner] =
            leases.each_mut().map(|lease| lease.bytes().unwrap().access().address());
        assert_ne!(outer, inner);
        assert_eq!(workspace.size(), 8);
    }
}

#[test]
fn a_misaligned_workspace_is_refused() {
    for stream in testkit::streams() {
        let memory = stream.zeros::<u8>(64).unwrap();
        let start = memory.as_slice().access().address().byte_offset(8);
        // SAFETY: these bytes lie within `memory`, which is dropped later and not otherwise used.
        let workspace =
            Workspace::from_buffer(unsafe { Buffer::from_raw(stream.device(), start, 32) });
        assert!(workspace.lease(&stream, 8).unwrap_err().to_string().contains("not aligned to 16"));
    }
}

#[test]
fn a_workspace_grows_or_names_what_it_lacks() {
    for stream in testkit::streams() {
        let growing = Workspace::growing();
        for (bytes, size) in [(0, 0), (100, 100), (50, 100), (200, 200)] {
            assert_eq!(
                growing.lease(&stream, bytes).unwrap().bytes().map_or(0, |lease| lease.len()),
                bytes
            );
            assert_eq!(growing.size(), size);
        }
        let callers = Workspace::from_buffer(stream.zeros(64).unwrap());
        assert_eq!(
            callers.lease(&stream, 65).unwrap_err(),
            Error::WorkspaceTooSmall { needed: 65, available: 64 }
        );
        stream.write(&[3; 64], callers.lease(&stream, 64).unwrap().bytes().unwrap()).unwrap();
        assert_eq!(stream.download(&callers.into_buffer().unwrap()).unwrap(), [3; 64]);
    }
}
