//! Copying vectors and matrices between the host and the current device.
//!
//! The `_async` forms follow the work on their stream, and have finished too when they return.
//! On a stream that is being captured, they go into the graph.

use std::ffi::c_int;
use std::ptr::null_mut;

use wavelane_blas::Blas;
use wavelane_blas::hal::{DevicePtr, Direction, ForeignMemory};

use super::arguments::Pointer;
use super::handle::{borrow_stream, current_device};
use super::status::{Outcome, Status, guarded};

/// A start, and the elements from one column to the next.
type Place = (Pointer, i64);

/// A vector is a matrix with one row.
unsafe fn transfer(
    direction: Direction,
    sizes: [i64; 3],
    places: [Place; 2],
    stream: Pointer,
) -> Outcome {
    let [rows, columns, element_size] = sizes;
    if rows == 0 || columns == 0 {
        return Ok(());
    }
    let is_positive = sizes.iter().all(|&size| size > 0);
    Status::InvalidSize.unless(is_positive, "a size of a copy is not positive")?;
    for (_, leading) in places {
        let span = leading.checked_mul(columns).and_then(|it| it.checked_mul(element_size));
        let cause = format_args!("a copy's increment or leading dimension is {leading}");
        Status::InvalidSize.unless(leading >= rows && span.is_some(), cause)?;
    }
    let are_there = places.iter().all(|place| !place.0.is_null());
    Status::InvalidPointer.unless(are_there, "an array of a copy is null")?;

    let (bytes, runs) = (rows as usize * element_size as usize, columns as usize);
    let total = bytes * runs;
    let [from, to] = places
        .map(|(start, leading)| (start.cast::<u8>(), leading as usize * element_size as usize));
    let copy_on_host = |from: (*mut u8, usize), to: (*mut u8, usize)| {
        (0..runs).for_each(|run| from.0.add(run * from.1).copy_to(to.0.add(run * to.1), bytes))
    };
    let device = current_device()?;
    if device.is_cpu() {
        copy_on_host(from, to);
        return Ok(());
    }

    let (stream, memory) = (borrow_stream(&device, stream)?, ForeignMemory::on(&device));
    if stream.is_capturing() {
        let sides = [from, to].map(|(start, pitch)| (DevicePtr::from_ptr(start), pitch));
        return Ok(stream.copy_pitched(direction, [bytes, runs], sides)?);
    }

    // Only whole blocks cross the bus, so each side with gaps has a packed copy.
    let (host, remote) = if direction == Direction::ToDevice { (from, to) } else { (to, from) };
    let has_gaps = |place: (*mut u8, usize)| runs > 1 && place.1 != bytes;
    let mut host_copy = Vec::new();
    if has_gaps(host) {
        host_copy.try_reserve_exact(total).map_err(|error| Status::MemoryError.because(error))?;
        host_copy.resize(total, 0u8);
    }
    let packed_host = if has_gaps(host) { host_copy.as_mut_ptr() } else { host.0 };
    let remote_copy = has_gaps(remote).then(|| stream.zeros::<u8>(total)).transpose()?;
    let spread = (DevicePtr::from_ptr(remote.0), remote.1);
    let packed =
        (remote_copy.as_ref().map_or(spread.0, |copy| copy.as_slice().access().address()), bytes);
    let copy_on_device = |places| -> Outcome {
        if has_gaps(remote) {
            Blas::new(&stream)?.copy_runs(&memory, [bytes, runs], places)?;
        }
        Ok(stream.synchronize()?)
    };

    if direction == Direction::ToDevice {
        if has_gaps(host) {
            copy_on_host(host, (packed_host, bytes));
        }
        stream
            .write(std::slice::from_raw_parts(packed_host, total), memory.slice(packed.0, total))?;
        return copy_on_device([packed, spread]);
    }
    copy_on_device([spread, packed])?;
    stream
        .read(memory.slice(packed.0, total), std::slice::from_raw_parts_mut(packed_host, total))?;
    if has_gaps(host) {
        copy_on_host((packed_host, bytes), host);
    }
    Ok(())
}

macro_rules! export {
    ($direction:ident $verb:literal) => {
        export!($direction $verb "" c_int);
        export!($direction $verb "_64" i64);
        export!($direction $verb "_async" c_int, stream);
        export!($direction $verb "_async_64" i64, stream);
    };
    ($direction:ident $verb:literal $suffix:literal $int:ty $(, $stream:ident)?) => {
        const _: () = {
            #[unsafe(export_name = concat!("rocblas_", $verb, "_vector", $suffix))]
            unsafe extern "C" fn vector(
                n: $int, size: $int, x: Pointer, incx: $int, y: Pointer, incy: $int,
                $($stream: Pointer)?
            ) -> Status {
                matrix(1, n, size, x, incx, y, incy, $($stream)?)
            }

            #[unsafe(export_name = concat!("rocblas_", $verb, "_matrix", $suffix))]
            unsafe extern "C" fn matrix(
                rows: $int, columns: $int, size: $int, a: Pointer, lda: $int, b: Pointer,
                ldb: $int, $($stream: Pointer)?
            ) -> Status {
                let [rows, columns, size, lda, ldb] = [rows, columns, size, lda, ldb].map(i64::from);
                let (sizes, stream) = ([rows, columns, size], [$($stream,)? null_mut()][0]);
                guarded(|| transfer(Direction::$direction, sizes, [(a, lda), (b, ldb)], stream))
            }
        };
    };
}

export!(ToDevice "set");
export!(ToHost "get");
