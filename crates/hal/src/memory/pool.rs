//! The default allocator: a cache of freed blocks, because drivers synchronise to free.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use parking_lot::{Mutex, MutexGuard};

use super::Usage;
use super::allocator::{self, Kind};
use crate::fork::{self, Postponed};
use crate::{Device, DevicePtr, Error, Result};

/// A cache up to this size is always worth keeping.
const SMALL_CACHE: usize = 256 << 20;

/// The bytes that a device's pool holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// In live buffers.
    pub in_use: usize,
    /// Kept for reuse.
    pub cached: usize,
    /// The most that has been in use at once.
    pub peak: usize,
}

/// Whether a request may have a cached block, or wait for some to be given back.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reuse {
    Allowed,
    Never,
}

/// A block keeps its usage in the cache, so its next owner is ordered after its last.
pub(crate) struct Block {
    pub address: DevicePtr,
    pub bytes: usize,
    pub usage: Usage,
}

impl Block {
    pub fn new(address: DevicePtr, bytes: usize) -> Self {
        Self { address, bytes, usage: Usage::default() }
    }

    fn release(self, device: &Device) -> Result<()> {
        let waited = self.usage.wait();
        // SAFETY: the pool allocated the block, and its work has finished or the device is lost.
        waited.and(unsafe { allocator::free(device, Kind::Device, self.address, self.bytes) })
    }
}

#[derive(Default)]
pub(crate) struct Pool(Mutex<State>);

#[derive(Default)]
struct State {
    by_size: BTreeMap<usize, Vec<Block>>,
    usage: MemoryUsage,
    limit: Option<usize>,
}

impl State {
    fn has_room(&self, bytes: usize) -> bool {
        self.limit.is_none_or(|limit| self.usage.in_use.saturating_add(bytes) <= limit)
    }

    fn reuse(&mut self, bytes: usize) -> Option<Block> {
        let size = *self.by_size.range(bytes..=bytes + bytes / 8).next()?.0;
        if !self.has_room(size) {
            return None;
        }
        let blocks = self.by_size.get_mut(&size)?;
        let block = blocks.pop()?;
        if blocks.is_empty() {
            self.by_size.remove(&size);
        }
        self.usage.cached -= size;
        self.usage.in_use += size;
        Some(block)
    }

    /// Sizes that never repeat would otherwise grow the cache until the device is full.
    fn should_trim_before(&self, bytes: usize, reuse: Reuse) -> bool {
        let MemoryUsage { cached, peak, .. } = self.usage;
        let is_bloated = reuse == Reuse::Allowed && cached > SMALL_CACHE.max(2 * peak);
        is_bloated || !self.has_room(cached.saturating_add(bytes))
    }
}

/// A child of `fork` goes on using the pool, so it must find it unlocked.
struct Locked<'a> {
    state: MutexGuard<'a, State>,
    _whole: Postponed,
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Pool {
    fn lock(&self) -> Locked<'_> {
        let _whole = fork::postpone();
        Locked { state: self.0.lock(), _whole }
    }

    pub fn usage(&self) -> MemoryUsage {
        self.lock().usage
    }

    pub fn set_limit(&self, bytes: Option<usize>) {
        self.lock().limit = bytes;
    }

    pub fn exhausted(&self, device: &Device, requested: usize) -> Error {
        Error::OutOfMemory { device: device.id(), requested, in_use: self.usage().in_use }
    }

    pub fn take(&self, device: &Device, bytes: usize, reuse: Reuse) -> Result<Block> {
        let reused = if reuse == Reuse::Allowed { self.lock().reuse(bytes) } else { None };
        let block = match reused {
            Some(block) => block,
            None => {
                self.grow(device, bytes, reuse)?.ok_or_else(|| self.exhausted(device, bytes))?
            }
        };
        let usage = &mut self.lock().usage;
        usage.peak = usage.peak.max(usage.in_use);
        Ok(block)
    }

    fn grow(&self, device: &Device, bytes: usize, reuse: Reuse) -> Result<Option<Block>> {
        let mut state = self.lock();
        if !state.has_room(bytes) || bytes > device.properties().largest_allocation {
            return Ok(None);
        }
        let trim_first = state.should_trim_before(bytes, reuse);
        // Counted before the lock is released, so that threads cannot pass the limit together.
        state.usage.in_use += bytes;
        drop(state);

        let attempt = || allocator::allocate(device, Kind::Device, bytes);
        let mut outcome = if trim_first { Ok(None) } else { attempt() };
        if matches!(outcome, Ok(None)) {
            outcome = self.trim(device).and_then(|()| attempt());
        }
        if !matches!(outcome, Ok(Some(_))) {
            self.lock().usage.in_use -= bytes;
        }
        Ok(outcome?.map(|address| Block::new(address, bytes)))
    }

    pub fn give(&self, device: &Device, block: Block) -> Result<()> {
        let mut state = self.lock();
        state.usage.in_use -= block.bytes;
        if device.is_cpu() {
            // The system allocator is a pool already.
            drop(state);
            return block.release(device);
        }
        state.usage.cached += block.bytes;
        state.by_size.entry(block.bytes).or_default().push(block);
        Ok(())
    }

    pub fn trim(&self, device: &Device) -> Result<()> {
        let mut state = self.lock();
        state.usage.cached = 0;
        let cached = std::mem::take(&mut state.by_size);
        drop(state);
        let mut outcome = Ok(());
        for block in cached.into_values().flatten() {
            outcome = outcome.and(block.release(device));
        }
        outcome
    }
}
