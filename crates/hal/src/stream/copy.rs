//! Moving data to, from and within a device.

use bytemuck::Pod;

use super::Node;
use crate::driver::{CopySide, PitchedCopy, call};
use crate::{Access, Buffer, DevicePtr, Error, PinnedBuffer, Result, Slice, SliceMut, Stream};

/// Which way a copy goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From the host to the device.
    ToDevice = 1,
    /// From the device to the host.
    ToHost = 2,
    /// Within the device.
    OnDevice = 3,
}

struct Transfer {
    direction: Direction,
    from: DevicePtr,
    into: DevicePtr,
    bytes: usize,
}

impl Stream {
    /// A new buffer with a copy of `host`.
    pub fn upload<T: Pod>(&self, host: &[T]) -> Result<Buffer<T>> {
        // SAFETY: the buffer is filled before it is returned.
        let mut buffer = unsafe { self.uninitialized(host.len()) }?;
        match self.captured_outside() {
            // Nothing has used the buffer yet, so the graph need not hold the copy.
            Some(_) => self.device().stream()?.write(host, &mut buffer)?,
            None => self.write(host, &mut buffer)?,
        }
        Ok(buffer)
    }

    /// Waits for the work on `from`, and returns its elements.
    pub fn download<'a, T: Pod>(&self, from: impl Into<Slice<'a, T>>) -> Result<Vec<T>> {
        let (from, mut host) = (from.into(), Vec::new());
        host.try_reserve_exact(from.len()).map_err(|_| Error::host_exhausted::<T>(from.len()))?;
        host.resize(from.len(), T::zeroed());
        self.read(from, &mut host)?;
        Ok(host)
    }

    /// Copies from the host, and returns when the copy has finished.
    pub fn write<'a, T: Pod>(&self, host: &[T], into: impl Into<SliceMut<'a, T>>) -> Result<()> {
        // SAFETY: `host` is borrowed until the wait below is over.
        unsafe { self.start_write(DevicePtr::from_ptr(host.as_ptr()), host.len(), into.into()) }?;
        self.synchronize()
    }

    /// Copies to the host, and returns when the copy has finished.
    pub fn read<'a, T: Pod>(&self, from: impl Into<Slice<'a, T>>, host: &mut [T]) -> Result<()> {
        // SAFETY: `host` is borrowed exclusively until the wait below is over.
        unsafe {
            self.start_read(from.into(), DevicePtr::from_ptr(host.as_mut_ptr()), host.len())
        }?;
        self.synchronize()
    }

    /// Copies from pinned memory without waiting.
    pub fn write_async<'a, T: Pod>(
        &self,
        host: &mut PinnedBuffer<T>,
        into: impl Into<SliceMut<'a, T>>,
    ) -> Result<()> {
        // SAFETY: `with_pinned` keeps the host away from the memory until the copy has finished.
        self.with_pinned(host, |address, len| unsafe {
            self.start_write(address, len, into.into())
        })
    }

    /// Copies to pinned memory without waiting.
    pub fn read_async<'a, T: Pod>(
        &self,
        from: impl Into<Slice<'a, T>>,
        host: &mut PinnedBuffer<T>,
    ) -> Result<()> {
        // SAFETY: `with_pinned` keeps the host away from the memory until the copy has finished.
        self.with_pinned(host, |address, len| unsafe { self.start_read(from.into(), address, len) })
    }

    /// Copies within the device, without waiting.
    pub fn copy<'a, 'b, T: Pod>(
        &self,
        from: impl Into<Slice<'a, T>>,
        into: impl Into<SliceMut<'b, T>>,
    ) -> Result<()> {
        let (from, into) = (from.into(), into.into());
        let (source, target) = (from.access(), into.access());
        let bytes = matching_bytes::<T>(from.len(), into.len())?;
        let (from, into) = (source.address, target.address);
        let transfer = Transfer { direction: Direction::OnDevice, from, into, bytes };
        // SAFETY: both sides are declared, and an exclusive slice overlaps no other.
        unsafe { self.transfer(&[source, target], transfer) }
    }

    /// Copies `runs` runs of `bytes` on a GPU's stream, without waiting, so that a graph can hold
    /// the copy. Each side is a start and the bytes from one run to the next.
    ///
    /// # Safety
    /// The sides are disjoint, lie where `direction` says, and stay valid for the copy and any
    /// replay of it. The caller orders all other use of them.
    pub unsafe fn copy_pitched(
        &self,
        direction: Direction,
        [bytes, runs]: [usize; 2],
        [from, into]: [(DevicePtr, usize); 2],
    ) -> Result<()> {
        const FEATURE: &str = "pitched copies";
        let context = self.device().gpu(FEATURE)?;
        if runs <= 1 || [from.1, into.1] == [bytes; 2] {
            let whole = Transfer { direction, from: from.0, into: into.0, bytes: bytes * runs };
            // SAFETY: the caller's promise.
            return unsafe { self.transfer(&[], whole) };
        }
        self.submit(&[], None, |raw| {
            // SAFETY: the caller's promise. The directions have HIP's numbers.
            context.check("copy_pitched", unsafe {
                if let Some(copy) = context.table().hip_copy_pitched {
                    copy(into.0, into.1, from.0, from.1, bytes, runs, direction as i32, raw)
                } else {
                    let from = CopySide::new(from, direction == Direction::ToDevice);
                    let into = CopySide::new(into, direction == Direction::ToHost);
                    let copy = context.require(context.table().cuda_copy_pitched, FEATURE)?;
                    copy(&PitchedCopy { from, into, bytes, runs }, raw)
                }
            })
        })
    }

    /// Sets every byte to zero, without waiting.
    pub fn fill_zero<'a, T: Pod>(&self, target: impl Into<SliceMut<'a, T>>) -> Result<()> {
        let target = target.into();
        let (access, bytes) = (target.access(), target.byte_len());
        self.check_operands(&[access])?;
        // SAFETY: the slice lends these bytes exclusively, and zeros are a valid `Pod`.
        unsafe {
            match self.device().context() {
                _ if bytes == 0 => {}
                None => access.address.as_ptr::<u8>().write_bytes(0, bytes),
                Some(context) => {
                    let node = Node::Fill { target: access.address, bytes };
                    self.submit_node(&[access], None, &node, |raw| {
                        call!(context, fill(access.address, 0, bytes, raw))
                    })?
                }
            }
        }
        Ok(())
    }

    fn with_pinned<T: Pod>(
        &self,
        host: &mut PinnedBuffer<T>,
        start: impl FnOnce(DevicePtr, usize) -> Result<()>,
    ) -> Result<()> {
        self.device().expect_own("the pinned buffer", &host.device)?;
        host.copy.as_ref().map_or(Ok(()), |earlier| self.wait(earlier))?;
        start(host.address, host.len())?;
        match self.record() {
            Ok(event) => host.copy = Some(event),
            Err(_) => self.synchronize()?,
        }
        Ok(())
    }

    /// # Safety
    /// `len` host elements at `from` stay valid and unchanged until the copy has finished.
    unsafe fn start_write<T: Pod>(
        &self,
        from: DevicePtr,
        len: usize,
        into: SliceMut<'_, T>,
    ) -> Result<()> {
        self.forbid_capture("copying from the host")?;
        let (access, bytes) = (into.access(), matching_bytes::<T>(len, into.len())?);
        let transfer =
            Transfer { direction: Direction::ToDevice, from, into: access.address, bytes };
        // SAFETY: the caller vouches for the host's side, and the other is declared.
        unsafe { self.transfer(&[access], transfer) }
    }

    /// # Safety
    /// `len` host elements at `into` stay valid and untouched until the copy has finished.
    unsafe fn start_read<T: Pod>(
        &self,
        from: Slice<'_, T>,
        into: DevicePtr,
        len: usize,
    ) -> Result<()> {
        self.forbid_capture("reading to the host")?;
        let (access, bytes) = (from.access(), matching_bytes::<T>(from.len(), len)?);
        let transfer = Transfer { direction: Direction::ToHost, from: access.address, into, bytes };
        // SAFETY: the caller vouches for the host's side, and the other is declared.
        unsafe { self.transfer(&[access], transfer) }
    }

    /// # Safety
    /// The two ranges are valid and disjoint, and those on the device are in `accesses`.
    unsafe fn transfer(&self, accesses: &[Access<'_>], transfer: Transfer) -> Result<()> {
        let Transfer { direction, from, into, bytes } = transfer;
        self.check_operands(accesses)?;
        // SAFETY: the caller's promise.
        unsafe {
            match self.device().context() {
                _ if bytes == 0 => {}
                None => into.as_ptr::<u8>().copy_from_nonoverlapping(from.as_ptr(), bytes),
                Some(context) => {
                    let copy = |raw| match direction {
                        Direction::ToDevice => {
                            call!(context, copy_to_device(into, from, bytes, raw))
                        }
                        Direction::ToHost => call!(context, copy_to_host(into, from, bytes, raw)),
                        Direction::OnDevice => {
                            call!(context, copy_on_device(into, from, bytes, raw))
                        }
                    };
                    if direction == Direction::OnDevice {
                        self.submit_node(accesses, None, &Node::Copy { from, into, bytes }, copy)?
                    } else {
                        self.submit(accesses, None, copy)?
                    }
                }
            }
        }
        Ok(())
    }
}

fn matching_bytes<T>(from: usize, into: usize) -> Result<usize> {
    if from == into { Ok(from * size_of::<T>()) } else { Err(Error::LengthMismatch { from, into }) }
}
