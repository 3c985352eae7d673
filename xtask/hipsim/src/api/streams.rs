//! Streams and events.

use std::ffi::c_uint;
use std::sync::Arc;

use super::devices::CURRENT_DEVICE;
use super::{answer, require, status};
use crate::world::{Handle, Recorded, Result, Status, Stream, Work, World};

#[unsafe(no_mangle)]
unsafe extern "C" fn hipStreamCreateWithFlags(stream: *mut Handle, _flags: c_uint) -> Status {
    answer(stream, |world| {
        let (handle, device) = (world.new_handle(), CURRENT_DEVICE.get());
        world.check_alive(device)?;
        world.streams.insert(handle, Stream { device, ..Stream::default() });
        Ok(handle)
    })
}

fn finish(world: &mut World, stream: Handle) -> Result {
    world.end_of(stream).and_then(|end| world.reach(end))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamSynchronize(stream: Handle) -> Status {
    status(|world| finish(world, stream))
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamDestroy(stream: Handle) -> Status {
    status(|world| finish(world, stream).and(require(world.streams.remove(&stream).is_some())))
}

fn recorded(world: &World, event: Handle) -> Result<Recorded> {
    world.events.get(&event).cloned().flatten().ok_or(Status::InvalidHandle)
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamWaitEvent(stream: Handle, event: Handle, _flags: c_uint) -> Status {
    status(|world| world.enqueue(stream, Work::Wait(recorded(world, event)?.point)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipEventCreateWithFlags(event: *mut Handle, _flags: c_uint) -> Status {
    answer(event, |world| {
        let handle = world.new_handle();
        world.events.insert(handle, None);
        Ok(handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipEventDestroy(event: Handle) -> Status {
    status(|world| require(world.events.remove(&event).is_some()))
}

#[unsafe(no_mangle)]
extern "C" fn hipEventRecord(event: Handle, stream: Handle) -> Status {
    status(|world| {
        let time = Arc::default();
        world.enqueue(stream, Work::Record(Arc::clone(&time)))?;
        let point = world.end_of(stream)?;
        *world.events.get_mut(&event).ok_or(Status::InvalidHandle)? =
            Some(Recorded { point, time });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipEventSynchronize(event: Handle) -> Status {
    status(|world| world.reach(recorded(world, event)?.point))
}

/// Answers for the moment of asking, and then does the work, so that polling ends.
#[unsafe(no_mangle)]
extern "C" fn hipEventQuery(event: Handle) -> Status {
    status(|world| {
        let Recorded { point, time } = recorded(world, event)?;
        let answer = time.lock().map(drop).ok_or(Status::NotReady);
        world.reach(point).and(answer)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipEventElapsedTime(ms: *mut f32, start: Handle, end: Handle) -> Status {
    answer(ms, |world| {
        let time =
            |event| recorded(world, event).and_then(|at| at.time.lock().ok_or(Status::NotReady));
        Ok(time(end)?.saturating_duration_since(time(start)?).as_secs_f32() * 1000.0)
    })
}
