//! Points in a stream's work.

use std::fmt;
use std::time::{Duration, Instant};

use crate::driver::{Context, Handle, NOT_READY, call};
use crate::error::log_in_drop;
use crate::{Device, Error, RawStream, Result, Stream};

/// The driver's flags for an event.
#[derive(Clone, Copy)]
pub(crate) enum Timing {
    On = 0,
    Off = 2,
}

pub(crate) struct GpuEvent {
    context: &'static Context,
    handle: Handle,
}

impl GpuEvent {
    pub fn record(context: &'static Context, stream: RawStream, timing: Timing) -> Result<Self> {
        let mut handle = Handle::default();
        // SAFETY: the out-pointer is valid.
        unsafe { call!(context, event_create(&mut handle, timing as u32)) }?;
        let event = Self { context, handle };
        event.record_again(stream).map(|()| event)
    }

    pub fn record_again(&self, stream: RawStream) -> Result<()> {
        // SAFETY: the event and the stream are alive.
        unsafe { call!(self.context, event_record(self.handle, stream)) }
    }

    pub fn make_wait(&self, stream: RawStream) -> Result<()> {
        // SAFETY: the event and the stream are alive.
        unsafe { call!(self.context, stream_wait(stream, self.handle, 0)) }
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { call!(self.context, event_synchronize(self.handle)) }
    }

    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        start.synchronize()?;
        self.synchronize()?;
        let mut ms = 0.0;
        // SAFETY: the events are alive and the out-pointer is valid.
        unsafe { call!(self.context, event_elapsed(&mut ms, start.handle, self.handle)) }?;
        Ok(Duration::try_from_secs_f64(f64::from(ms) / 1000.0).unwrap_or_default())
    }

    fn is_complete(&self) -> Result<bool> {
        // SAFETY: the event is alive.
        match unsafe { call!(self.context, event_query(self.handle)) } {
            Err(Error::Driver { code: NOT_READY, .. }) => Ok(false),
            other => other.map(|()| true),
        }
    }
}

impl Drop for GpuEvent {
    fn drop(&mut self) {
        // SAFETY: we created the event, and drivers keep it until the waits on it are over.
        log_in_drop(unsafe { call!(self.context, event_destroy(self.handle)) });
    }
}

/// A point in a stream's work, made by [`Stream::record`].
pub struct Event {
    device: Device,
    point: Point,
}

enum Point {
    Host(Instant),
    Gpu(GpuEvent),
}

impl Event {
    /// Waits until the work before the event has finished.
    pub fn synchronize(&self) -> Result<()> {
        self.gpu().map_or(Ok(()), GpuEvent::synchronize)
    }

    /// Whether the work before the event has finished.
    pub fn is_complete(&self) -> Result<bool> {
        self.gpu().map_or(Ok(true), GpuEvent::is_complete)
    }

    /// Waits for both events, and returns the device's time from `start` to this one.
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        self.device.expect_own("the start event", &start.device)?;
        match (&self.point, &start.point) {
            (Point::Gpu(end), Point::Gpu(start)) => end.elapsed_since(start),
            (Point::Host(end), Point::Host(start)) => Ok(end.saturating_duration_since(*start)),
            _ => unreachable!("one device makes one kind of event"),
        }
    }

    fn gpu(&self) -> Option<&GpuEvent> {
        match &self.point {
            Point::Gpu(event) => Some(event),
            Point::Host(_) => None,
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event on {}", self.device.id())
    }
}

impl Stream {
    /// Marks the end of the work enqueued so far.
    pub fn record(&self) -> Result<Event> {
        self.forbid_capture("recording an event")?;
        let point = match &self.state.queue {
            Some(queue) => Point::Gpu(GpuEvent::record(queue.context, queue.raw, Timing::On)?),
            None => Point::Host(Instant::now()),
        };
        Ok(Event { device: self.device().clone(), point })
    }

    /// Makes later work on this stream wait for an event of the same device.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.forbid_capture("waiting for an event")?;
        self.device().expect_own("the event", &event.device)?;
        let both = event.gpu().zip(self.state.queue.as_ref());
        both.map_or(Ok(()), |(event, queue)| event.make_wait(queue.raw))
    }
}
